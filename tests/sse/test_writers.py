"""An SSEStream on an aiohttp connection: backpressure, stalled and disconnected readers, and termination."""

import asyncio
import shutil
import ssl
import subprocess
import time

import pytest
from aiohttp import ClientSession, web
from aiohttp.test_utils import TestServer

from a2a_async.sse import Event, SSEStream
from tests.support import require_dependency

PADDING = "x" * 8000


async def connect_reader(sse_server, stream, version="1.0"):
    """Return a reader of `stream` that has read the headers and nothing since, and the server's transport."""
    transports = []

    async def handle_request(request):
        transports.append(request.transport)
        return await stream.serve(request)

    await sse_server.serve(handle_request)
    reader = await sse_server.open_socket(version)
    await reader.read_until(b"\r\n\r\n")
    return reader, transports[0]


async def fill_buffer(stream):
    """Send until a send has to wait for the reader. Return its index and its task."""
    for n in range(2000):
        send = asyncio.create_task(stream.send_event("n", [n, PADDING]))
        # Several short waits, since one long one could pass while this process is not running.
        for _ in range(10):
            if not send.done():
                await asyncio.wait([send], timeout=0.01)
        if not send.done():
            return n, send
    pytest.fail("16 MB were accepted for a reader that reads nothing")


def get_sequence_numbers(events):
    return [event.data[0] for event in events]


async def test_a_full_buffer_applies_backpressure_and_drops_nothing(sse_server):
    stream = SSEStream(4)
    reader, _ = await connect_reader(sse_server, stream)
    last_index, blocked_send = await fill_buffer(stream)
    assert len(stream.get_buffer()) == 4
    events, sent, _ = await asyncio.gather(reader.read_events(), blocked_send, stream.close())
    assert (get_sequence_numbers(events), sent, stream.dropped) == (list(range(last_index + 1)), True, 0)


async def test_a_send_that_is_cancelled_while_it_waits_sends_nothing(sse_server):
    stream = SSEStream(4)
    reader, _ = await connect_reader(sse_server, stream)
    last_index, blocked_send = await fill_buffer(stream)
    blocked_send.cancel()
    events, *_ = await asyncio.gather(reader.read_events(), stream.send_event("n", [-1]), stream.close())
    assert get_sequence_numbers(events) == [*range(last_index), -1]


async def test_drop_oldest_never_blocks_and_sends_a_gap_event_at_each_loss(sse_server):
    stream = SSEStream(4, overflow="drop_oldest")
    reader, _ = await connect_reader(sse_server, stream)
    for n in range(1000):
        assert await stream.send_event("n", [n, PADDING])
    events, _ = await asyncio.gather(reader.read_events(), stream.close())
    expected = 0
    for event in events:
        assert event.event == "gap" or event.data[0] == expected
        expected += event.data["dropped"] if event.event == "gap" else 1
    assert expected == 1000
    assert 0 < stream.dropped == sum(event.data["dropped"] for event in events if event.event == "gap")


async def test_drop_oldest_drops_nothing_for_a_reader_that_keeps_up(sse_server):
    stream = SSEStream(4, overflow="drop_oldest")
    reader, _ = await connect_reader(sse_server, stream)
    for n in range(100):
        await stream.send_event("n", [n])
    await stream.close()
    assert get_sequence_numbers(await reader.read_events()) == list(range(100))


@pytest.mark.parametrize("overflow", ["wait", "drop_oldest"])
async def test_a_stalled_reader_is_disconnected(sse_server, get_logged_errors, overflow):
    stream = SSEStream(4, write_timeout=0.1, overflow=overflow)
    reasons = []
    stream.on("close", reasons.append)
    reader, _ = await connect_reader(sse_server, stream, "1.1")
    while await stream.send_event("n", PADDING):
        pass
    await sse_server.handler_finished.wait()
    assert not (await reader.read_remaining()).endswith(b"0\r\n\r\n")
    assert (reasons, stream.get_buffer(), get_logged_errors()) == (["stalled"], [], [])


async def test_a_stalled_reader_cannot_keep_its_socket_by_leaving_only_a_little_unread(sse_server):
    stream = SSEStream(write_timeout=0.2, gather=0)
    _, transport = await connect_reader(sse_server, stream, "1.1")
    while not transport.get_write_buffer_size():
        await stream.send_event("n", PADDING)
    await stream.send_event("n", PADDING * 6)
    await stream.close()
    assert transport.get_write_buffer_size() == 0


@pytest.mark.usefixtures("stall_free_clock")
async def test_a_slow_reader_is_not_disconnected_within_one_large_event(sse_server):
    stream = SSEStream(write_timeout=0.5)
    reader, _ = await connect_reader(sse_server, stream)
    await stream.send_event("large", "x" * 3_000_000)
    closing = asyncio.create_task(stream.close())
    while await reader.read():
        await asyncio.sleep(0.004)
    await closing
    assert (stream.close_reason, await reader.read_events()) == ("finished", [Event("large", "x" * 3_000_000)])


@pytest.mark.usefixtures("stall_free_clock")
async def test_a_slow_reader_over_tls_is_not_disconnected(tmp_path):
    command = "req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test"
    openssl = require_dependency(shutil.which("openssl"), "openssl")
    subprocess.run([openssl, *command.split()], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    stream = SSEStream(write_timeout=0.5)
    app = web.Application()
    size = 0
    app.router.add_get("/", stream.serve)
    await stream.send_event("", "x" * 16_000_000)
    await stream.close()
    await (server := TestServer(app)).start_server(ssl=context)
    tls_options = {"ssl": ssl.create_default_context(cafile=tmp_path / "cert"), "server_hostname": "test"}
    async with server, ClientSession() as session, session.get(server.make_url("/"), **tls_options) as response:
        async for chunk in response.content.iter_chunked(65536):
            size += len(chunk)
            await asyncio.sleep(0.005)
    assert size == len("data: \n\n") + 16_000_000


@pytest.mark.usefixtures("stall_free_clock")
async def test_an_idle_stream_does_not_time_out(sse_server):
    stream = SSEStream(write_timeout=0.01, heartbeat=0.1)
    reader, _ = await connect_reader(sse_server, stream)
    await reader.read_until(b": heartbeat\n")
    await stream.close()
    assert stream.close_reason == "finished"


async def test_an_idle_handler_detects_a_disconnect(sse_server, get_logged_errors):
    stream = SSEStream(heartbeat=600)
    reasons = []
    stream.on("close", reasons.append)
    reader, _ = await connect_reader(sse_server, stream)
    reader.disconnect()
    await sse_server.handler_finished.wait()
    assert (reasons, await stream.send_event("e"), get_logged_errors()) == (["disconnected"], False, [])


async def test_a_disconnect_unblocks_the_producer(sse_server, get_logged_errors):
    stream = SSEStream(4)
    reader, _ = await connect_reader(sse_server, stream)
    _, blocked_send = await fill_buffer(stream)
    reader.disconnect()
    await sse_server.handler_finished.wait()
    assert (await blocked_send, stream.close_reason, get_logged_errors()) == (False, "disconnected", [])


async def test_a_disconnect_from_a_busy_handler_logs_no_error(sse_server, get_logged_errors):
    stream = SSEStream()

    async def handle_request(request):
        response = await stream.init_response(request)
        while await stream.send_event("e"):
            pass
        return response

    await sse_server.serve(handle_request)
    reader = await sse_server.open_reader()
    await reader.read_event()
    reader.disconnect()
    await sse_server.handler_finished.wait()
    await stream.wait_closed()
    assert (stream.close_reason, get_logged_errors()) == ("disconnected", [])


async def test_a_disconnect_while_the_headers_are_prepared(sse_server, get_logged_errors):
    stream = SSEStream()
    preparing = asyncio.Event()

    async def wait_for_disconnect(request, response):
        preparing.set()
        while request.transport:
            await asyncio.sleep(0)

    sse_server.app.on_response_prepare.append(wait_for_disconnect)
    await sse_server.serve(stream.serve)
    reader = await sse_server.open_socket()
    await preparing.wait()
    reader.disconnect()
    await sse_server.handler_finished.wait()
    assert (stream.close_reason, get_logged_errors()) == ("disconnected", [])


@pytest.mark.parametrize("error", [KeyError("oops"), web.HTTPForbidden(text="data: forged\n\n")], ids=repr)
async def test_an_exception_aborts_the_connection_after_what_was_sent(sse_server, error):
    stream = SSEStream(gather=60)

    async def handle_request(request):
        async with stream:
            await stream.init_response(request)
            await stream.send_event("e", "first")
            await stream.send_event("e", "second")
            raise error

    await sse_server.serve(handle_request)
    assert (await (await sse_server.open_socket()).read_remaining()).endswith(b"data: second\n\n\r\n")
    assert stream.close_reason == "failed"


@pytest.mark.parametrize("version", ["1.0", "1.1"])
async def test_a_failure_is_distinguishable_from_a_complete_body(sse_server, version):
    stream = SSEStream()
    await sse_server.serve(stream.serve)
    reader = await sse_server.open_socket(version)
    await reader.read_until(b"\r\n\r\n")
    with pytest.raises(KeyError):
        async with stream:
            raise KeyError
    if version == "1.1":
        assert not (await reader.read_remaining()).endswith(b"0\r\n\r\n")
    else:
        with pytest.raises(ConnectionResetError):
            await reader.read_remaining()


async def test_a_cancelled_producer_aborts_the_connection_even_with_a_stalled_reader(sse_server):
    stream = SSEStream(4)
    blocked = asyncio.Event()
    await connect_reader(sse_server, stream)

    async def produce_events():
        async with stream:
            _, blocked_send = await fill_buffer(stream)
            blocked.set()
            await blocked_send

    producer = asyncio.create_task(produce_events())
    await blocked.wait()
    producer.cancel()
    await sse_server.handler_finished.wait()
    assert (producer.cancelled(), stream.close_reason) == (True, "failed")


@pytest.mark.parametrize("case", ["unconnected", "gathering", "direct", "closed"])
async def test_a_tight_producer_loop_yields_to_the_event_loop(sse_server, case):
    stream = SSEStream(100, gather=0 if case == "direct" else 60)
    if case != "unconnected":
        await connect_reader(sse_server, stream)
    if case == "closed":
        await stream.close()
    others_ran = asyncio.Event()
    asyncio.get_running_loop().call_soon(others_ran.set)
    for _ in range(200):
        await stream.send_event("e")
    starved = not others_ran.is_set()
    await stream.close()
    assert not starved


async def test_a_producer_that_computes_between_sends_does_not_delay_events(sse_server):
    stream = SSEStream(gather=0.01)
    reader, _ = await connect_reader(sse_server, stream)
    await stream.send_event("e", "first")
    await stream.send_event("e", "second")
    time.sleep(0.02)
    await stream.send_event("e", "third")
    buffered_events = stream.get_buffer()
    await stream.close()
    assert (buffered_events, len(await reader.read_events())) == ([], 3)


async def test_streams_closed_on_shutdown_end_cleanly_and_leave_no_task(sse_server):
    stream = SSEStream()
    before = asyncio.all_tasks()
    sse_server.app.on_shutdown.append(lambda app: stream.close())
    reader, _ = await connect_reader(sse_server, stream, "1.1")
    await sse_server.runner.cleanup()
    assert (await reader.read_remaining()).endswith(b"0\r\n\r\n")
    assert asyncio.all_tasks() == before


async def test_an_http_error_after_the_headers_aborts_the_connection_and_is_no_second_reply(sse_server):
    stream = SSEStream()

    async def handle_request(request):
        await stream.init_response(request)
        await stream.send_event("a", "last")
        raise web.HTTPBadRequest

    await sse_server.serve(handle_request)
    received = await (await sse_server.open_socket()).read_remaining()
    assert (received.endswith(b"data: last\n\n\r\n"), received.count(b"HTTP/1.1")) == (True, 1)
    assert stream.close_reason == "failed"
