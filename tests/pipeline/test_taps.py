"""Slow and hung taps."""

import asyncio
import subprocess
import sys

import pytest
from aiohttp import web

from a2a_async import A2AClient, Event, EventAdapter, SSEStream, relay
from a2a_async.testing import serve_app


async def yield_numbers(count):
    for number in range(count):
        yield Event("number", [number])


async def test_a_slow_tap_does_not_delay_the_next_request_on_a_keep_alive_connection():
    adapter = EventAdapter(tap_timeout=600)
    release = asyncio.Event()
    tapped = asyncio.Queue()

    @adapter.tap
    async def record_event(event):
        await release.wait()
        tapped.put_nowait(event)

    async def relay_numbers(request):
        stream = SSEStream()
        response = await stream.init_response(request)
        await relay(yield_numbers(2), stream, adapter)
        return response

    app = web.Application()
    app.router.add_get("/", relay_numbers)
    async with serve_app(app) as url, A2AClient() as client:
        for _ in range(2):
            assert len([event async for event in client.stream_events(url)]) == 2
    release.set()
    assert sorted([(await tapped.get()).data for _ in range(4)]) == [[0], [0], [1], [1]]


async def test_a_hung_tap_is_disabled_and_leaks_no_asyncio_task(caplog):
    adapter = EventAdapter(max_tap_backlog=2, tap_timeout=0.01)
    adapter.tap(lambda _: asyncio.Future())
    existing_tasks = asyncio.all_tasks()
    assert len([event async for event in adapter.adapt(yield_numbers(1000))]) == 1000
    assert asyncio.all_tasks() == existing_tasks
    assert [record.getMessage().rpartition("; ")[2] for record in caplog.records] == [
        "the call was cancelled",
        "it receives no more events of this run",
    ]


@pytest.mark.usefixtures("stall_free_clock")
async def test_a_tap_that_recovers_from_each_timeout_receives_the_other_events():
    adapter = EventAdapter(tap_timeout=0.01)
    tapped = []
    adapter.tap(lambda event: asyncio.Future() if event.data[0] % 2 else tapped.append(event.data[0]))
    assert len([event async for event in adapter.adapt(yield_numbers(7))]) == 7
    assert tapped == [0, 2, 4, 6]


def test_a_backlog_is_delivered_before_the_event_loop_closes():
    adapter = EventAdapter()
    tapped = []
    release = asyncio.Event()

    @adapter.tap
    async def record_event(event):
        try:
            await release.wait()
        finally:
            release.set()
        tapped.append(event.data[0])

    assert asyncio.run(relay(yield_numbers(3), SSEStream(), adapter)) == "completed"
    assert tapped == [0, 1, 2]


def test_importing_the_pipeline_does_not_import_aiohttp():
    code = "import sys; from a2a_async.pipeline import relay; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
