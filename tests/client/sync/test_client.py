"""SyncA2AClient, called from threads while the server runs on the test's event loop."""

import asyncio
import gc
import inspect
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from a2a_async import (
    A2AClient,
    A2AError,
    A2AServer,
    AuthTokenError,
    BearerAuth,
    StreamInterruptedError,
    SyncA2AClient,
    TaskFailedError,
    TaskState,
)
from a2a_async.client.sync.client import SyncClientOptions
from a2a_async.testing import FlakyProxy, serve
from tests.agents import FAST_RETRY, build_count_text, build_limits, collect_events, summarize_events, wait_until


def count_client_threads():
    return sum(thread.name == "a2a-async client" for thread in threading.enumerate())


def read_until_text(stream, text):
    while getattr(next(stream), "text", None) != text:
        pass


@pytest.fixture
def client():
    with SyncA2AClient() as client:
        yield client


def test_has_every_method_and_option_of_the_async_client():
    method_names = {name for name in vars(A2AClient) if not name.startswith("_")} - {"aclose"}
    for name in method_names:
        assert inspect.signature(getattr(SyncA2AClient, name)) == inspect.signature(getattr(A2AClient, name))
    assert set(inspect.signature(A2AClient).parameters) - {"session", "options"} <= set(
        SyncClientOptions.__annotations__
    )


def test_invalid_options_raise_in_the_constructor():
    with pytest.raises(ValueError, match="timeout"):
        SyncA2AClient(timeout=-1)
    with pytest.raises(TypeError, match="no session"):
        SyncA2AClient(session=None)


async def test_calls_return_results_and_raise_errors(scripted_agent):
    def call_agent(url):
        with SyncA2AClient(auth_token="token") as client:
            assert client.discover(url).name == "ScriptedAgent"
            completed = client.run_task(url, "hi")
            running = client.submit_task(url, "go", skill="driven")
            assert client.cancel_task(url, running).state is TaskState.CANCELED
            assert client.get_task_status(url, completed).text == "hi"
            assert [task.id for task in client.list_tasks(url, page_size=1)] == [running.id, completed.id]
            with pytest.raises(TaskFailedError, match="Because"):
                client.run_task(url, "fail", skill="end")
        with pytest.raises(A2AError, match="closed"):
            client.discover(url)

    async with serve(scripted_agent, auth=BearerAuth({"token": "ann"})) as (_, url):
        await asyncio.to_thread(call_agent, url)
    assert count_client_threads() == 0


async def test_stream_yields_the_async_clients_events_across_disconnects(scripted_agent, client):
    async with serve(scripted_agent) as (async_client, url), FlakyProxy(url, cut_after=(2000, 6000)) as proxy:
        expected = summarize_events(await collect_events(async_client.stream_message(url, "100", skill="count")))
        stream = client.stream_message(proxy.url, "100", skill="count", reconnect=FAST_RETRY)
        assert summarize_events(await asyncio.to_thread(list, stream)) == expected
    assert proxy.cuts
    assert stream.task.text == build_count_text(100)


async def test_resume_token_is_never_ahead_of_the_iterator(scripted_agent, client):
    def read_in_two_streams(url):
        task = client.run_task(url, "20", skill="count")
        with client.stream_task(url, task) as first:
            read_until_text(first, "17é ")
        return [event.text for event in client.stream_task(url, task, resume_token=first.resume_token)]

    async with serve(scripted_agent) as (_, url):
        assert "".join(await asyncio.to_thread(read_in_two_streams, url)) == "18é 19é "


async def test_threads_share_one_client(scripted_agent, client):
    def run_tasks(url):
        with ThreadPoolExecutor(8) as executor:
            return list(executor.map(lambda number: client.run_task(url, str(number)).text, range(40)))

    async with serve(scripted_agent) as (_, url):
        assert await asyncio.to_thread(run_tasks, url) == [str(number) for number in range(40)]
    assert count_client_threads() == 1


async def test_works_inside_a_running_event_loop(scripted_agent, client):
    async def run_notebook_cell(url):
        return client.run_task(url, "hi").text

    async with serve(scripted_agent) as (_, url):
        assert await asyncio.to_thread(asyncio.run, run_notebook_cell(url)) == "hi"


async def test_exiting_a_loop_releases_the_connection_and_a_later_loop_continues(scripted_agent, client):
    def read_first_chunk():
        for event in stream:
            if event.text == "a":
                break

    server = A2AServer(scripted_agent, limits=build_limits())
    async with serve(server) as (_, url):
        scripted_agent.enqueue_commands("a")
        stream = client.stream_message(url, "go", skill="driven", reconnect=FAST_RETRY)
        await asyncio.to_thread(read_first_chunk)
        await wait_until(lambda: server.stats().disconnected == 1)
        scripted_agent.enqueue_commands("b", None)
        assert "".join(event.text for event in await asyncio.to_thread(list, stream)) == "b"


async def test_closing_from_another_thread_ends_a_blocked_read(scripted_agent, client):
    async with serve(scripted_agent) as (_, url):
        scripted_agent.enqueue_commands("a")
        closed = client.stream_message(url, "go", skill="driven")
        await asyncio.to_thread(read_until_text, closed, "a")
        interrupted = client.stream_task(url, closed.task.id)
        await asyncio.to_thread(read_until_text, interrupted, "a")
        reads = [asyncio.create_task(asyncio.to_thread(list, stream)) for stream in (closed, interrupted)]
        await asyncio.to_thread(closed.close)
        assert await reads[0] == []
        await asyncio.to_thread(client.close)
        with pytest.raises(A2AError, match="closed"):
            await reads[1]
        with pytest.raises(StreamInterruptedError) as caught:
            list(interrupted)
    assert caught.value.resume_token


async def test_thread_ends_when_the_client_and_its_streams_are_garbage_collected(scripted_agent):
    async with serve(scripted_agent) as (_, url):
        stream = SyncA2AClient().stream_message(url, "hi")
        gc.collect()
        assert "hi" in [event.text for event in await asyncio.to_thread(list, stream)]
        del stream
        await wait_until(lambda: count_client_threads() == 0)


async def test_call_from_its_own_token_function_raises_instead_of_deadlocking(scripted_agent):
    async with serve(scripted_agent) as (_, url):
        with (
            SyncA2AClient(auth_token=lambda _: client.discover(url).name) as client,
            pytest.raises(AuthTokenError, match="its own auth_token"),
        ):
            await asyncio.to_thread(client.discover, url)


async def start_program(source, url):
    program = f"import os, signal, sys\nfrom a2a_async import SyncA2AClient\nurl = {url!r}\n{inspect.cleandoc(source)}"
    pipes = {"stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    return await asyncio.create_subprocess_exec(sys.executable, "-u", "-c", program, **pipes)


async def test_ctrl_c_aborts_a_call_but_not_its_task(scripted_agent):
    source = """
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with SyncA2AClient() as client:
            try:
                client.run_task(url, "go", skill="driven")
            except KeyboardInterrupt:
                print(client.run_task(url, "still usable").text)
        """
    async with serve(scripted_agent) as (_, url):
        process = await start_program(source, url)
        await scripted_agent.started.wait()
        process.send_signal(signal.SIGINT)
        assert await process.communicate() == (b"still usable\n", b"")
        assert not scripted_agent.cancelled.is_set()


async def test_stream_loses_nothing_when_ctrl_c_interrupts_its_wait(scripted_agent):
    source = """
        signal.signal(signal.SIGINT, signal.default_int_handler)

        async def interrupt_reconnect(request, handler):
            if "Last-Event-ID" in request.headers:
                os.kill(os.getpid(), signal.SIGINT)
            return await handler(request)

        stream = SyncA2AClient(middlewares=[interrupt_reconnect]).stream_message(url, "go", skill="driven")
        for event in stream:
            if event.text == "a":
                break
        try:
            next(stream)
        except KeyboardInterrupt:
            print("interrupted", bool(stream.resume_token))
        print("".join(event.text for event in stream))
        """
    async with serve(scripted_agent) as (_, url):
        scripted_agent.enqueue_commands("a")
        process = await start_program(source, url)
        assert await process.stdout.readline() == b"interrupted True\n"
        scripted_agent.enqueue_commands("b", None)
        assert await process.communicate() == (b"b\n", b"")


async def test_client_that_was_used_before_a_fork_works_in_both_processes(scripted_agent):
    source = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        client = SyncA2AClient()
        print(client.run_task(url, "before").text)
        if os.fork() == 0:
            print(client.run_task(url, "child").text)
            client.close()
            sys.exit()
        os.wait()
        print(client.run_task(url, "parent", timeout=20).text)
        """
    async with serve(scripted_agent) as (_, url):
        stdout, stderr = await (await start_program(source, url)).communicate()
    assert (stdout.split(), stderr) == ([b"before", b"child", b"parent"], b"")
