"""An invalid request gets the protocol's error, which names the cause, and the server keeps serving."""

import asyncio
import json

import aiohttp
import pytest
from yarl import URL

from tests.agents import SECRET, build_limits, build_message, call_rpc
from tests.server.http.clients import post_body


@pytest.fixture
async def url(serve, scripted_agent):
    async with serve(scripted_agent, webhooks=True) as (client, url):
        yield url
        assert (await client.run_task(url, "still here")).text == "still here"


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        (b"", -32700, "not JSON"),
        (b'{"jsonrpc": ', -32700, "not JSON"),
        (b"\xff\xfe", -32700, "not JSON"),
        (b"[]", -32600, "from 1 to max_batch_size"),
        (b'{"id": 1, "method": "GetTask"}', -32600, "jsonrpc"),
        (b'{"jsonrpc": "2.0", "id": 1, "method": 5}', -32600, "method"),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "GetTask"}', -32600, "`id`"),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "Dance"}', -32601, "Dance"),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "\\ud800"}}', None, ""),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "\xff"}}', None, ""),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "tasks/pushNotificationConfig/get", "params": 1e999}', -32602, ""),
        (b'{"params": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", -32600, "max_depth"),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_an_invalid_envelope(url, body, code, cause):
    status, reply = await post_body(url, body)
    assert status == 200 and cause in reply["error"]["message"]
    assert reply["error"]["code"] in ([code] if code else [-32700, -32602])


@pytest.mark.parametrize(
    ("method", "params", "cause"),
    [
        ("SendMessage", {}, "message"),
        ("SendMessage", [], "object"),
        ("SendMessage", {"message": build_message(parts=[])}, "parts"),
        ("SendMessage", {"message": build_message(parts=[{}])}, "parts[0]"),
        ("SendMessage", {"message": build_message(parts=[{"text": "a", "url": "b"}])}, "parts[0]"),
        ("SendMessage", {"message": build_message(parts=[{"text": 5}])}, "parts[0].text"),
        ("SendMessage", {"message": build_message(parts=[{"raw": "!"}])}, "raw"),
        ("SendMessage", {"message": build_message(parts=[{"text": ""}] * 10_001)}, "max_parts"),
        ("SendMessage", {"message": build_message(messageId="")}, "messageId"),
        ("SendMessage", {"message": build_message(role=None)}, "role"),
        ("SendMessage", {"message": build_message(role="boss")}, "role"),
        ("SendMessage", {"message": build_message(contextId="c" * 300)}, "contextId"),
        ("SendMessage", {"message": build_message(metadata={"skill": ["x"]})}, "skill"),
        ("SendMessage", {"message": build_message(), "configuration": {"historyLength": -1}}, "historyLength"),
        ("SendStreamingMessage", {"message": build_message(parts=[])}, "parts"),
        ("message/send", {"message": build_message(parts="hi")}, "parts"),
        ("GetTask", {}, "`id`"),
        ("GetTask", {"id": ["x"]}, "id"),
        ("CancelTask", None, "`id`"),
        ("ListTasks", {"contextId": SECRET, "pageSize": 101}, "pageSize"),
        ("ListTasks", {"contextId": SECRET, "pageToken": "é"}, "pageToken"),
        ("ListTasks", {"contextId": SECRET, "status": "sleepy"}, "status"),
        ("ListTasks", {"contextId": SECRET, "statusTimestampAfter": "noon"}, "statusTimestampAfter"),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_invalid_parameters_are_named(url, method, params, cause):
    reply = await call_rpc(url, method, params)
    assert (reply["id"], reply["error"]["code"]) == (7, -32602)
    assert cause in reply["error"]["message"]
    assert reply["error"]["data"][0]["reason"] == "INVALID_PARAMS"


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/rest/message:send", b"{", "not JSON"),
        ("/rest/message:send", b"[]", "object"),
        ("/rest/message:stream", b'{"message": {"messageId": "1", "role": "user"}}', "parts"),
        ("/tasks", b"{}", "input"),
        ("/tasks", b'{"input": 1, "metadata": 2}', "metadata"),
        ("/tasks", b'{"input": 1, "skill": "juggle"}', "juggle"),
        ("/tasks", b'{"input": 1, "inputType": "parts"}', "array"),
    ],
)
async def test_invalid_bodies_on_rest_and_plain(url, path, body, cause):
    status, reply = await post_body(url + path, body)
    assert status == reply["error"]["code"] == 400
    assert cause in reply["error"]["message"]


@pytest.mark.parametrize(
    "path", ["/tasks/%ED%A0%80%FF%00", "/rest/%FF/tasks/x", f"/rest/tasks?contextId={SECRET}%FF&pageSize=x"]
)
async def test_invalid_utf8_in_a_url_is_a_client_error(url, path):
    async with aiohttp.request("GET", URL(url + path, encoded=True)) as reply:
        assert (await reply.json())["error"]["code"] == reply.status < 500


async def test_invalid_utf8_in_headers_is_no_server_error(url):
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": build_message()}}
    ).encode()
    names = (b"Idempotency-Key", b"A2A-Extensions", b"Last-Event-ID", b"A2A-Version", b"Content-Type", b"Host")
    for name in names:
        for start in (b"POST /", b"GET /.well-known/agent.json"):
            headers = {b"Host": b"x", b"Content-Type": b"application/json", name: b"\xff\xed\xa0\x80" * 9}
            reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
            lines = b"".join(b"%b: %b\r\n" % pair for pair in headers.items())
            writer.write(b"%b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b" % (start, lines, len(body), body))
            status_line = await reader.readline()
            writer.close()
            assert int(status_line.split()[1]) < 500


@pytest.mark.parametrize("path", ["/", "/rest/message:send", "/tasks"])
async def test_a_non_json_content_type_is_rejected(url, path):
    status, reply = await post_body(url + path, b'{"input": "x"}', "text/plain")
    assert status == 415 and "application/json" in reply["error"]["message"]


async def test_an_unknown_version_is_rejected(url):
    assert (await call_rpc(url, "GetTask", {"id": "x"}, A2A_Version="2.0"))["error"]["code"] == -32009
    assert (await call_rpc(url + "?A2A-Version=9", "GetTask", {"id": "x"}))["error"]["code"] == -32009
    assert (await call_rpc(url, "GetTask", {"id": "x"}, A2A_Version="1.0.1"))["error"]["code"] == -32001


async def test_a_callers_message_always_has_the_user_role(url):
    reply = await call_rpc(url, "SendMessage", {"message": build_message(role="ROLE_AGENT")})
    assert reply["result"]["task"]["history"][0]["role"] == "ROLE_USER"


@pytest.mark.usefixtures("stall_free_clock")
async def test_a_body_that_never_arrives_times_out(serve, scripted_agent):
    async with serve(scripted_agent, limits=build_limits(request_timeout=0.05)) as (client, url):
        reader, writer = await asyncio.open_connection("127.0.0.1", URL(url).port)
        writer.write(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\nContent-Length: 9\r\n\r\n{")
        assert b" 408 " in await reader.readline()
        writer.write(b"too late")
        assert (await client.run_task(url, "still here")).text == "still here"
        writer.close()
