"""When a turn's events are appended, and how they reach a reader that is waiting for them."""

import asyncio

import pytest

from a2a_async import TaskState
from a2a_async.server.event_log import log, writer
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.http.event_writer import EventWriter
from a2a_async.sse import SSEStream
from a2a_async.stores import MemoryStore
from a2a_async.testing import serve
from tests.agents import collect_events, create_agent, read_until_text, render_text


class RecordingStore(MemoryStore):
    """Records the number of events in each append, and counts the reads of a log."""

    def __init__(self):
        super().__init__()
        self.event_counts = []
        self.read_count = 0

    async def append_events(self, request):
        await super().append_events(request)
        self.event_counts.append(request.events.count(b"\n") - 1)

    async def read_log(self, *args):
        self.read_count += 1
        return await super().read_log(*args)


class Clock:
    now = 100.0

    async def wait_while_idle(self):
        """Let the pending appends finish, and then advance the time."""
        await asyncio.sleep(0.01)
        self.now += 1


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    for module in (log, writer):
        monkeypatch.setattr(module, "monotonic", lambda: clock.now)
    return clock


async def test_a_single_token_is_on_the_connection_when_write_returns(clock, monkeypatch):
    pushed_frames = []
    send_nowait = SSEStream.send_nowait

    def record_frames(stream, frames):
        is_sent = send_nowait(stream, frames)
        pushed_frames.extend([frames] * is_sent)
        return is_sent

    async def skill(task):
        await task.write("first ")
        await has_reader.wait()
        await clock.wait_while_idle()
        await task.write("second")
        frames_on_return.extend(pushed_frames[-1:])

    monkeypatch.setattr(SSEStream, "send_nowait", record_frames)
    has_reader = asyncio.Event()
    frames_on_return = []
    async with serve(create_agent(skill)) as (client, url):
        events = await read_until_text(stream := client.stream_message(url, "go"), "first ")
        has_reader.set()
        assert render_text(events + await collect_events(stream)) == "first second"
    assert [b'"second"' in frames for frames in frames_on_return] == [True]


async def test_each_burst_of_writes_is_one_append(clock):
    async def skill(task):
        for _ in range(4):
            for _ in range(3):
                await task.write("x")
            await clock.wait_while_idle()

    store = RecordingStore()
    async with serve(create_agent(skill), store=store) as (client, url):
        await client.run_task(url, "go")
    assert store.event_counts[1:-1] == [3, 3, 3, 3]


async def test_a_turn_that_writes_on_every_loop_iteration_is_batched(clock, monkeypatch):
    async def skill(task):
        for _ in range(100):
            await task.write("x")
            await asyncio.sleep(0)

    monkeypatch.setattr(writer, "_BATCH_DELAY", 600)
    store = RecordingStore()
    async with serve(create_agent(skill), store=store) as (client, url):
        assert (await client.run_task(url, "go")).text == "x" * 100
    assert len(store.event_counts) <= 4


async def test_a_stream_does_not_read_back_the_events_of_its_own_turn():
    async def skill(task):
        return "answer"

    store = RecordingStore()
    async with serve(create_agent(skill), store=store) as (client, url):
        assert render_text(await collect_events(client.stream_message(url, "go"))) == "answer"
    assert store.read_count == 0


async def test_a_check_of_watched_tasks_spares_a_stream_whose_task_is_not_stored_yet(monkeypatch):
    append_events = EventLog.append_events

    async def check_then_append(event_log, append):
        await event_log.check_watched_tasks()
        await append_events(event_log, append)

    async def skill(task):
        await task.write("first ")
        await has_reader.wait()

    monkeypatch.setattr(EventLog, "append_events", check_then_append)
    has_reader = asyncio.Event()
    async with serve(create_agent(skill)) as (client, url):
        await read_until_text(stream := client.stream_message(url, "go", reconnect=False), "first ")
        has_reader.set()
        await collect_events(stream)
    assert stream.task.state is TaskState.COMPLETED


async def test_a_reader_that_fails_to_take_a_batch_affects_neither_the_task_nor_its_own_stream(clock, monkeypatch):
    def fail_to_write(event_writer, batch):
        raise RuntimeError("Broken sink")

    async def skill(task):
        for text in "abc":
            await task.write(text)
            await clock.wait_while_idle()

    monkeypatch.setattr(EventWriter, "_write_nowait", fail_to_write)
    async with serve(create_agent(skill)) as (client, url):
        assert render_text(await collect_events(stream := client.stream_message(url, "go"))) == "abc"
    assert stream.task.state is TaskState.COMPLETED


async def test_a_skill_that_blocks_between_its_writes_lets_other_callbacks_run(clock):
    async def skill(task):
        await task.write("x")
        await clock.wait_while_idle()
        has_loop_run = asyncio.Event()
        asyncio.get_running_loop().call_soon(has_loop_run.set)
        for _ in range(5):
            await task.write("x")
            clock.now += 1  # as in a synchronous model client
        observations.append(has_loop_run.is_set())

    observations = []
    async with serve(create_agent(skill)) as (client, url):
        assert (await client.run_task(url, "go")).text == "x" * 6
    assert observations == [True]


async def test_a_repeat_that_overtakes_the_original_request_streams_the_stored_context_id():
    class ReorderingStore(MemoryStore):
        async def append_events(self, request):
            if not is_first_append_held.is_set():
                is_first_append_held.set()
                await has_reader.wait()
            await super().append_events(request)

    async def skill(task):
        await task.write("first ")
        await task.write("second ")
        await has_reader.wait()
        await task.write("third")

    key = "k" * 24
    is_first_append_held = asyncio.Event()
    has_reader = asyncio.Event()
    async with serve(create_agent(skill), store=ReorderingStore()) as (client, url):
        original = asyncio.create_task(collect_events(client.stream_message(url, "go", idempotency_key=key)))
        await is_first_append_held.wait()
        events = await read_until_text(repeat := client.stream_message(url, "go", idempotency_key=key), "first ")
        has_reader.set()
        events += await collect_events(repeat) + await original
    assert {event.context_id for event in events} == {repeat.task.context_id}
