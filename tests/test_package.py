"""The package's exports and import side effects."""

import subprocess
import sys
import types

import a2a_async


def run_python(program):
    result = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True, check=False)
    return result.stdout + result.stderr


def test_all_lists_exactly_the_public_names():
    public = {
        name for name, value in vars(a2a_async).items() if name[0] != "_" and not isinstance(value, types.ModuleType)
    }
    assert public == set(a2a_async.__all__)


def test_basic_usage_imports_no_extra_and_logs_nothing():
    program = """if True:
        import asyncio, sys
        from a2a_async import Agent
        from a2a_async.testing import serve
        agent = Agent("Echo")
        @agent.skill
        async def echo(task):
            return task.message.text
        async def main():
            async with serve(agent) as (client, url):
                print((await client.run_task(url, "hi")).text)
        asyncio.run(main())
        extras = {"agentscope", "click", "joserfc", "opentelemetry", "redis", "rich", "sqlite3"}
        print(sorted(extras & set(sys.modules)))"""
    assert run_python(program) == "hi\n[]\n"


def test_a_client_and_an_asgi_server_import_no_web_framework():
    program = """if True:
        import sys
        from a2a_async import A2AClient, A2AServer, Agent
        from a2a_async.sse import SSEParser
        A2AClient(), SSEParser(1), A2AServer(Agent("Echo")).create_asgi_app()
        print(sorted({"aiohttp.web", "starlette", "uvicorn"} & set(sys.modules)))"""
    assert run_python(program) == "[]\n"


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['joserfc'] = None; import a2a_async.wire.signing"
    assert "pip install '.[jose]'" in run_python(program)


def test_part_repr_omits_file_content():
    assert repr(a2a_async.Part(raw=bytes(10**6), filename="a")) == "Part(raw=<1000000 bytes>, filename='a')"


def test_the_event_unions_work_with_isinstance():
    message = a2a_async.Message([])
    assert isinstance(message, a2a_async.TaskEvent)
    assert isinstance(message, a2a_async.StreamEvent)


def test_an_asgi_server_imports_neither_the_client_nor_aiohttp():
    program = """if True:
        import sys
        from a2a_async import A2AServer, Agent
        A2AServer(Agent("Echo")).create_asgi_app()
        print(sorted({"a2a_async.client.client", "aiohttp"} & set(sys.modules)))"""
    assert run_python(program) == "[]\n"


def test_a_client_program_imports_no_server_module():
    program = """if True:
        import sys
        from a2a_async import A2AClient, A2AError, Part, Retry, SyncA2AClient, Task
        A2AClient()
        print([name for name in sys.modules if name.startswith(("a2a_async.server", "a2a_async.stores"))])"""
    assert run_python(program) == "[]\n"
