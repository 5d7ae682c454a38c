"""The shape of requests, and the conversion of responses to results and errors."""

import dataclasses
import json
from functools import partial

import aiohttp
import pytest
from aiohttp import web

from a2a_async import (
    A2AClient,
    A2AConnectionError,
    A2AError,
    DiscoveryError,
    EncodingError,
    HTTPStatusError,
    InvalidAgentResponseError,
    InvalidParamsError,
    ProtocolError,
    ResponseTooLargeError,
    TaskNotCancelableError,
    TaskNotFoundError,
    UnavailableError,
)
from a2a_async.testing import serve
from tests.agents import collect_events, summarize_events
from tests.client.peers import (
    AGENT_URL,
    CARD_URL,
    HANG,
    OPENING_EVENTS,
    build_card,
    build_chunk,
    build_error,
    build_status_update,
    build_task,
    encode_frame,
    get_sent_requests,
    serve_a2a_peer,
    serve_handler,
    wrap_in_envelope,
)


async def test_jsonrpc_request_headers_and_body(mock_http):
    interface = {"url": f"{AGENT_URL}/rpc", "protocolBinding": "jsonrpc", "protocolVersion": "1.0.0", "tenant": "acme"}
    mock_http.get(
        CARD_URL, payload=build_card("", supportedInterfaces=[{**interface, "protocolBinding": "GRPC"}, interface])
    )
    mock_http.post(f"{AGENT_URL}/rpc", payload=wrap_in_envelope(build_task("submitted")))
    async with A2AClient(auth_token="secret\n") as client:
        await client.submit_task(AGENT_URL + "/", {"n": 2**70}, skill="sum", metadata={"a_b": 1}, extensions=["urn:x"])
    [request] = get_sent_requests(mock_http, "POST", f"{AGENT_URL}/rpc")
    key = request["headers"].pop("Idempotency-Key")
    assert request["headers"] == {
        "Accept": "application/json",
        "Content-Type": "application/json",
        "A2A-Version": "1.0",
        "A2A-Extensions": "urn:x",
        "Authorization": "Bearer secret",
    }
    assert json.loads(request["data"])["params"] == {
        "tenant": "acme",
        "message": {
            "messageId": key,
            "role": "ROLE_USER",
            "parts": [{"data": {"n": 2**70}}],
            "metadata": {"skill": "sum"},
        },
        "configuration": {"returnImmediately": True},
        "metadata": {"a_b": 1},
    }


async def test_task_id_stays_one_path_segment(mock_http, client):
    mock_http.get(f"{AGENT_URL}/tasks/..%2Fa%20b%3Fc?code=1", payload={"state": "working"})
    assert (await client.get_task_status(AGENT_URL + "?code=1", "../a b?c", protocol="plain")).id == "../a b?c"
    for task_id in ("", ".", "..", None):
        with pytest.raises(InvalidParamsError):
            await client.get_task_status(AGENT_URL, task_id, protocol="plain")


@pytest.mark.parametrize(
    ("reply", "kind", "pattern"),
    [
        ({"payload": build_error(-32002, "Too late")}, TaskNotCancelableError, "Too late"),
        ({"payload": build_error(-32001), "status": 500}, TaskNotFoundError, "No"),
        ({"payload": build_error(-31999, "\x1b[2J\nodd")}, ProtocolError, r"\\x1b\[2J\\nodd"),
        ({"body": "<html>Sign in</html>"}, InvalidAgentResponseError, "Sign in"),
        ({"payload": {"result": []}}, InvalidAgentResponseError, "object"),
        ({"status": 403, "body": "Go away"}, HTTPStatusError, "403.*Go away"),
        ({"status": 503}, UnavailableError, "503"),
        ({"status": 302, "headers": {"Location": "/other"}}, HTTPStatusError, "into a GET"),
        ({"exception": aiohttp.ServerDisconnectedError()}, A2AConnectionError, "disconnected"),
    ],
)
async def test_failures_are_converted_to_a2a_errors(mock_http, client, reply, kind, pattern):
    mock_http.post(AGENT_URL, **reply)
    with pytest.raises(kind, match=pattern) as caught:
        await client.cancel_task(AGENT_URL, "t", protocol="1.0", endpoint=AGENT_URL)
    assert type(caught.value) is kind


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("Wed, 21 Oct 2015 07:28:00 GMT", 0), ("soon", None)])
async def test_status_error_has_status_body_and_retry_after(mock_http, client, header, seconds):
    mock_http.get(f"{AGENT_URL}/tasks/t", status=429, body="x" * 10**6, headers={"Retry-After": header})
    with pytest.raises(HTTPStatusError) as caught:
        await client.get_task_status(AGENT_URL, "t", protocol="plain")
    assert (caught.value.status, caught.value.body, caught.value.retry_after) == (429, "x" * 500, seconds)


async def test_invalid_input_is_rejected_before_any_request(mock_http, client):
    send = partial(client.submit_task, protocol="plain")
    for content in (object(), float("nan"), "\ud800"):
        with pytest.raises(EncodingError):
            await send(AGENT_URL, content)
    with pytest.raises(EncodingError, match="X-Note"):
        await send(AGENT_URL, "hi", headers={"X-Note": "a\r\nX-Forged: 1"})
    for url in ("agent.invalid:8000", "file:///etc/passwd", "http://[::"):
        with pytest.raises(DiscoveryError, match="not an http"):
            await send(url, "hi")
    with pytest.raises(TypeError, match="skil"):
        await send(AGENT_URL, "hi", skil="echo")
    assert not mock_http.requests


async def test_404_names_the_url_without_its_query(mock_http, client):
    mock_http.post(f"{AGENT_URL}?key=secret", status=404)
    with pytest.raises(HTTPStatusError, match=f"(?i)404.*POST {AGENT_URL}$"):
        await client.cancel_task(AGENT_URL, "t", protocol="1.0", endpoint=f"{AGENT_URL}?key=secret")


async def test_typed_content_is_sent_as_a_data_part(scripted_agent, protocol):
    @dataclasses.dataclass
    class Order:
        item: str
        quantities: list[int]

    async with serve(scripted_agent) as (client, url):
        task = await client.run_task(url, Order("tea", [1, 2]), protocol=protocol)
    assert task.parse_data(Order) == Order("tea", [1, 2])


@pytest.mark.parametrize("content_type", ["application/x-ndjson", "application/json", "text/event-stream"])
@pytest.mark.parametrize("ending", ["\n", "\r\n\r\n", ""])
async def test_json_lines_are_read_under_any_content_type(content_type, ending):
    async def respond_with_lines(request):
        events = [*OPENING_EVENTS, build_chunk("two"), build_status_update("completed")]
        lines = [json.dumps(wrap_in_envelope(event)) for event in events]
        return web.Response(text="\n".join(lines) + ending, content_type=content_type)

    async with serve_a2a_peer(SendStreamingMessage=[respond_with_lines]) as (client, url, requests):
        assert (await client.run_task(url, "go")).text == "one two"
    assert list(requests) == ["SendStreamingMessage"]


async def test_json_line_is_limited_by_max_response_size():
    script = [b'{"result": "', *[b"x" * 1000] * 5, HANG]
    async with serve_a2a_peer(SendStreamingMessage=[script], settings={"max_response_size": 2000}) as (client, url, _):
        with pytest.raises(ResponseTooLargeError):
            await client.run_task(url, "go")


@pytest.mark.parametrize(
    "response",
    [[b'data: {"delta": "sample"}\n\n'], [b": ping\n\ndata: sample\n\n"], [b"<p>sample</p>"], {"delta": "sample"}],
    ids=["unknown JSON", "text event", "no framing", "unary JSON"],
)
async def test_error_quotes_a_response_without_usable_events(response):
    async with serve_a2a_peer(SendStreamingMessage=[response]) as (client, url, _):
        with pytest.raises(A2AError, match="sample"):
            await client.run_task(url, "go")


@pytest.mark.parametrize("get_status", [404, 405])
async def test_rest_subscription_falls_back_to_post_and_remembers_it(client, get_status):
    subscribe_methods = []
    events = [build_task("working"), build_status_update("working", "streamed"), build_status_update("completed")]

    def build_response(request):
        if request.path.endswith(".json"):
            interface = {"url": str(request.url.origin()), "protocolBinding": "HTTP+JSON", "protocolVersion": "1.0"}
            return web.json_response(build_card("", supportedInterfaces=[interface]))
        if not request.path.endswith(":subscribe"):
            return web.json_response(build_task(next(states))["task"])
        subscribe_methods.append(request.method)
        if request.method == "GET":
            return web.Response(status=get_status)
        return web.Response(
            body=b"".join(encode_frame("message", event) for event in events), content_type="text/event-stream"
        )

    async with serve_handler(build_response) as url:
        for _ in range(2):
            states = iter(["working", "completed"])
            assert ("working", "streamed") in summarize_events(await collect_events(client.stream_task(url, "t")))
    assert subscribe_methods == ["GET", "POST", "POST"]
