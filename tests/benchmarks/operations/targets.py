"""The interfaces through which a case calls the agent.

Each has `run_turn(skill, content, paused=None)`, which starts a task or answers the Reply `paused`. `content` is text
or a JSON object.
"""

import asyncio
import json
import re
import sys
from contextlib import asynccontextmanager
from importlib import import_module
from typing import NamedTuple
from uuid import uuid4

lazy import mcp
lazy from agents.tool_context import ToolContext

from a2a_async import A2AClient, SyncA2AClient
from tests.benchmarks.processes import start_process
from tests.benchmarks.workloads import check_equal, create_session, read_data_lines
lazy from a2a_async.bridges.mcp import create_mcp_server


class Reply(NamedTuple):
    """The answer as text or JSON, or else the question. `pause` then identifies it to the target."""

    text: str
    pause: object = None


class Target:
    """A connection to the agent of `server`."""

    def __init__(self, server):
        self.server = server

    async def get_cpu_seconds(self):
        """Return the CPU time of the target's own subprocess."""
        return 0


class ClientTarget(Target):
    def __init__(self, server, protocol="1.0"):
        super().__init__(server)
        self.protocol = protocol

    @asynccontextmanager
    async def open_client(self):
        async with A2AClient(protocol=self.protocol) as self.client:
            yield self

    async def call_method(self, name, *arguments, **options):
        return await getattr(self.client, name)(self.server.url, *arguments, **options)

    async def read_stream(self, name, *arguments, **options):
        """Return the items of the iterator that the client's method `name` returns."""
        return [item async for item in getattr(self.client, name)(self.server.url, *arguments, **options)]

    async def run_turn(self, skill, content, paused=None, context_id=None):
        options = {"task_id": paused.pause} if paused else {"skill": skill, "context_id": context_id}
        task = await self.call_method("run_task", content, **options)
        if task.state.paused:
            return Reply(task.status.text, task.id)
        return Reply(task.text or json.dumps(task.data))

    async def copy_files(self, paths, output_directory):
        parts = [await self.call_method("upload_file", path) for path in paths]
        for artifact in (await self.call_method("run_task", parts, skill="copy_files")).artifacts:
            await self.call_method("download_file", artifact.parts[0], output_directory / artifact.parts[0].filename)


class SyncTarget(ClientTarget):
    """Each call runs in a thread, because the server needs this event loop."""

    @asynccontextmanager
    async def open_client(self):
        with SyncA2AClient(protocol=self.protocol) as self.client:
            yield self

    async def call_method(self, name, *arguments, **options):
        return await asyncio.to_thread(getattr(self.client, name), self.server.url, *arguments, **options)

    async def read_stream(self, name, *arguments, **options):
        return await asyncio.to_thread(list, getattr(self.client, name)(self.server.url, *arguments, **options))


class CommandTarget(Target):
    """`a2a-async send`, in one process that imports it once."""

    QUESTION = re.compile(r"Task (\w+) is waiting for input:\n(.*)\nAnswer: ", re.DOTALL)

    @asynccontextmanager
    async def open_client(self):
        async with start_process(sys.executable, "-m", f"{__package__}.command_runner") as self._process:
            yield self

    async def get_cpu_seconds(self):
        return await self._process.get_cpu_seconds()

    async def run_turn(self, skill, content, paused=None, context_id=None):
        arguments = [f"--task={paused.pause}" if paused else f"--skill={skill}"]
        arguments += [f"--context={context_id}"] if context_id else []
        arguments += ["--", content] if isinstance(content, str) else ["--data", json.dumps(content)]
        return await self._run_send(*arguments)

    async def copy_files(self, paths, output_directory):
        await self._run_send(
            "--skill=copy_files", f"--output={output_directory}", *(f"--file={path}" for path in paths)
        )

    async def _run_send(self, *arguments):
        path = self.server.directory / "stdout"
        request = {"arguments": ["send", self.server.url, *arguments], "stdout_path": str(path)}
        result = await self._process.send_request(request)
        if match := self.QUESTION.match(result["stderr"]):
            return Reply(match[2], match[1])
        check_equal(result["exit_code"] and result["stderr"], 0)
        return Reply(path.read_text().removesuffix("\n"))


class AgUiTarget(Target):
    @asynccontextmanager
    async def open_client(self):
        async with create_session() as self._session:
            yield self

    async def run_turn(self, skill, content, paused=None, context_id=None):
        run_input = {"threadId": context_id or str(uuid4()), "runId": uuid4().hex, "messages": []}
        if paused:
            run_input["threadId"], interrupt_id = paused.pause
            run_input["resume"] = [{"interruptId": interrupt_id, "status": "resolved", "payload": content}]
        else:
            text = content if isinstance(content, str) else json.dumps(content)
            run_input["messages"] = [{"id": uuid4().hex, "role": "user", "content": text}]
            run_input["forwardedProps"] = {"skill": skill}
        async with self._session.post(f"{self.server.url}/ag-ui", json=run_input, raise_for_status=True) as response:
            *events, last_event = [json.loads(line) async for lines in read_data_lines(response) for line in lines]
        check_equal(last_event["type"], "RUN_FINISHED")
        text = "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")
        if interrupts := last_event["outcome"].get("interrupts"):
            return Reply(text, (run_input["threadId"], interrupts[0]["id"]))
        return Reply(text or json.dumps(last_event["result"]))


class McpTarget(Target):
    """The `mcp` package's client, without elicitation, connected in memory to the bridge."""

    QUESTION = re.compile(r'The task is waiting for input: (.*)\nTo continue, .* task_id "(\w+)"', re.DOTALL)

    @asynccontextmanager
    async def open_client(self):
        async with A2AClient() as client, mcp.Client(await create_mcp_server(client, [self.server.url])) as self._host:
            yield self

    async def run_turn(self, skill, content, paused=None):
        if paused:
            arguments = {"tool": skill, "task_id": paused.pause, "answer": content}
            result = await self._host.call_tool("answer_question", arguments)
        else:
            result = await self._host.call_tool(skill, {"message": content} if isinstance(content, str) else content)
        text = result.content[0].text
        return Reply(*self.QUESTION.match(text).groups()) if result.is_error else Reply(text)


class ToolTarget(Target):
    """The tool that `create_tool` of the integration `framework` returns, called as that framework calls it."""

    def __init__(self, server, framework):
        super().__init__(server)
        self._framework = framework

    @asynccontextmanager
    async def open_client(self):
        integration = import_module(f"a2a_async.integrations.{self._framework}")
        async with A2AClient() as client:
            self._tool = await integration.create_tool(self.server.url, client=client)
            yield self

    async def run_turn(self, skill, content, paused=None):
        arguments = {"skill": skill, "message" if isinstance(content, str) else "data": content}
        text = await self._call_tool(arguments | ({"task_id": paused.pause} if paused else {}))
        if text.startswith('{"state":'):
            question = json.loads(text)
            return Reply(question["question"], question["task_id"])
        return Reply(text)

    def _call_tool(self, arguments):
        if self._framework == "langgraph":
            return self._tool.ainvoke(arguments)
        if self._framework == "pydantic_ai":
            return self._tool.function(**arguments)
        text = json.dumps(arguments)
        context = ToolContext(None, tool_name=self._tool.name, tool_call_id="call", tool_arguments=text)
        return self._tool.on_invoke_tool(context, text)
