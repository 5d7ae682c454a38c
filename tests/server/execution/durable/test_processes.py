"""Durable skills in real processes that are killed, frozen and redeployed."""

import asyncio
import signal
import sys
import uuid
from collections import Counter
from contextlib import AsyncExitStack, suppress

import pytest
from aiohttp import web

from a2a_async import A2AClient, Retry, TaskArtifactUpdateEvent, TaskPushNotificationConfig, TaskState, WebhookReceiver
from a2a_async.stores import MemoryStore
from a2a_async.testing import serve_app
from tests.agents import collect_events, create_agent, read_until_text, render_text, wait_for_state, wait_until
from tests.server.execution.durable.worker import SENTENCE, Recorder, Worker
from tests.stores.streams import is_consecutive

SHORT_LEASE = 1.0


@pytest.fixture
def recorder(tmp_path):
    return Recorder(tmp_path)


@pytest.fixture
async def start_worker(tmp_path):
    async with AsyncExitStack() as stack:

        async def start_worker(store, **limits):
            worker = Worker(store, tmp_path, **{"lease": SHORT_LEASE, **limits})
            stack.push_async_callback(worker.stop)
            return await worker.start()

        yield start_worker


@pytest.fixture
async def client():
    async with A2AClient(reconnect=Retry(patience=60, max_delay=0.2)) as client:
        yield client


async def test_after_kill_9_the_sentence_continues_on_the_same_stream(database_url, start_worker, client, recorder):
    worker = await start_worker(database_url)
    events = await read_until_text(stream := client.stream_message(worker.url, "go"), "fox ")
    await worker.stop()
    recorder.release_skill("sentence")
    await worker.start()
    events += await collect_events(stream)
    updates = [event for event in events if isinstance(event, TaskArtifactUpdateEvent)]
    assert "".join(update.text for update in updates) == SENTENCE
    assert not any(update.replaces for update in updates)
    assert (stream.task.state, recorder.read_lines()) == (TaskState.COMPLETED, [f"prepare {stream.task.id}"])


async def test_every_reader_ends_with_the_second_attempts_text(sqlite_url, start_worker, client, recorder):
    owner, successor = await asyncio.gather(start_worker(sqlite_url), start_worker(sqlite_url, webhook_timeout=1))
    posted_events = []
    WebhookReceiver(posted_events.append, token="t").mount(app := web.Application())
    async with serve_app(app) as receiver_url:
        task = await client.submit_task(owner.url, "vary")
        webhook = TaskPushNotificationConfig(url=f"{receiver_url}/webhook", token="t")
        await client.add_webhook(successor.url, task, webhook)
        streams = [client.stream_task(successor.url, task, protocol=name) for name in ("1.0", "rest", "0.3", "plain")]
        early_events = [await read_until_text(stream, "fox ") for stream in streams]
        command = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "a2a_async.cli", "watch", successor.url, task.id, stdout=asyncio.subprocess.PIPE
        )
        await owner.stop()
        recorder.release_skill("sentence")
        for stream, events in zip(streams, early_events, strict=True):
            assert render_text(events + await collect_events(stream)) == stream.task.text == "another answer "
        assert (await client.get_task_status(successor.url, task)).text == "another answer "
        assert (await command.communicate())[0].decode().strip() == "another answer"
        await wait_until(lambda: getattr(posted_events[-1], "state", None) is TaskState.COMPLETED)
    text = ""
    for update in [event for event in posted_events if isinstance(event, TaskArtifactUpdateEvent)]:
        text = (text if update.append else "") + update.text
    assert text == "another answer "


@pytest.mark.parametrize("database_url", ["sqlite", "redis", "postgresql"], indirect=True)
async def test_a_rolling_deploy_fails_no_task_and_repeats_no_step(database_url, start_worker, client, recorder):
    workers = await asyncio.gather(*(start_worker(database_url, lease=600, shutdown_grace=60) for _ in range(3)))
    streams = [client.stream_message(workers[number % 3].url, "1", skill="write_numbers") for number in range(200)]
    await asyncio.gather(*map(anext, streams))
    for worker in workers:
        await worker.stop(signal.SIGTERM)
        await worker.start()
    recorder.release_skill("count")
    for stream, events in zip(streams, await asyncio.gather(*map(collect_events, streams)), strict=True):
        assert stream.task.state is TaskState.COMPLETED
        assert is_consecutive("".join(event.text for event in events))
    assert set(Counter(recorder.read_lines()).values()) == {1}


async def test_a_frozen_owner_that_wakes_runs_no_step_and_writes_nothing(sqlite_url, start_worker, client, recorder):
    frozen = await start_worker(sqlite_url)
    task = await client.submit_task(frozen.url, "go", skill="block_event_loop")
    await wait_until(lambda: recorder.is_released("frozen"))
    other = await start_worker(sqlite_url)  # Any earlier, it could take the task over during a stall.
    await wait_for_state(client, other.url, task, TaskState.COMPLETED)
    recorder.release_skill("resumed")
    await frozen.stop(signal.SIGTERM)
    assert recorder.read_lines() == ["first", "second"]
    assert (await client.get_task_status(other.url, task)).text == "done"


async def test_a_skill_that_crashes_its_process_fails_alone(sqlite_url, start_worker, client, recorder):
    worker = await start_worker(sqlite_url, lease=0.5, max_recoveries=2)
    other_streams = [client.stream_message(worker.url, "go") for _ in range(3)]
    early_events = [await read_until_text(stream, "fox ") for stream in other_streams]
    crashing_task = await client.submit_task(worker.url, "go", skill="kill_process")
    recorder.release_skill("crash")

    async def restart_forever():
        while True:
            await worker.process.communicate()
            await asyncio.shield(worker.start())

    supervisor = asyncio.create_task(restart_forever())
    await collect_events(stream := client.stream_task(worker.url, crashing_task, retry=Retry(max_delay=0.2)))
    supervisor.cancel()
    with suppress(asyncio.CancelledError):
        await supervisor
    assert stream.task.state is TaskState.FAILED and "max_recoveries (2)" in stream.task.status.text
    assert recorder.read_lines().count("crash") >= 3
    recorder.release_skill("sentence")
    for other_stream, events in zip(other_streams, early_events, strict=True):
        assert render_text(events + await collect_events(other_stream)) == SENTENCE


async def test_cancelling_a_parent_whose_replica_died_cancels_its_child(sqlite_url, start_worker, start_server, client):
    child_ids = asyncio.Queue()

    async def child_skill(task):
        child_ids.put_nowait(task.id)
        await asyncio.Future()

    child = await start_server(create_agent(child_skill), store=MemoryStore())
    owner, successor = await asyncio.gather(*(start_worker(sqlite_url, lease=600) for _ in range(2)))
    task = await client.submit_task(owner.url, child.url, skill="delegate_to_url")
    child_id = await child_ids.get()
    await owner.stop()
    await client.cancel_task(successor.url, task)
    await wait_for_state(client, child.url, child_id, TaskState.CANCELED)


async def test_a_conversation_is_released_when_its_holder_dies(sqlite_url, start_worker, client, recorder):
    owner, successor = await asyncio.gather(start_worker(sqlite_url), start_worker(sqlite_url))
    context_id = str(uuid.uuid4())
    holder_stream = client.stream_message(owner.url, "go", skill="hold_conversation", context_id=context_id)
    await read_until_text(holder_stream, "held")
    # It is durable, so that it survives if a stall lets its own lease expire.
    waiting = await client.submit_task(successor.url, "go", skill="hold_conversation_durably", context_id=context_id)
    await owner.stop()
    recorder.release_skill("hold")
    assert (await wait_for_state(client, successor.url, waiting, TaskState.COMPLETED)).text == "held"
