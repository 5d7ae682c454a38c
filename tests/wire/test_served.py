"""The bytes that a running server sends on the A2A bindings, as strict clients need them."""

import asyncio
import json
import re

import aiohttp
import pytest
from a2a import types
from a2a.compat.v0_3 import types as v03_types
from google.protobuf.json_format import ParseDict

from a2a_async import Agent, ApiKeyAuth, BearerAuth, InputRequired, Limits, Message, Part, Role
from a2a_async.model import SendMessageRequest, SubscribeToTaskRequest
from a2a_async.testing import serve
from a2a_async.wire import CODECS
from a2a_async.wire import operations as ops
from tests.agents import ScriptedAgent
from tests.wire.test_strict_readers import assert_valid_v03

TEXT = "a\u2028b\u2029c\x85d\r\n\ndata: e"
AUTH = [BearerAuth({"secret": "ann"}), ApiKeyAuth({"key": "ann"})]

agent = Agent("Writer", "Writes")


@agent.skill
async def write(task):
    if task.saved:
        return {"done": True}
    task.saved["accept"] = True
    await task.progress("reading", 0)
    await task.emit("PLAN", {"step": 1})
    await task.write(TEXT)
    await task.write("!")
    return InputRequired("More?")


class RawClient:
    def __init__(self, session, url, protocol):
        self.session = session
        self.protocol = protocol
        self.codec = CODECS[protocol]
        self.url = url + ("/rest" if protocol == "rest" else "/")

    def call_operation(self, operation, request, **headers):
        method, path, body = self.codec.write_request(operation, request)
        return self.session.request(method, self.url + path, data=body, headers=headers)

    def send_message(self, **fields):
        message = Message([Part("go")], role=Role.USER, message_id="m", **fields)
        return self.call_operation(ops.SEND_STREAMING, SendMessageRequest(message=message))

    async def run_turn(self, **fields):
        """Return the whole body of a send stream, which must close by itself."""
        async with self.send_message(**fields) as response, asyncio.timeout(10):
            return await response.text()

    def decode_events(self, body):
        return [self.codec.read_event(b"", line.encode()) for line in get_data_lines(body)]

    def parse_payloads(self, body):
        return [(value := json.loads(line)).get("result", value) for line in get_data_lines(body)]


def get_data_lines(body):
    return re.findall(r"^data: (.*)$", body, re.MULTILINE)


def iterate_members(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield key, item
        if isinstance(item, dict | list):
            yield from iterate_members(item)


@pytest.fixture(params=["1.0", "rest", "0.3"])
async def client(request):
    limits = Limits(heartbeat=0.01, shutdown_grace=0)
    headers = {"Content-Type": "application/json", "Authorization": "Bearer secret"}
    async with serve(agent, limits=limits, auth=AUTH) as served, aiohttp.ClientSession(headers=headers) as session:
        yield RawClient(session, served.url, request.param)


async def test_nothing_is_outside_the_schema(client):
    body = await client.run_turn()
    body += await client.run_turn(task_id=client.decode_events(body)[0].id)
    for line, payload in zip(get_data_lines(body), client.parse_payloads(body), strict=True):
        if client.protocol == "0.3":
            assert_valid_v03(v03_types.SendStreamingMessageSuccessResponse, json.loads(line))
        else:
            assert ParseDict(payload, types.StreamResponse()).WhichOneof("payload")
        for key, item in iterate_members(payload):
            assert item is not None and "_" not in str(key)
            assert key != "timestamp" or item.endswith("Z")


async def test_each_event_is_one_unnamed_data_line_under_unicode_line_splitting(client):
    body = await client.run_turn()
    assert body.splitlines() == body.split("\n")[:-1]
    assert re.fullmatch(r"((:.*\n)*id: \S+\ndata: \{.*\}\n\n)+(:.*\n)*", body)


async def test_progress_and_application_events_are_status_updates_and_not_history(client):
    events = client.decode_events(await client.run_turn())
    assert [(item.text, item.progress, item.app_event) for item in events[2:4]] == [
        ("reading", 0, None),
        ("", None, ("PLAN", {"step": 1})),
    ]
    task = client.decode_events(await client.run_turn(task_id=events[0].id))[0]
    assert [message.text for message in task.history] == ["go", "More?", "go"]


async def test_the_first_chunk_does_not_append_and_the_last_is_the_whole_artifact(client):
    chunks = [item for item in client.decode_events(await client.run_turn()) if hasattr(item, "artifact")]
    assert [(item.append, item.last_chunk) for item in chunks] == [(False, False), (True, False), (False, True)]
    assert [item.text for item in chunks] == [TEXT, "!", TEXT + "!"]


@pytest.mark.parametrize("client", ["0.3"], indirect=True)
async def test_a_0_3_stream_has_one_task_and_ends_with_final(client):
    first = client.parse_payloads(await client.run_turn())
    for payloads in (first, client.parse_payloads(await client.run_turn(task_id=first[0]["id"]))):
        assert [item["kind"] == "task" for item in payloads] == [True] + [False] * (len(payloads) - 1)
        assert [item.get("final", False) for item in payloads] == [False] * (len(payloads) - 1) + [True]


@pytest.mark.parametrize("client", ["1.0", "rest"], indirect=True)
async def test_a_subscription_outlasts_a_pause_with_heartbeats_that_end_no_event(client):
    task_id = client.decode_events(await client.run_turn())[0].id
    async with client.call_operation(ops.SUBSCRIBE, SubscribeToTaskRequest(id=task_id)) as response:
        await response.content.readuntil(b"\n\n")
        assert [(await response.content.readline())[:1] for _ in range(3)] == [b":"] * 3
        await client.run_turn(task_id=task_id)
        assert client.decode_events(await response.text())[-1].state.terminal


async def test_an_error_before_a_stream_is_one_sse_frame_unless_the_http_status_reports_it(client):
    async with client.send_message(task_id="missing") as response:
        body = await response.text()
    [payload] = [body] if client.protocol == "rest" else get_data_lines(body)
    error = json.loads(payload)["error"]
    assert (response.status, error["code"]) == ((404, 404) if client.protocol == "rest" else (200, -32001))
    assert (error.get("details") or error["data"])[0]["reason"] == "TASK_NOT_FOUND"


async def test_unsupported_streaming_call_is_json_with_a_failure_status(client):
    task_id = client.decode_events(await client.run_turn())[0].id
    await client.run_turn(task_id=task_id)
    async with client.call_operation(ops.SUBSCRIBE, SubscribeToTaskRequest(id=task_id)) as response:
        error = (await response.json())["error"]
    assert response.status == 400
    assert (error.get("details") or error["data"])[0]["reason"] == "UNSUPPORTED_OPERATION"


@pytest.mark.parametrize("protocol", ["1.0", "rest"])
async def test_an_error_in_a_stream_is_named(protocol):
    async with aiohttp.ClientSession(headers={"Content-Type": "application/json"}) as session:
        async with serve(agent) as served:
            client = RawClient(session, served.url, protocol)
            task_id = client.decode_events(await client.run_turn())[0].id
            response = await client.call_operation(ops.SUBSCRIBE, SubscribeToTaskRequest(id=task_id))
            reading = asyncio.create_task(response.text())
        name, data = (await reading).splitlines()[-3:-1]
    assert name == "event: error"
    assert json.loads(data.removeprefix("data: "))["error"]["message"] == "The server is stopping"


@pytest.mark.parametrize(
    ("accept", "expected"), [("*/*", "application/json"), ("application/a2a+json", "application/a2a+json")]
)
@pytest.mark.parametrize("client", ["rest"], indirect=True)
async def test_a2a_media_type_is_used_only_when_requested(client, accept, expected):
    async with client.call_operation(ops.LIST, ops.ListTasksRequest(), Accept=accept) as response:
        assert (response.status, response.content_type) == (200, expected)


async def fetch_card(**settings):
    async with (
        serve(agent, auth=AUTH, **settings) as served,
        aiohttp.request("GET", served.url + "/.well-known/agent-card.json") as response,
    ):
        return await response.json()


async def test_a_card_with_only_1_0_is_pure():
    parsed = ParseDict(await fetch_card(protocols=["1.0", "rest"]), types.AgentCard())
    assert parsed.security_schemes["apiKey"].api_key_security_scheme.name == "X-API-Key"


async def test_default_card_is_valid_for_v03_clients():
    parsed = v03_types.AgentCard.model_validate(await fetch_card())
    assert (parsed.protocol_version, parsed.preferred_transport) == ("0.3.0", "JSONRPC")
    assert parsed.security_schemes["apiKey"].root.in_.value == "header"
    assert parsed.security == [{"bearer": []}, {"apiKey": []}]


async def test_plain_output_is_the_concatenation_that_a_released_client_expects():
    async with serve(ScriptedAgent()) as (client, url):
        task = await client.run_task(url, "a", skill="ask")
        await client.run_task(url, "stop", task_id=task.id)
        async with aiohttp.request("GET", f"{url}/tasks/{task.id}") as response:
            assert (await response.json())["output"] == "[a][stop]"
        assert (await client.get_task_status(url, task, protocol="plain")).text == "[a]\n\n[stop]"
