"""Our client against a2a-sdk 1.4, @a2a-js/sdk and a2a-sdk 0.3, each on three bindings, and fasta2a.

peers/hosting.py describes the scripted agents.
"""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import aiohttp
import pytest
from aiohttp import web
from joserfc.jwk import ECKey

from a2a_async import (
    A2AClient,
    A2AConnectionError,
    HTTPStatusError,
    Message,
    Part,
    ProtocolError,
    Retry,
    SignatureError,
    StreamTimeoutError,
    Task,
    TaskArtifactUpdateEvent,
    TaskFailedError,
    TaskNotCancelableError,
    TaskNotFoundError,
    TaskPushNotificationConfig,
    TaskState,
    UnsupportedOperationError,
    WebhookReceiver,
)
from a2a_async.testing import FlakyProxy, serve_app

PEERS = {
    "sdk-jsonrpc": ("sdk_server", None),
    "sdk-rest": ("sdk_server", "rest"),
    "sdk-grpc": ("sdk_server", "grpc"),
    "js-jsonrpc": ("js_sdk_server", None),
    "js-rest": ("js_sdk_server", "rest"),
    "js-grpc": ("js_sdk_server", "grpc"),
    "sdk-0.3": ("sdk03_server", None),
    "sdk-rest-0.3": ("sdk03_server", "rest-0.3"),
    "sdk-grpc-0.3": ("sdk03_server", "grpc-0.3"),
    "fasta2a": ("fasta2a_server", None),
}
CURRENT_SDK = ["sdk-jsonrpc", "sdk-rest", "sdk-grpc", "js-jsonrpc", "js-rest", "js-grpc"]
V03_SDK = ["sdk-0.3", "sdk-rest-0.3", "sdk-grpc-0.3"]
ANY_SDK = [*CURRENT_SDK, *V03_SDK]


def for_peers(names):
    return pytest.mark.parametrize("peer", names, indirect=True)


@dataclass
class Peer:
    name: str
    base_url: str
    protocol: str | None

    @property
    def url(self):
        return f"{self.base_url}/agent"

    async def release_task(self, task_id):
        async with aiohttp.request("POST", f"{self.base_url}/release/{task_id}", raise_for_status=True):
            pass


@pytest.fixture(params=PEERS)
def peer(request, start_server):
    script, protocol = PEERS[request.param]
    return Peer(request.param, start_server(script), protocol)


@pytest.fixture
async def client(peer):
    async with A2AClient(protocol=peer.protocol) as client:
        yield client


def build_count_text(count):
    return "".join(f"{index}é " for index in range(count))


async def collect_text(stream):
    """Return the text that a consumer assembles by appending each update and resetting on `replaces`."""
    texts = {}
    async for event in stream:
        if isinstance(event, TaskArtifactUpdateEvent):
            artifact_id = event.artifact.artifact_id
            texts[artifact_id] = ("" if event.replaces else texts.get(artifact_id, "")) + event.text
    return "".join(texts.values())


async def read_next_chunk(stream):
    while not isinstance(event := await anext(stream), TaskArtifactUpdateEvent):
        pass
    return event.text


async def start_blocked_task(client, peer, **options):
    """Return the stream of a task that has written "one " and is blocked until it is released."""
    stream = client.stream_message(peer.url, "hold", **options)
    assert await read_next_chunk(stream) == "one "
    return stream


@for_peers(ANY_SDK)
async def test_card_is_normalized(client, peer):
    card = await client.discover(peer.url)
    assert (card.name, card.description, card.skills[0].id) == ("Peer", "Un agent d'été", "act")
    assert card.supported_interfaces[0].url == peer.url + "/"
    assert card.capabilities.streaming and card.capabilities.extended_agent_card
    assert card.security_schemes["bearer"]["httpAuthSecurityScheme"]["scheme"] == "bearer"
    assert [list(item["schemes"]) for item in card.security_requirements] == [["bearer"]]


async def test_stream_yields_task_then_each_chunk_once_then_final_status(client, peer):
    stream = client.stream_message(peer.url, "count 5")
    events = [event async for event in stream]
    chunks = [event.text for event in events if isinstance(event, TaskArtifactUpdateEvent)]
    assert [type(event) for event in events].count(Task) == 1 and isinstance(events[0], Task)
    assert chunks == ["0é ", "1é ", "2é ", "3é ", "4é "]
    assert events[-1].state is stream.task.state is TaskState.COMPLETED
    assert stream.task.text == (await client.get_task_status(peer.url, stream.task)).text == build_count_text(5)


async def test_a_submitted_task_can_be_streamed(client, peer):
    task = await client.submit_task(peer.url, "hold")
    assert not task.state.inactive
    stream = client.stream_task(peer.url, task)
    assert await read_next_chunk(stream) == "one "
    await peer.release_task(task.id)
    assert await collect_text(stream) == "two "
    assert (stream.task.state, stream.task.text) == (TaskState.COMPLETED, "one two ")


async def test_a_late_subscriber_gets_all_the_output(client, peer):
    first = await start_blocked_task(client, peer)
    second = client.stream_task(peer.url, first.task.id)
    assert await read_next_chunk(second) == "one "
    await peer.release_task(first.task.id)
    assert await asyncio.gather(collect_text(first), collect_text(second)) == ["two ", "two "]


async def test_subscribers_that_join_mid_stream_get_exact_text(client, peer):
    """a2a-sdk 1.4 sends some of them a chunk that was already in their snapshot."""
    first = client.stream_message(peer.url, "count 60")
    late_subscribers = []
    for _ in range(12):
        await read_next_chunk(first)
        late_subscribers.append(asyncio.create_task(collect_text(client.stream_task(peer.url, first.task.id))))
    await first.aclose()
    assert await asyncio.gather(*late_subscribers) == [build_count_text(60)] * 12


async def test_a_finished_task_streams_its_whole_answer(client, peer):
    task = await client.run_task(peer.url, "count 3")
    stream = client.stream_task(peer.url, task.id)
    assert await collect_text(stream) == build_count_text(3)
    assert stream.task.state is TaskState.COMPLETED


async def test_a_resume_token_continues_in_another_client(client, peer):
    first = await start_blocked_task(client, peer)
    await first.aclose()
    await peer.release_task(first.task.id)
    async with A2AClient(protocol=peer.protocol) as other:
        resumed_stream = other.stream_task(peer.url, first.task.id, resume_token=first.resume_token)
        assert await collect_text(resumed_stream) == "two "
    assert resumed_stream.task.text == "one two "


@for_peers(ANY_SDK)
@pytest.mark.parametrize("path", ["/agent", "/polled"])
async def test_answering_a_paused_task_yields_the_new_turn_only(client, peer, path):
    url = peer.base_url + path
    paused = await client.run_task(url, "ask")
    assert (paused.state, paused.status.text, paused.text) == (TaskState.INPUT_REQUIRED, "Which?", "before ")
    stream = client.stream_message(url, "blue", task_id=paused.id)
    assert await collect_text(stream) == "got blue"
    assert (stream.task.id, stream.task.state) == (paused.id, TaskState.COMPLETED)
    assert stream.task.text == "before \n\ngot blue"


@for_peers(["fasta2a"])
async def test_follow_up_that_creates_new_task_is_followed(client, peer):
    paused = await client.run_task(peer.url, "ask")
    assert paused.state is TaskState.INPUT_REQUIRED
    stream = client.stream_message(peer.url, "blue", task_id=paused.id)
    assert await collect_text(stream) == "got blue"
    assert stream.task.id != paused.id
    assert (stream.task.state, stream.task.text) == (TaskState.COMPLETED, "got blue")


async def test_a_paused_task_ends_a_subscription(client, peer):
    stream = client.stream_task(peer.url, await client.run_task(peer.url, "ask"))
    assert await collect_text(stream) == "before "
    assert stream.task.state is TaskState.INPUT_REQUIRED


@for_peers(ANY_SDK)
async def test_cancel_ends_the_stream(client, peer):
    """a2a-sdk 0.3 sends no event on the stream, and continues to send heartbeats."""
    stream = await start_blocked_task(client, peer, idle_timeout=2)
    assert (await client.cancel_task(peer.url, stream.task)).state is TaskState.CANCELED
    assert await collect_text(stream) == ""
    assert stream.task.state is TaskState.CANCELED


@for_peers(["fasta2a"])
async def test_cancel_of_a_paused_task(client, peer):
    paused = await client.run_task(peer.url, "ask")
    assert (await client.cancel_task(peer.url, paused)).id == paused.id
    assert (await client.get_task_status(peer.url, paused)).state is TaskState.CANCELED


@for_peers(ANY_SDK)
async def test_history_length(client, peer):
    paused = await client.run_task(peer.url, "ask")
    await client.run_task(peer.url, "blue", task_id=paused.id)
    assert len((await client.get_task_status(peer.url, paused)).history) > 1
    assert len((await client.get_task_status(peer.url, paused, history_length=1)).history) == 1


@for_peers(CURRENT_SDK)
async def test_listing_follows_pages_and_filters(client, peer):
    paused = await client.run_task(peer.url, "ask")
    context = {"context_id": paused.context_id}
    completed_ids = [(await client.run_task(peer.url, "count 1", **context)).id for _ in range(3)]
    listed = [task.id async for task in client.list_tasks(peer.url, page_size=2, **context)]
    assert listed == [*reversed(completed_ids), paused.id]
    paused_tasks = client.list_tasks(peer.url, state=TaskState.INPUT_REQUIRED, include_artifacts=True, **context)
    assert [task.text async for task in paused_tasks] == ["before "]
    newest = await client.get_task_status(peer.url, completed_ids[-1])
    # @a2a-js/sdk excludes a task whose timestamp equals the filter's.
    updated_after = newest.status.timestamp - timedelta(milliseconds=1)
    recent = client.list_tasks(peer.url, updated_after=updated_after, **context)
    assert [task.id async for task in recent] == completed_ids[-1:]


@for_peers([*V03_SDK, "fasta2a"])
async def test_listing_is_unsupported(client, peer):
    with pytest.raises(UnsupportedOperationError):
        await anext(client.list_tasks(peer.url))


@for_peers(ANY_SDK)
async def test_a_direct_reply(client, peer):
    [message] = [event async for event in client.stream_message(peer.url, "reply")]
    assert isinstance(message, Message) and message.text == "directly"
    for send in (client.submit_task, client.run_task):
        task = await send(peer.url, "reply")
        assert (task.id, task.state, task.text) == ("", TaskState.COMPLETED, "directly")


async def test_files_and_data_round_trip(client, peer):
    parts = [
        Part(raw=bytes(range(256)), filename="all.bin", media_type="application/octet-stream"),
        Part(url="https://files.invalid/a.png", media_type="image/png"),
        Part(data={"snake_case": [1, 2.5, None, "é"], "state": "TASK_STATE_WORKING"}),
        Part(data=[1, "two"]),
        Part("a\u2028b\r\n\ndata: c", metadata={"my_key": True}),
    ]
    task = await client.run_task(peer.url, [Part("echo"), *parts])
    assert task.artifacts[0].parts == parts
    assert (await client.get_task_status(peer.url, task)).artifacts[0].parts == parts


@for_peers(ANY_SDK)
async def test_an_agent_that_cannot_stream_is_polled(client, peer):
    stream = client.stream_message(peer.base_url + "/polled", "hold")
    assert await read_next_chunk(stream) == "one "
    await peer.release_task(stream.task.id)
    assert await collect_text(stream) == "two "
    assert stream.task.state is TaskState.COMPLETED


async def test_a_failed_task_raises(client, peer):
    with pytest.raises(TaskFailedError) as failure:
        await client.run_task(peer.url, "fail")
    assert failure.value.task.status.text == ("" if peer.name == "fasta2a" else "no luck")


@for_peers(["sdk-0.3"])
async def test_a_crash_that_leaves_the_task_working_ends_at_the_timeout(client, peer):
    with pytest.raises((StreamTimeoutError, A2AConnectionError)):  # the latter if no event got out
        await client.run_task(peer.url, "crash", timeout=1)


@for_peers([*CURRENT_SDK, "fasta2a"])
async def test_crashed_agent_raises(client, peer):
    with pytest.raises((TaskFailedError, ProtocolError)):
        await client.run_task(peer.url, "crash")


async def test_a_missing_task(client, peer):
    with pytest.raises(TaskNotFoundError):
        await client.get_task_status(peer.url, "no such é")
    with pytest.raises(TaskNotFoundError):
        await anext(client.stream_task(peer.url, "missing"))


@for_peers(ANY_SDK)
async def test_errors_are_typed(client, peer):
    task = await client.run_task(peer.url, "count 1")
    with pytest.raises(TaskNotCancelableError):
        await client.cancel_task(peer.url, task)
    with pytest.raises(TaskNotFoundError):
        await client.cancel_task(peer.url, "missing")
    # On HTTP+JSON, a2a-sdk 0.3 reports the error of a streaming call only by closing the connection.
    for send in [client.submit_task] if peer.name == "sdk-rest-0.3" else [client.submit_task, client.run_task]:
        with pytest.raises(ProtocolError, match=r"(?i)terminal|completed"):
            await send(peer.url, "more", task_id=task.id)


async def test_auth(client, peer):
    url = peer.base_url + "/private"
    tokens = ["secret", "expired"]

    async def get_token(agent):
        return tokens.pop()

    with pytest.raises(HTTPStatusError) as error:
        await client.run_task(url, "count 1")
    assert error.value.status == 401
    async with A2AClient(auth_token=get_token, protocol=peer.protocol) as authenticated_client:
        assert (await authenticated_client.run_task(url, "count 1")).text == build_count_text(1)
    assert not tokens


@for_peers(ANY_SDK)
async def test_the_extended_card(client, peer):
    card = await client.get_extended_card(peer.url)
    assert (card.name, card.supported_interfaces[0].url) == ("Extended peer", peer.url + "/")


@for_peers(CURRENT_SDK)
async def test_card_signature_is_verified(peer, peer_key):
    async with A2AClient(card_keys={"keys": [peer_key.as_dict(private=False)]}, protocol=peer.protocol) as client:
        assert (await client.discover(peer.url)).name == "Peer"
        assert (await client.get_extended_card(peer.url)).name == "Extended peer"
    untrusted_key = ECKey.generate_key("P-256", {"kid": "peer"})
    async with A2AClient(card_keys={"keys": [untrusted_key.as_dict(private=False)]}) as client:
        with pytest.raises(SignatureError):
            await client.run_task(peer.url, "count 1")


@for_peers(ANY_SDK)
async def test_peer_webhooks_reach_webhook_receiver(client, peer):
    events = asyncio.Queue()
    app = web.Application()
    WebhookReceiver(events.put, token="hook-token").mount(app)
    async with serve_app(app) as url, asyncio.timeout(20):
        webhook = TaskPushNotificationConfig(url=url + "/webhook", token="hook-token")
        task = await client.submit_task(peer.url, "count 2", webhook=webhook)
        received = [await events.get()]
        while getattr(received[-1], "state", None) is not TaskState.COMPLETED:
            received.append(await events.get())
    if peer.name in V03_SDK:  # It posts the whole task each time.
        assert (received[-1].id, received[-1].text) == (task.id, build_count_text(2))
    else:
        assert "".join(item.text for item in received if isinstance(item, TaskArtifactUpdateEvent)) == build_count_text(
            2
        )


@for_peers([*CURRENT_SDK, "sdk-0.3"])  # On its other bindings a2a-sdk 0.3 cannot list or delete.
async def test_webhook_crud(client, peer, webhook_endpoint):
    task = await client.run_task(peer.url, "ask")
    webhook = await client.add_webhook(peer.url, task, TaskPushNotificationConfig(url=webhook_endpoint[0], token="t"))
    assert (webhook.task_id, webhook.url, webhook.token) == (task.id, webhook_endpoint[0], "t")
    assert await client.get_webhook(peer.url, task, webhook.id) == webhook
    assert await client.list_webhooks(peer.url, task) == [webhook]
    await client.delete_webhook(peer.url, task, webhook.id)
    assert await client.list_webhooks(peer.url, task) == []


@for_peers(V03_SDK)
async def test_webhook_is_created_and_fetched(client, peer, webhook_endpoint):
    task = await client.run_task(peer.url, "ask")
    webhook = await client.add_webhook(peer.url, task, TaskPushNotificationConfig(url=webhook_endpoint[0], id="mine"))
    assert (webhook.task_id, webhook.id, webhook.url) == (task.id, "mine", webhook_endpoint[0])
    assert await client.get_webhook(peer.url, task, "mine") == webhook


@for_peers([name for name in PEERS if "grpc" not in name])  # FlakyProxy forwards only HTTP/1.1.
@pytest.mark.parametrize("seed", range(2))
async def test_disconnects_at_random_offsets_lose_nothing(client, peer, seed):
    """A peer's snapshot grows with the task, so `cut_after` must allow the largest one through."""
    count = 120
    endpoint = peer.url + ("/rest" if peer.protocol else "/")
    fast_retry = Retry(first_delay=0.005, max_delay=0.02)

    async def stream_through_proxy(proxy):
        options = {"endpoint": proxy.url + ("" if peer.protocol else "/"), "reconnect": fast_retry}
        stream = client.stream_message(peer.url, f"count {count}", **options)
        try:
            text = await collect_text(stream)
        except A2AConnectionError as error:  # a disconnect before the first event, when a resend is unsafe
            assert "outcome is unknown" in str(error) and not stream.task.id
            return None
        assert text == stream.task.text == build_count_text(count)
        assert stream.task.state is TaskState.COMPLETED
        return stream.task.id

    faults = ("cut", "cut", "close", "502", "503")
    async with FlakyProxy(endpoint, cut_after=(1, 12_000), faults=faults, seed=seed) as proxy:
        finished = [
            task_id for task_id in await asyncio.gather(*(stream_through_proxy(proxy) for _ in range(4))) if task_id
        ]
    assert finished and proxy.cuts >= 4
