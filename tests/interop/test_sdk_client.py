"""The client of a2a-sdk 1.4 against our server, on three bindings, in 1.0 and through its 0.3 layer."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from uuid import uuid4

import grpc
import httpx
import jwt
import msgspec
import pytest
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.types import TaskState
from a2a.utils import errors
from a2a.utils.signing import InvalidSignaturesError, create_signature_verifier
from aiohttp import web
from google.protobuf.json_format import MessageToDict, ParseDict
from joserfc import jwk

from a2a_async import A2AServer, ApiKeyAuth, BearerAuth, Limits
from a2a_async.testing import serve, serve_app
from tests.support import find_free_port

BINDINGS = {"1.0": "JSONRPC", "rest": "HTTP+JSON", "grpc": "GRPC"}
BINDINGS |= {"0.3": "JSONRPC", "rest-0.3": "HTTP+JSON", "grpc-0.3": "GRPC"}

on_version_1 = pytest.mark.parametrize("protocol", ["1.0", "rest", "grpc"])
with_and_without_streaming = pytest.mark.parametrize("streaming", [True, False])


def extend_card(card, caller):
    return msgspec.structs.replace(card, name=f"Ours, for {caller}")


@pytest.fixture(params=BINDINGS)
def protocol(request):
    return request.param


@pytest.fixture
async def connect_client(agent, protocol):
    settings = {"webhooks": True, "webhook_networks": ["127.0.0.1/32"], "extended_card": extend_card}
    if protocol.endswith("0.3"):
        settings["protocols"] = [protocol]
    if BINDINGS[protocol] == "GRPC":
        settings["grpc_address"] = "127.0.0.1:0"
    auth = BearerAuth({"secret": "ann", "other": "bob"})
    limits = Limits(heartbeat=0.02, shutdown_grace=0)
    async with serve(agent, auth=auth, limits=limits, **settings) as served, AsyncExitStack() as stack:

        async def connect_client(token="secret", **config):
            http = await stack.enter_async_context(create_http_client(Authorization=f"Bearer {token}"))
            config["grpc_channel_factory"] = partial(create_channel, stack, token)
            config = ClientConfig(httpx_client=http, supported_protocol_bindings=[BINDINGS[protocol]], **config)
            return await create_client(served.url, config)

        yield connect_client


def create_channel(stack, token, address):
    metadata = (("authorization", f"Bearer {token}"),)
    call_credentials = grpc.metadata_call_credentials(lambda _, callback: callback(metadata, None))
    credentials = grpc.composite_channel_credentials(grpc.local_channel_credentials(), call_credentials)
    channel = grpc.aio.secure_channel(address, credentials)
    stack.push_async_callback(channel.close)
    return channel


def create_http_client(**headers):
    return httpx.AsyncClient(headers=headers, transport=httpx.AsyncHTTPTransport(verify=SSL_CONTEXT))


SSL_CONTEXT = httpx.create_ssl_context()  # Creating one per client would dominate the run time.


def build_request(text, *parts, **fields):
    parts = [types.Part(text=text), *parts]
    message = types.Message(role=types.Role.ROLE_USER, message_id=uuid4().hex, parts=parts, **fields)
    return types.SendMessageRequest(message=message)


async def send_message(client, *arguments, **fields):
    return [event async for event in client.send_message(build_request(*arguments, **fields))]


def get_text(events):
    """Apply `events` as the specification defines: an update without `append` replaces its artifact."""
    texts = {}
    for event in events:
        for artifact in (*event.task.artifacts, event.artifact_update.artifact):
            prefix = texts[artifact.artifact_id] if event.artifact_update.append else ""
            texts[artifact.artifact_id] = prefix + "".join(part.text for part in artifact.parts)
    return "".join(texts.values())


def get_status(events):
    return events[-1].task.status if events[-1].HasField("task") else events[-1].status_update.status


async def submit_task(connect_client, text):
    [reply] = await send_message(await connect_client(streaming=False, polling=True), text)
    return reply.task


@with_and_without_streaming
async def test_sdk_gets_the_answer(connect_client, streaming):
    client = await connect_client(streaming=streaming)
    text = "a\u2028b\x85c\r\n\ndata: é"
    events = await send_message(client, text)
    assert (get_text(events), get_status(events).state) == (text, TaskState.TASK_STATE_COMPLETED)
    task = await client.get_task(types.GetTaskRequest(id=events[0].task.id))
    assert task.artifacts[0].parts[0].text == task.history[0].parts[0].text == text


async def test_progress_and_application_events_arrive_as_status_updates(connect_client):
    metadata = [
        MessageToDict(event.status_update.metadata) for event in await send_message(await connect_client(), "hi")
    ]
    assert {"progress": 0} in metadata
    assert {"appEvent": {"name": "PLAN", "data": {"step": 1}}} in metadata


async def test_sdk_reads_through_heartbeats(connect_client, release_events):
    events = []
    async for event in (await connect_client()).send_message(build_request("hold")):
        events.append(event)
        if get_text(events) == "one ":
            asyncio.get_running_loop().call_later(0.1, release_events[events[0].task.id].set)
    assert get_text(events) == "one two "


@with_and_without_streaming
async def test_sdk_answers_a_paused_task(connect_client, streaming):
    client = await connect_client(streaming=streaming)
    first = await send_message(client, "ask")
    assert get_status(first).state == TaskState.TASK_STATE_INPUT_REQUIRED
    assert get_status(first).message.parts[0].text == "Which?"
    second = await send_message(client, "blue", task_id=first[0].task.id)
    assert (get_text(second), get_status(second).state) == ("before got blue", TaskState.TASK_STATE_COMPLETED)


async def test_sdk_subscribes_late(connect_client, release_events):
    task = await submit_task(connect_client, "hold")
    events = []
    async for event in (await connect_client()).subscribe(types.SubscribeToTaskRequest(id=task.id)):
        events.append(event)
        release_events[task.id].set()
    assert events[0].task.id == task.id
    assert (get_text(events), get_status(events).state) == ("one two ", TaskState.TASK_STATE_COMPLETED)


async def test_sdk_cancels(connect_client):
    client = await connect_client()
    stream = client.send_message(build_request("hold"))
    cancel = types.CancelTaskRequest(id=(await anext(stream)).task.id)
    assert (await client.cancel_task(cancel)).status.state == TaskState.TASK_STATE_CANCELED
    assert get_status([event async for event in stream]).state == TaskState.TASK_STATE_CANCELED
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(cancel)


@with_and_without_streaming
async def test_sdk_gets_a_direct_reply(connect_client, streaming):
    [event] = await send_message(await connect_client(streaming=streaming), "reply")
    assert (event.message.role, event.message.parts[0].text) == (types.Role.ROLE_AGENT, "directly")


async def test_sdk_sends_and_gets_files_and_data(connect_client):
    parts = [
        types.Part(raw=bytes(range(256)), filename="all.bin", media_type="application/octet-stream"),
        types.Part(url="https://files.invalid/a.png"),
        ParseDict({"data": {"snake_case": [1, None]}}, types.Part()),
        ParseDict({"data": [1, "two"]}, types.Part()),
    ]
    events = await send_message(await connect_client(), "echo", *parts)
    assert list(events[-2].artifact_update.artifact.parts) == parts


@on_version_1
async def test_sdk_lists_its_own_tasks_by_page(connect_client):
    client = await connect_client(streaming=False)
    ids = [(await send_message(client, text))[0].task.id for text in ("ask", "a", "b")]
    await send_message(await connect_client("other"), "not ann's")
    first = await client.list_tasks(types.ListTasksRequest(page_size=2))
    last = await client.list_tasks(types.ListTasksRequest(page_size=2, page_token=first.next_page_token))
    assert [task.id for task in (*first.tasks, *last.tasks)] == ids[::-1]
    assert (first.total_size, last.next_page_token) == (3, "")
    paused = types.ListTasksRequest(status=TaskState.TASK_STATE_INPUT_REQUIRED, include_artifacts=True)
    assert [task.artifacts[0].parts[0].text for task in (await client.list_tasks(paused)).tasks] == ["before "]
    recent_request = types.ListTasksRequest(status_timestamp_after=first.tasks[1].status.timestamp)
    assert [task.id for task in (await client.list_tasks(recent_request)).tasks] == [ids[2], ids[1]]


@on_version_1
async def test_tenants_are_isolated(connect_client):
    client = await connect_client(streaming=False)
    message = build_request("hi")
    message.tenant = "acme"
    [reply] = [event async for event in client.send_message(message)]
    assert await client.get_task(types.GetTaskRequest(id=reply.task.id, tenant="acme")) == reply.task
    with pytest.raises(errors.TaskNotFoundError):
        await client.get_task(types.GetTaskRequest(id=reply.task.id))


async def test_sdk_manages_webhooks(connect_client, webhook_endpoint):
    client = await connect_client()
    task = await submit_task(connect_client, "ask")
    webhook = await client.create_task_push_notification_config(
        types.TaskPushNotificationConfig(task_id=task.id, id="mine", url=webhook_endpoint[0], token="t")
    )
    assert (webhook.task_id, webhook.id, webhook.url, webhook.token) == (task.id, "mine", webhook_endpoint[0], "t")
    webhook.token = ""  # Only the response to its creation contains a webhook's secrets.
    ids = {"task_id": task.id, "id": "mine"}
    list_request = types.ListTaskPushNotificationConfigsRequest(task_id=task.id)
    fetched = await client.get_task_push_notification_config(types.GetTaskPushNotificationConfigRequest(**ids))
    assert [fetched] == list((await client.list_task_push_notification_configs(list_request)).configs) == [webhook]
    await client.delete_task_push_notification_config(types.DeleteTaskPushNotificationConfigRequest(**ids))
    assert not (await client.list_task_push_notification_configs(list_request)).configs


@on_version_1
async def test_webhook_payloads_parse_as_stream_responses(connect_client, webhook_endpoint):
    authentication = types.AuthenticationInfo(scheme="Bearer", credentials="c")
    webhook = types.TaskPushNotificationConfig(url=webhook_endpoint[0], token="t", authentication=authentication)
    streamed = await send_message(await connect_client(push_notification_config=webhook), "hi")
    posts = [await webhook_endpoint[1].get() for _ in streamed]
    posted = [ParseDict(body, types.StreamResponse()) for _, body in posts]
    assert (get_text(posted), get_status(posted)) == (get_text(streamed), get_status(streamed))
    assert {(item["Authorization"], item["X-A2A-Notification-Token"]) for item, _ in posts} == {("Bearer c", "t")}


async def test_sdk_gets_the_extended_card(connect_client):
    card = await (await connect_client()).get_extended_agent_card(types.GetExtendedAgentCardRequest())
    assert card.name == "Ours, for ann"
    assert card.security_schemes["bearer"].http_auth_security_scheme.scheme == "bearer"


async def test_sdk_decodes_errors(connect_client, protocol):
    # Over HTTP, the 0.3 layer raises an untyped error for a streaming call.
    is_stream_error_typed = protocol not in ("0.3", "rest-0.3")
    client = await connect_client(streaming=is_stream_error_typed)
    task_id = (await send_message(client, "hi"))[0].task.id
    with pytest.raises(errors.TaskNotFoundError):
        await (await connect_client("other")).get_task(types.GetTaskRequest(id=task_id))
    with pytest.raises(errors.TaskNotFoundError):
        await send_message(client, "hi", task_id="missing")
    with pytest.raises(errors.UnsupportedOperationError):
        await send_message(client, "hi", task_id=task_id)
    with pytest.raises(errors.UnsupportedOperationError if is_stream_error_typed else errors.A2AError):
        await anext((await connect_client()).subscribe(types.SubscribeToTaskRequest(id=task_id)))
    with pytest.raises(errors.InvalidParamsError, match="Unknown skill"):
        await send_message(client, "hi", metadata={"skill": "none"})
    with pytest.raises(errors.A2AError, match=r"401|valid credentials"):
        await send_message(await connect_client("wrong"), "hi")


@on_version_1
async def test_sdk_sends_to_non_streaming_agent(connect_client, agent):
    agent.streaming = False
    [reply] = await send_message(await connect_client(), "hi")
    assert get_text([reply]) == "hi"


@pytest.mark.parametrize(("key_type", "size"), [("EC", "P-256"), ("RSA", 2048), ("OKP", "Ed25519")])
async def test_sdk_verifies_our_signature(agent, key_type, size):
    key = jwk.generate_key(key_type, size)
    port = find_free_port()
    public_key = jwt.PyJWK(key.as_dict(private=False))
    verify = create_signature_verifier(lambda *_: public_key, [public_key.algorithm_name])
    server = A2AServer(
        agent,
        auth=[BearerAuth({"secret": "ann"}), ApiKeyAuth({"key": "ann"})],
        extended_card=extend_card,
        signing_key=key.as_dict(private=True),
        public_url=f"http://127.0.0.1:{port}",
    )
    async with (
        serve_app(server.mount(web.Application()), port=port) as url,
        create_http_client(**{"X-API-Key": "key"}) as http,
    ):
        card = await A2ACardResolver(http, url).get_agent_card(signature_verifier=verify)
        client = await create_client(card, ClientConfig(httpx_client=http))
        await client.get_extended_agent_card(types.GetExtendedAgentCardRequest(), signature_verifier=verify)
    card.supported_interfaces[0].url = "https://elsewhere.invalid/"
    with pytest.raises(InvalidSignaturesError):
        verify(card)
