"""relay into a bare SSEStream. tests/integrations has it in a skill."""

import asyncio
import socket
from contextlib import suppress
from contextvars import ContextVar

import aiohttp
import pytest

from a2a_async.errors import EncodingError
from a2a_async.pipeline import EventAdapter, relay
from a2a_async.sse import Event, SSEStream

ERROR = Event("ERROR", {"message": "The agent failed"})


class RelayHandler:
    """A handler that relays `source`, and records the result."""

    def __init__(self, source, **settings):
        self.source = source
        self.stream = SSEStream(**{"write_timeout": 30, "heartbeat": 0.05} | settings)
        self.end = None
        self.failures = []
        self.tapped = []
        self.on_failure = self.failures.append
        self.adapter = EventAdapter()
        self.adapter.map(int)(lambda n: Event("n", [n]))
        self.adapter.tap(self.record_event)

    async def record_event(self, raw_event):
        await asyncio.sleep(0)
        self.tapped.append(raw_event)

    async def handle_request(self, request):
        response = await self.stream.init_response(request)
        try:
            self.end = await relay(self.source, self.stream, self.adapter, on_failure=self.on_failure)
        except asyncio.CancelledError:
            self.end = "cancelled"
            raise
        return response

    async def connect_and_disconnect(self, sse_server):
        await sse_server.serve(self.handle_request)
        reader = await sse_server.open_reader()
        await reader.read_event()
        reader.disconnect()
        await sse_server.handler_finished.wait()
        assert self.end in (["cancelled", "disconnected"] if sse_server.cancels_handlers else ["disconnected"])
        assert self.failures == []


async def yield_events(*raw_events, error=None):
    for raw_event in raw_events:
        yield raw_event
    if error:
        raise error


async def test_a_source_that_ends_completes_and_closes_the_stream(sse_server, get_logged_errors):
    run = RelayHandler(yield_events(1, "dropped", Event("TEXT_DELTA", {"text": "a"}, "7")))
    assert await sse_server.serve_and_read(run.handle_request) == [
        Event("n", [1]),
        Event("TEXT_DELTA", {"text": "a"}, "7"),
    ]
    await sse_server.handler_finished.wait()
    assert (run.end, len(run.tapped), run.failures, get_logged_errors()) == ("completed", 3, [], [])


async def test_events_need_no_adapter_and_the_stream_no_reader_yet(sse_server):
    stream = SSEStream()
    assert await relay(yield_events(Event("a", "1")), stream) == "completed"
    assert await sse_server.serve_and_read(stream.serve) == [Event("a", "1")]


@pytest.mark.parametrize(
    "error",
    [
        ValueError("secret"),
        ConnectionResetError("Cannot write to closing transport"),
        aiohttp.ClientConnectionResetError("Cannot write to closing transport"),
        EncodingError("secret"),
        TimeoutError(),
        asyncio.CancelledError(),
    ],
    ids=lambda error: type(error).__name__,
)
async def test_any_exception_of_the_source_is_a_failure_and_its_text_is_not_sent(sse_server, get_logged_errors, error):
    run = RelayHandler(yield_events(1, error=error))
    assert await sse_server.serve_and_read(run.handle_request) == [Event("n", [1]), ERROR]
    await sse_server.handler_finished.wait()
    assert (run.end, run.failures, get_logged_errors(), run.tapped) == ("failed", [error], [error], [1])


async def test_on_failure_may_be_async_runs_before_the_error_event_and_may_fail(sse_server, get_logged_errors):
    run = RelayHandler(yield_events(error=KeyError()))

    async def on_failure(error):
        await asyncio.sleep(0.01)
        run.failures.append(error)
        raise OSError

    run.on_failure = on_failure
    assert await sse_server.serve_and_read(run.handle_request) == [ERROR]
    assert [type(error) for error in run.failures + get_logged_errors()] == [KeyError, KeyError, OSError]


async def test_a_disconnect_cannot_interrupt_the_report_of_a_failure(sse_server):
    run = RelayHandler(yield_events(1, error=KeyError()))

    async def on_failure(error):
        await run.stream.wait_closed()
        await asyncio.sleep(0.01)
        run.failures.append(error)

    run.on_failure = on_failure
    await sse_server.serve(run.handle_request)
    reader = await sse_server.open_reader()
    await reader.read_event()
    reader.disconnect()
    await sse_server.handler_finished.wait()
    assert len(run.failures) == 1


@pytest.mark.parametrize("source_mode", ["idle", "busy", "never-awaiting"])
async def test_a_disconnect_closes_the_source_and_is_no_failure(sse_server, get_logged_errors, source_mode):
    produced = []
    closed = []

    async def stream_model():
        try:
            for n in range(10**7):
                produced.append(n)
                yield n
                if source_mode != "never-awaiting":
                    await asyncio.sleep(0 if source_mode == "busy" else 600)
        finally:
            await asyncio.sleep(0.01)
            closed.append(True)

    run = RelayHandler(stream_model())
    await run.connect_and_disconnect(sse_server)
    assert (closed, run.tapped, get_logged_errors()) == ([True], produced, [])


async def test_what_a_source_raises_as_it_is_stopped_is_no_failure(sse_server, get_logged_errors):
    async def stream_model():
        yield 1
        try:
            await asyncio.Future()
        except asyncio.CancelledError:
            raise ConnectionResetError from None

    await RelayHandler(stream_model()).connect_and_disconnect(sse_server)
    assert get_logged_errors() == []


async def test_a_source_that_catches_the_stop_may_yield_to_the_taps_during_cleanup(sse_server):
    async def stream_model():
        yield 1
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        yield "interrupted"

    run = RelayHandler(stream_model())
    await run.connect_and_disconnect(sse_server)
    assert run.tapped == [1, "interrupted"]


@pytest.mark.parametrize("delay", [0.001, 600], ids=["yielding", "idle"])
async def test_a_source_that_ignores_the_stop_is_cancelled_again(delay):
    stream = SSEStream()
    closed = []

    async def stream_model():
        try:
            with suppress(asyncio.CancelledError):
                await stream.close()
                await asyncio.Future()
            while True:
                await asyncio.sleep(delay)
                yield Event("more")
        finally:
            closed.append(True)

    assert (await relay(stream_model(), stream), closed) == ("disconnected", [True])


async def test_a_stalled_reader_counts_as_gone(sse_server):
    run = RelayHandler(yield_events(*[Event("e", "x" * 50_000)] * 500), write_timeout=0.1)

    async def relay_with_small_send_buffer(request):
        # The kernel's default may hold several megabytes, which would hide the backpressure.
        request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 65536)
        return await run.handle_request(request)

    await sse_server.serve(relay_with_small_send_buffer)
    await sse_server.open_socket()
    await sse_server.handler_finished.wait()
    assert (run.stream.close_reason, run.failures) == ("stalled", [])
    assert run.end == ("cancelled" if sse_server.cancels_handlers else "disconnected")
    assert len(run.tapped) < 100


async def test_a_source_is_not_started_for_a_closed_stream():
    class Model:
        calls = ()

        def __aiter__(self):
            return self

        async def __anext__(self):
            self.calls += ("next",)
            raise StopAsyncIteration

        async def aclose(self):
            self.calls += ("close",)

    stream = SSEStream()
    model = Model()
    await stream.close()
    assert (await relay(model, stream), model.calls) == ("disconnected", ("close",))


@pytest.mark.parametrize(("raw_event", "error_type"), [(1.5, ZeroDivisionError), (Event("e", object()), EncodingError)])
async def test_an_adapter_or_sink_error_is_raised_and_skips_on_failure(
    sse_server, get_logged_errors, raw_event, error_type
):
    run = RelayHandler(yield_events(1, raw_event, 2))
    run.adapter.map(float)(lambda _: 1 / 0)
    assert await sse_server.serve_and_read(run.handle_request) == [Event("n", [1]), ERROR]
    await sse_server.handler_finished.wait()
    assert ([type(error) for error in get_logged_errors()], run.failures, run.tapped) == (
        [error_type],
        [],
        [1, raw_event],
    )


async def test_cancelling_a_relay_aborts_the_stream_closes_the_source_and_drains_taps(sse_server):
    async def stream_model():
        yield 1
        with suppress(asyncio.CancelledError):
            await asyncio.Future()
        yield 2

    run = RelayHandler(stream_model())
    await sse_server.serve(run.stream.serve)
    reader = await sse_server.open_reader()
    relay_task = asyncio.create_task(relay(run.source, run.stream, run.adapter, on_failure=run.on_failure))
    await reader.read_event()
    relay_task.cancel()
    await asyncio.wait([relay_task])
    assert (relay_task.cancelled(), run.tapped, run.failures) == (True, [1, 2], [])
    with pytest.raises(aiohttp.ClientPayloadError):
        await reader.read_remaining()


async def test_the_reader_does_not_wait_for_a_slow_tap_and_the_tap_outlives_cancellation(sse_server):
    run = RelayHandler(yield_events(1, 2))
    release = asyncio.Event()
    tapped = asyncio.Queue()

    @run.adapter.tap
    async def record_event(raw_event):
        await release.wait()
        tapped.put_nowait(raw_event)

    await sse_server.serve(run.stream.serve)
    relay_task = asyncio.create_task(relay(run.source, run.stream, run.adapter))
    assert len(await (await sse_server.open_reader()).read_remaining()) == 2
    while relay_task.cancel():
        await asyncio.sleep(0)
    release.set()
    assert [await tapped.get(), await tapped.get()] == [1, 2]


async def test_any_object_with_send_event_is_a_sink():
    class TwoEventSink(list):
        async def send_event(self, name, data):
            self.append((name, data))
            return len(self) < 2

    sink = TwoEventSink()
    assert await relay(yield_events(*[Event("TEXT_DELTA", {"text": "a"})] * 5), sink) == "disconnected"
    assert sink == [("TEXT_DELTA", {"text": "a"})] * 2


async def test_the_requests_context_reaches_the_source_the_adapter_and_on_failure(sse_server):
    trace = ContextVar("trace")
    tapped = []

    async def stream_model():
        yield Event("e", trace.get())
        raise KeyError

    run = RelayHandler(stream_model())
    run.adapter.tap(lambda _: tapped.append(trace.get()))
    run.on_failure = lambda _: tapped.append(trace.get())

    async def set_trace_and_relay(request):
        trace.set("t-1")
        return await run.handle_request(request)

    assert await sse_server.serve_and_read(set_trace_and_relay) == [Event("e", "t-1"), ERROR]
    await sse_server.handler_finished.wait()
    assert tapped == ["t-1", "t-1"]


class BlockingSink(list):
    """A sink that blocks on the first event."""

    async def send_event(self, name, data):
        self.append(name)
        return len(self) > 1 or await asyncio.Future()


async def yield_inside_timeout():
    async with asyncio.timeout(0):
        yield Event("a")


async def yield_inside_task_group():
    async def stream_model():
        raise ConnectionResetError

    async with asyncio.TaskGroup() as group:
        group.create_task(stream_model())
        yield Event("a")


async def yield_from_nested_timeout():
    async for event in yield_inside_timeout():
        yield event


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (yield_inside_timeout, TimeoutError),
        (yield_inside_task_group, ExceptionGroup),
        (yield_from_nested_timeout, asyncio.CancelledError),
    ],
)
async def test_a_source_that_fails_while_the_sink_waits_is_a_failure(model, cause):
    sink = BlockingSink()
    failures = []
    assert await relay(model(), sink, on_failure=failures.append) == "failed"
    assert (sink, [type(error) for error in failures]) == (["a", "ERROR"], [cause])


async def test_cancelling_every_task_as_a_program_ends_is_no_failure():
    sink = BlockingSink()
    failures = []
    existing_tasks = asyncio.all_tasks()
    relay_task = asyncio.create_task(relay(yield_events(Event("a")), sink, on_failure=failures.append))
    while not sink:
        await asyncio.sleep(0)
    for task in (*(asyncio.all_tasks() - existing_tasks - {relay_task}), relay_task):
        task.cancel()
    await asyncio.wait([relay_task])
    assert (relay_task.cancelled(), sink, failures) == (True, ["a"], [])


async def test_a_source_is_stopped_without_errors_inside_its_task_group(get_logged_errors):
    class ClosedSink:
        async def send_event(self, name, data):
            return False

    async def stream_model():
        async with asyncio.TaskGroup() as group:
            group.create_task(asyncio.sleep(600))
            yield Event("a")

    assert (await relay(stream_model(), ClosedSink()), get_logged_errors()) == ("disconnected", [])


async def test_received_text_is_forwarded_verbatim_unless_it_was_changed():
    texts = ["[ ]", "[1, 2]", '{"price": 1.10}']
    stream = SSEStream()
    events = [Event.received("token", text) for text in (*texts, "[1]")]
    events[-1].data.append(2)
    await relay(yield_events(*events), stream)
    assert [event.text for event in stream.get_buffer()] == [*texts, "[1,2]"]


async def test_a_stray_cancellation_in_a_mapper_aborts_the_stream(sse_server):
    run = RelayHandler(yield_events("text", 2))

    @run.adapter.map(str)
    async def await_cancelled_future(_):
        shared = asyncio.get_running_loop().create_future()
        shared.cancel()
        await shared

    with pytest.raises(aiohttp.ClientPayloadError):
        await sse_server.serve_and_read(run.handle_request)
    await sse_server.handler_finished.wait()
    assert (run.stream.close_reason, run.failures) == ("failed", [])
