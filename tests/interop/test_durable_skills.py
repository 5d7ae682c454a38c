"""Durable skills with the official SDKs: their clients read across a crash, and their server runs a child."""

import asyncio

import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, create_client

from a2a_async import A2AClient, Limits, TaskFailedError, TaskState
from a2a_async.testing import serve
from tests.agents import collect_events, create_agent, read_until_text, render_text, wait_for_state
from tests.interop.test_js_sdk_client import assemble_text
from tests.interop.test_sdk_client import get_text
from tests.server.execution.durable.worker import Recorder, Worker

with_each_peer = pytest.mark.parametrize(
    ("script", "path", "protocol"),
    [
        ("sdk_server", "/agent", None),
        ("sdk_server", "/polled", None),
        ("js_sdk_server", "/agent", None),
        ("sdk03_server", "/agent", None),
        ("sdk03_server", "/agent", "rest-0.3"),
        ("sdk03_server", "/agent", "grpc-0.3"),
        ("sdk03_server", "/polled", None),
    ],
)


@pytest.fixture
async def workers(tmp_path):
    workers = [Worker(f"sqlite:///{tmp_path}/tasks.db", tmp_path, lease=1) for _ in range(2)]
    yield await asyncio.gather(*(worker.start() for worker in workers))
    await asyncio.gather(*(worker.stop() for worker in workers))


async def test_after_kill_9_sdk_clients_end_with_the_second_attempts_text(workers, run_client, tmp_path):
    owner, successor = workers
    async with A2AClient() as client, httpx.AsyncClient(trust_env=False, timeout=None) as http:
        await read_until_text(stream := client.stream_message(owner.url, "vary"), "fox ")
        await stream.aclose()
        task_id = stream.task.id
        python_client = await create_client(successor.url, ClientConfig(httpx_client=http))
        python_stream = python_client.subscribe(types.SubscribeToTaskRequest(id=task_id))
        js_stream = run_client("js_sdk_client", successor.url, "JSONRPC", "resubscribeTask", {"id": task_id})
        python_events = [await anext(python_stream)]
        js_events = [await anext(js_stream)]
        assert get_text(python_events) == assemble_text(js_events) == "the quick brown fox "
        await owner.stop()
        Recorder(tmp_path).release_skill("sentence")
        python_events += [event async for event in python_stream]
        js_events += [event async for event in js_stream]
    assert get_text(python_events) == assemble_text(js_events) == "another answer "


@pytest.fixture
def child_url(start_server, script, path):
    return start_server(script) + path


@pytest.fixture
def serve_parent(child_url, protocol, tmp_path):
    """Each call serves a new replica. The task's last artifact is the id of its child."""

    async def delegate(task):
        child = await task.delegate(child_url, task.message.text, forward_output=True, protocol=protocol)
        await task.add_artifact({"id": child.id})

    agent = create_agent(delegate, durable=True)
    return lambda: serve(agent, store=f"sqlite:///{tmp_path}/tasks.db", limits=Limits(shutdown_grace=60))


@with_each_peer
async def test_a_peers_question_is_relayed_across_a_restart(serve_parent):
    async with serve_parent() as (client, url):
        task = await client.run_task(url, "ask")
        assert (task.state, task.status.text) == (TaskState.INPUT_REQUIRED, "Which?")
    async with serve_parent() as (client, url):
        task = await client.run_task(url, "blue", task_id=task.id)
    assert (task.state, task.text) == (TaskState.COMPLETED, "before \n\ngot blue")


@with_each_peer
async def test_a_peers_chunks_reply_and_failure_reach_the_parent(serve_parent):
    async with serve_parent() as (client, url):
        assert (await client.run_task(url, "count 3")).text == "0é 1é 2é "
        assert (await client.run_task(url, "reply")).text == "directly"
        with pytest.raises(TaskFailedError):
            await client.run_task(url, "fail")


@with_each_peer
@pytest.mark.parametrize("is_canceled", [False, True])
async def test_a_handover_reattaches_to_a_peers_task(serve_parent, start_server, script, child_url, is_canceled):
    async with serve_parent() as (client, url):
        await read_until_text(stream := client.stream_message(url, "hold"), "one ")
        await stream.aclose()
    async with serve_parent() as (client, url), httpx.AsyncClient(trust_env=False) as http:
        child_id = (await http.get(f"{start_server(script)}/held")).text
        if is_canceled:
            await client.cancel_task(url, stream.task)
            await wait_for_state(client, child_url, child_id, TaskState.CANCELED)
        else:
            await http.post(f"{start_server(script)}/release/{child_id}")
            stream = client.stream_task(url, stream.task.id)
            assert render_text(await collect_events(stream)) == "one two "
            assert stream.task.data == {"id": child_id}
