"""What an SSEStream sends, and in what order."""

import asyncio
from datetime import UTC, datetime

import aiohttp
import pytest
from aiohttp import web

from a2a_async.errors import EncodingError
from a2a_async.model import TaskState
from a2a_async.sse import Event, SSEStream


async def send_numbered_events(stream, start, stop):
    for n in range(start, stop):
        assert await stream.send_event("n", [n])


def build_numbered_events(start, stop):
    return [Event("n", [n]) for n in range(start, stop)]


async def test_buffered_events_precede_live_events(sse_server):
    stream = SSEStream()
    start_time = datetime.now(UTC)
    await stream.send_progress("t1", "queued", 0)
    await stream.send_state_change("t1", "submitted", TaskState.INPUT_REQUIRED)

    async def handle_request(request):
        response = await stream.init_response(request)
        await stream.send_artifact("t1", {"type": "log", "content": "ok"})
        await stream.send_event("note", "two\nlines", id="7")
        await stream.close()
        await stream.close()
        return response

    events = await sse_server.serve_and_read(handle_request)
    for event in events[:3]:
        assert start_time <= datetime.fromisoformat(event.data.pop("timestamp")) <= datetime.now(UTC)
    assert events == [
        Event("progress", {"taskId": "t1", "message": "queued", "progress": 0}),
        Event("state", {"taskId": "t1", "from": "submitted", "to": "input-required"}),
        Event("artifact", {"taskId": "t1", "artifact": {"type": "log", "content": "ok"}}),
        Event("note", "two\nlines", "7"),
    ]
    assert (stream.close_reason, stream.is_closed(), stream.dropped) == ("finished", True, 0)


async def test_headers_are_sent_before_any_event_and_keep_custom_values(sse_server):
    stream = SSEStream()
    custom_response = web.StreamResponse(headers={"X-Run": "1", "Cache-Control": "no-store"})
    await sse_server.serve(lambda request: stream.serve(request, response=custom_response))
    headers = (await sse_server.open_reader()).response.headers
    assert (headers["X-Run"], headers["Cache-Control"]) == ("1", "no-store")
    assert (headers["Content-Type"], headers["X-Accel-Buffering"]) == ("text/event-stream", "no")
    await stream.close()


async def test_by_default_nothing_is_cached_or_compressed(sse_server):
    stream = SSEStream()
    await sse_server.serve(stream.serve)
    headers = (await sse_server.open_reader()).response.headers
    assert (headers["Cache-Control"], headers.get("Content-Encoding")) == ("no-cache", None)
    await stream.close()


async def test_a_response_that_cannot_stream_is_rejected_and_the_stream_stays_usable(sse_server):
    stream = SSEStream()
    compressed = web.StreamResponse()
    compressed.enable_compression()

    async def handle_request(request):
        with pytest.raises(ValueError, match="compressed"):
            await stream.init_response(request, compressed)
        with pytest.raises(ValueError, match="fixed length"):
            await stream.init_response(request, web.Response())
        response = await stream.init_response(request)
        await send_numbered_events(stream, 0, 1)
        return response

    assert await sse_server.serve_and_read(handle_request) == build_numbered_events(0, 1)


async def test_a_handler_that_returns_without_closing_loses_nothing(sse_server):
    stream = SSEStream(gather=60)

    async def handle_request(request):
        response = await stream.init_response(request)
        await send_numbered_events(stream, 0, 50)
        return response

    assert await sse_server.serve_and_read(handle_request) == build_numbered_events(0, 50)
    assert stream.close_reason == "finished"


async def test_a_connection_carries_one_stream_after_another(sse_server):
    peers = set()

    async def handle_request(request):
        peers.add(request.transport.get_extra_info("peername"))
        async with SSEStream() as stream:
            response = await stream.init_response(request)
            await send_numbered_events(stream, 0, 3)
        return response

    assert (
        await sse_server.serve_and_read(handle_request)
        == await (await sse_server.open_reader()).read_remaining()
        == build_numbered_events(0, 3)
    )
    assert len(peers) == 1


async def test_an_unconnected_stream_drops_the_oldest_events_and_reports_a_gap(sse_server):
    stream = SSEStream(max_buffer_size=3)
    await send_numbered_events(stream, 0, 10)
    assert (stream.dropped, stream.get_buffer()) == (7, build_numbered_events(7, 10))
    await sse_server.serve(stream.serve)
    reader = await sse_server.open_reader()
    await send_numbered_events(stream, 10, 20)
    await stream.close()
    assert await reader.read_remaining() == [Event("gap", {"dropped": 7}), *build_numbered_events(7, 20)]


async def test_a_stream_closed_before_it_is_connected_still_delivers(sse_server):
    stream = SSEStream()
    reasons = []
    stream.on("close", reasons.append)
    await send_numbered_events(stream, 0, 3)
    await stream.close()
    await stream.wait_closed()
    assert await sse_server.serve_and_read(stream.serve) == build_numbered_events(0, 3)
    assert reasons == ["finished"]


async def test_the_buffer_is_bounded_in_bytes_and_admits_a_large_event_alone():
    stream = SSEStream(max_buffer_bytes=250)
    for letter in "abc":
        await stream.send_event("e", letter * 100)
    assert [event.data[0] for event in stream.get_buffer()] == ["b", "c"]
    await stream.send_event("e", "d" * 1000)
    assert (stream.get_buffer(), stream.dropped) == ([Event("e", "d" * 1000)], 3)


async def test_the_buffer_holds_values_as_they_were_sent_and_returns_copies():
    stream = SSEStream()
    value = {"n": 1}
    await stream.send_event("e", value)
    value["n"] = 2
    stream.get_buffer().pop().data.clear()
    assert stream.get_buffer() == [Event("e", {"n": 1})]


@pytest.mark.parametrize("gather", [0, 0.002])
async def test_many_producers_and_a_tiny_buffer_lose_nothing_and_keep_their_order(sse_server, gather):
    stream = SSEStream(2, max_buffer_bytes=100, gather=gather)

    async def produce_events(name):
        for n in range(200):
            assert await stream.send_event(name, [n, "x" * (50_000 if n % 50 == 7 else 1)])

    async def handle_request(request):
        response = await stream.init_response(request)
        await asyncio.gather(*map(produce_events, "abc"))
        return response

    events = await sse_server.serve_and_read(handle_request)
    for name in "abc":
        assert [event.data[0] for event in events if event.event == name] == list(range(200))


@pytest.mark.parametrize("gather", [0, 0.002])
async def test_sends_that_overlap_arrive_in_the_order_of_the_calls(sse_server, gather):
    async def handle_request(request):
        async with SSEStream(10, gather=gather) as stream:
            response = await stream.init_response(request)
            await asyncio.gather(*(stream.send_event("n", [n]) for n in range(300)))
        return response

    assert await sse_server.serve_and_read(handle_request) == build_numbered_events(0, 300)


async def test_the_first_event_is_written_immediately_and_a_burst_is_batched(sse_server):
    stream = SSEStream(gather=60)
    await sse_server.serve(stream.serve)
    reader = await sse_server.open_socket()
    await reader.read_until(b"\r\n\r\n")
    await send_numbered_events(stream, 0, 4)
    await reader.read_until(b"[0]")
    assert stream.get_buffer() == build_numbered_events(1, 4)
    await stream.close()
    assert b"".join(b"event: n\ndata: [%d]\n\n" % n for n in (1, 2, 3)) in await reader.read_remaining()


async def test_batched_events_are_flushed_without_a_close(sse_server):
    stream = SSEStream()
    await sse_server.serve(stream.serve)
    reader = await sse_server.open_reader()
    await send_numbered_events(stream, 0, 3)
    assert [await reader.read_event() for _ in range(3)] == build_numbered_events(0, 3)
    await stream.close()


async def test_encoded_frames_pass_as_they_are(sse_server):
    stream = SSEStream(1)
    for frames in (b"", b"", b"id: 1\ndata: a\n\ndata: b\n\n"):
        assert await stream.send_frames(frames)
    await stream.close()
    assert await sse_server.serve_and_read(stream.serve) == [Event("message", "a", "1"), Event("message", "b")]


async def test_an_idle_stream_sends_heartbeats_with_no_blank_line(sse_server):
    stream = SSEStream(heartbeat=0.02)
    observed = []
    stream.on("event", observed.append)
    await sse_server.serve(stream.serve)
    reader = await sse_server.open_socket("1.0")
    await reader.read_until(b"\r\n\r\n: heartbeat\n: heartbeat\n")
    await send_numbered_events(stream, 0, 1)
    await stream.close()
    assert await reader.read_events() == observed == build_numbered_events(0, 1)


async def test_a_closed_stream_accepts_nothing():
    stream = SSEStream()
    await stream.close()
    assert [
        await stream.send_event("e"),
        await stream.send_progress("t", "m"),
        await stream.send_artifact("t", 1),
        await stream.send_state_change("t", "a", "b"),
        await stream.send_frames(b"data: a\n\n"),
    ] == [False] * 5
    assert stream.get_buffer() == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("e", object()), "not JSON"),
        (("e", {"x": float("nan")}), "NaN"),
        (("e", "\ud800"), "Unicode"),
        (("e", ["\ud800"]), "Unicode"),
        (("e\ndata: forged", "a"), "one line"),
        ((5, "a"), "must be text"),
        (("e", "a", "1\n\ndata: forged"), "one line"),
        (("e", "a", 1), "must be text"),
    ],
)
async def test_a_value_that_cannot_be_sent_raises_and_leaves_the_stream_usable(arguments, cause):
    stream = SSEStream()
    with pytest.raises(EncodingError, match=cause):
        await stream.send_event(*arguments)
    await send_numbered_events(stream, 0, 1)
    assert stream.get_buffer() == build_numbered_events(0, 1)


@pytest.mark.parametrize(
    "setting",
    [
        {"overflow": "drop"},
        {"max_buffer_size": 0},
        {"heartbeat": 0},
        {"write_timeout": -1},
        {"write_timeout": float("nan")},
        {"gather": -1},
    ],
)
def test_an_invalid_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        SSEStream(**setting)


async def test_one_stream_has_one_reader(sse_server, get_logged_errors):
    stream = SSEStream()
    await sse_server.serve(stream.serve)
    first = await sse_server.open_reader()
    second = await sse_server.open_reader()
    await send_numbered_events(stream, 0, 1)
    await stream.close()
    assert (second.response.status, await first.read_remaining()) == (500, build_numbered_events(0, 1))
    assert [str(error) for error in get_logged_errors()] == ["This SSEStream already has a reader"]


async def test_observers_see_events_and_one_close_and_cannot_break_the_stream(sse_server, get_logged_errors):
    stream = SSEStream()
    observed = []
    awaited = asyncio.Queue()

    async def fail_asynchronously(_):
        raise KeyError("later")

    for name in ("event", "close"):
        stream.on(name, lambda _: 1 / 0)
        stream.on(name, fail_asynchronously)
        stream.on(name, observed.append)
        stream.on(name, awaited.put)
    await stream.send_event("e", {"a": 1}, "7")
    await stream.close()
    await stream.send_event("late")
    assert await sse_server.serve_and_read(stream.serve) == [Event("e", {"a": 1}, "7")]
    assert observed == [await awaited.get(), await awaited.get()] == [Event("e", {"a": 1}, "7"), "finished"]
    assert sorted(type(error).__name__ for error in get_logged_errors()) == ["KeyError"] * 2 + ["ZeroDivisionError"] * 2


async def test_a_close_observer_that_comes_late_still_fires():
    stream = SSEStream()
    reasons = []
    await stream.close()
    stream.on("close", reasons.append)
    assert reasons == ["finished"]
    with pytest.raises(ValueError, match="'closed'"):
        stream.on("closed", print)


async def test_a_head_request_leaves_a_served_stream_to_its_reader(sse_server):
    stream = SSEStream()
    await send_numbered_events(stream, 0, 2)
    await sse_server.serve(stream.serve)
    async with sse_server.session.head(sse_server.url, timeout=aiohttp.ClientTimeout(10)) as response:
        assert response.content_type == "text/event-stream"
    reader = await sse_server.open_reader()
    await stream.close()
    assert await reader.read_remaining() == build_numbered_events(0, 2)


async def test_a_head_request_stops_a_producer_in_the_handler(sse_server):
    stream = SSEStream()
    await sse_server.serve(stream.init_response)
    async with sse_server.session.head(sse_server.url) as response:
        assert response.content_type == "text/event-stream"
    assert not await stream.send_event("e")
