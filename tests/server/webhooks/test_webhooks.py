"""Webhooks, against receivers on loopback. The address rule is tested as a pure function."""

import asyncio
from contextlib import asynccontextmanager
from ipaddress import ip_network

import aiohttp
import pytest
from aiohttp import web

from a2a_async import (
    AuthenticationInfo,
    InvalidParamsError,
    Task,
    TaskNotFoundError,
    TaskPushNotificationConfig,
    WebhookReceiver,
)
from a2a_async.server.webhooks import dispatcher
from a2a_async.server.webhooks.ssrf import is_allowed_address
from a2a_async.stores import MemoryStore
from a2a_async.testing import serve, serve_app
from tests.agents import build_count_text, build_limits, collect_events, render_text, summarize_events, wait_until

LOOPBACK_WEBHOOKS = {"webhooks": True, "webhook_networks": ["127.0.0.1/32"]}


@asynccontextmanager
async def serve_recorder(answer=None):
    """A receiver that notes each post, and replies with what `answer` returns."""
    posts = []

    async def record_post(request):
        posts.append((request.headers, await request.json()))
        return (answer and await answer(len(posts))) or web.Response()

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", record_post)
    async with serve_app(app) as url:
        yield url, posts


@asynccontextmanager
async def serve_receiver(on_event):
    WebhookReceiver(on_event, token="sesame").mount(app := web.Application())
    async with serve_app(app) as url:
        yield TaskPushNotificationConfig(url=url + "/webhook", token="sesame")


def list_states(posts):
    return [body["statusUpdate"]["status"]["state"][11:] for _, body in posts if "statusUpdate" in body]


def list_positions(posts):
    return [int(headers["A2A-Event-ID"].split(".")[1]) for headers, _ in posts]


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "127.9.9.9",
        "0.0.0.0",
        "10.0.0.1",
        "172.16.0.1",
        "192.168.1.1",
        "169.254.169.254",
        "100.64.0.1",
        "192.0.0.192",
        "224.0.0.1",
        "255.255.255.255",
        "168.63.129.16",
        "::",
        "::1",
        "fe80::1%eth0",
        "fd00:ec2::254",
        "fec0::1",
        "ff02::1",
        "::ffff:127.0.0.1",
        "::10.0.0.1",
        "64:ff9b::10.0.0.1",
        "2002:a00:1::",
        "2001::1",
    ],
)
def test_addresses_that_are_not_public(address):
    assert not is_allowed_address(address)


def test_addresses_that_are_allowed():
    assert all(
        map(is_allowed_address, ["93.184.216.34", "2606:4700::1111", "::ffff:93.184.216.34", "64:ff9b::93.184.216.34"])
    )
    assert is_allowed_address("10.1.2.3", [ip_network("10.1.0.0/16")])
    assert not is_allowed_address("10.2.2.3", [ip_network("10.1.0.0/16")])


async def test_by_default_nothing_reaches_loopback(scripted_agent, monkeypatch, caplog):
    monkeypatch.setattr(dispatcher, "_RETRY_DELAYS", ())
    async with serve_recorder() as (webhook_url, posts), serve(scripted_agent, webhooks=True) as (client, url):
        with pytest.raises(InvalidParamsError, match="public address"):
            await client.submit_task(url, "hi", webhook=webhook_url)
        await client.run_task(url, "hi", webhook=webhook_url.replace("127.0.0.1", "localhost"))
        await wait_until(lambda: "not a public address" in caplog.text)
    assert not posts


@pytest.mark.parametrize("protocol", ["1.0", "rest"])
async def test_a_receiver_gets_every_event_of_every_turn(scripted_agent, protocol):
    events = asyncio.Queue()
    async with serve_receiver(events.put) as webhook_url, serve(scripted_agent, **LOOPBACK_WEBHOOKS) as (client, url):
        streamed = await collect_events(
            stream := client.stream_message(url, "a", skill="ask", webhook=webhook_url, protocol=protocol)
        )
        assert [await events.get() for _ in streamed] == streamed
        await client.run_task(url, "b", task_id=stream.task.id, webhook=webhook_url)
        await client.cancel_task(url, stream.task)
        assert summarize_events([await events.get() for _ in range(5)]) == [
            ("working", ""), ("text", "[b]"), ("text", ""), ("input-required", "After 2?"), ("canceled", ""),
        ]  # fmt: skip
        assert len(await client.list_webhooks(url, stream.task)) == 1


async def test_a_caller_of_0_3_gets_whole_tasks(scripted_agent):
    events = asyncio.Queue()
    async with serve_receiver(events.put) as webhook_url, serve(scripted_agent, **LOOPBACK_WEBHOOKS) as (client, url):
        await client.submit_task(url, "30", skill="count", webhook=webhook_url, protocol="0.3")
        working = await events.get()
        completed = await events.get()
    assert (type(working), working.text, completed.text) == (Task, "", build_count_text(30))


async def test_a_webhook_added_too_late_still_receives_the_end(scripted_agent):
    async with serve_recorder() as (webhook_url, posts), serve(scripted_agent, **LOOPBACK_WEBHOOKS) as (client, url):
        auth = AuthenticationInfo("Basic", "dXNlcg==")
        await client.add_webhook(
            url, await client.run_task(url, "hi"), TaskPushNotificationConfig(url=webhook_url, authentication=auth)
        )
        await wait_until(lambda: "COMPLETED" in list_states(posts))
    assert (posts[0][0]["Authorization"], posts[0][0]["Content-Type"]) == ("Basic dXNlcg==", "application/a2a+json")


async def test_a_stalled_receiver_does_not_delay_the_task(scripted_agent):
    can_respond = asyncio.Event()

    async def build_response(_):
        await can_respond.wait()

    async with (
        serve_recorder(build_response) as (webhook_url, posts),
        serve(scripted_agent, **LOOPBACK_WEBHOOKS) as (client, url),
    ):
        assert render_text(
            await collect_events(client.stream_message(url, "50", skill="count", webhook=webhook_url))
        ) == build_count_text(50)
        can_respond.set()
        await wait_until(lambda: "COMPLETED" in list_states(posts))
    assert list_positions(posts) == list(range(1, 65))


async def test_failures_are_retried_in_order_and_redirects_are_not_followed(scripted_agent, monkeypatch):
    monkeypatch.setattr(dispatcher, "_RETRY_DELAYS", (0,))

    async def build_response(count):
        return {2: web.Response(status=500), 3: web.Response(status=307, headers={"Location": redirect_url})}.get(count)

    async with (
        serve_recorder() as (redirect_url, redirected_posts),
        serve_recorder(build_response) as (webhook_url, posts),
        serve(scripted_agent, limits=build_limits(lease=0.1), **LOOPBACK_WEBHOOKS) as (client, url),
    ):
        await client.run_task(url, "hi", webhook=webhook_url)
        await wait_until(lambda: "COMPLETED" in list_states(posts))
    assert (list_positions(posts), redirected_posts) == ([1, 2, 2, 2, 3, 4], [])


@pytest.mark.parametrize("protocol", ["1.0", "rest", "0.3"])
async def test_webhooks_are_managed_and_a_deleted_one_receives_no_more(scripted_agent, protocol):
    async with (
        serve_recorder() as (active_url, active_posts),
        serve_recorder() as (deleted_url, deleted_posts),
        serve(scripted_agent, **LOOPBACK_WEBHOOKS) as (client, url),
    ):
        task = await client.run_task(url, "a", skill="ask")
        first = await client.add_webhook(url, task, active_url, protocol=protocol)
        second = await client.add_webhook(
            url, task, TaskPushNotificationConfig(url=deleted_url, id="x/y"), protocol=protocol
        )
        assert await client.get_webhook(url, task, "x/y", protocol=protocol) == second
        assert await client.list_webhooks(url, task, protocol=protocol) == [first, second]
        for _ in range(2):
            await client.delete_webhook(url, task, "x/y", protocol=protocol)
        with pytest.raises(TaskNotFoundError):
            await client.get_webhook(url, task, "x/y", protocol=protocol)
        await client.run_task(url, "stop", task_id=task.id)
        await wait_until(lambda: active_posts and "completed" in str(active_posts[-1][1]).lower())
    assert not deleted_posts


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"url": "file:///etc/passwd"}, "url"),
        ({"url": "http://[::"}, "url"),
        ({"url": "http://user:pw@localhost/"}, "user name"),
        ({"url": "http://localhost/", "token": "a\r\nX-Forged: 1"}, "token"),
        ({"url": "http://localhost/", "authentication": AuthenticationInfo("Bearer", "\n")}, "credentials"),
    ],
)
async def test_a_bad_webhook_is_rejected_before_the_task_starts(scripted_agent, fields, cause):
    async with serve(scripted_agent, webhooks=True) as (client, url):
        with pytest.raises(InvalidParamsError, match=cause):
            await client.submit_task(url, "hi", webhook=TaskPushNotificationConfig(**fields))
    assert scripted_agent.run_count == 0


async def test_webhooks_per_task_are_limited(scripted_agent):
    async with (
        serve_recorder() as (webhook_url, _),
        serve(scripted_agent, limits=build_limits(max_webhooks_per_task=1), **LOOPBACK_WEBHOOKS) as (client, url),
    ):
        task = await client.run_task(url, "a", skill="ask", webhook=webhook_url)
        with pytest.raises(InvalidParamsError, match="max_webhooks_per_task"):
            await client.add_webhook(url, task, webhook_url)


async def test_the_receiver_checks_the_token_and_drops_only_handled_repeats(caplog):
    handled = []

    async def on_event(event):
        handled.append(event)
        if len(handled) == 1:
            raise RuntimeError("try again")

    async def post_event(token, event_id, body=None):
        body = body or {"task": {"id": "t", "status": {"state": "TASK_STATE_WORKING"}}}
        headers = {"Authorization": f"Bearer {token}", "A2A-Event-ID": event_id}
        async with aiohttp.request("POST", webhook_url.url, json=body, headers=headers) as response:
            return response.status

    async with serve_receiver(on_event) as webhook_url:
        assert [
            await post_event("wrong", "1"),
            await post_event("sesame", "1", {"x": 1}),
            await post_event("sesame", "1", [1]),
        ] == [401, 400, 400]
        assert [await post_event("sesame", event_id) for event_id in "1112"] == [500, 204, 204, 204]
    assert len(handled) == 3 and "try again" in caplog.text


async def test_repeats_of_a_message_cannot_add_webhooks_past_the_limit(scripted_agent):
    async with (
        serve_recorder() as (webhook_url, _),
        serve(scripted_agent, limits=build_limits(max_webhooks_per_task=2), **LOOPBACK_WEBHOOKS) as (client, url),
    ):
        for name in "aab":
            await client.submit_task(url, "hi", idempotency_key="k" * 24, webhook=f"{webhook_url}/{name}")
        with pytest.raises(InvalidParamsError, match="max_webhooks_per_task"):
            await client.submit_task(url, "hi", idempotency_key="k" * 24, webhook=f"{webhook_url}/c")


async def test_a_receiver_takes_a_plain_function(scripted_agent):
    events = []
    app = web.Application()
    WebhookReceiver(events.append, token="sesame").mount(app)
    async with serve_app(app) as home, serve(scripted_agent, **LOOPBACK_WEBHOOKS) as (client, url):
        await client.run_task(url, "hi", webhook=TaskPushNotificationConfig(url=home + "/webhook", token="sesame"))
        await wait_until(lambda: len(events) == 4)
    assert summarize_events(events) == [("task", "submitted"), ("working", ""), ("text", "hi"), ("completed", "")]


@pytest.mark.parametrize("protocol", ["1.0", "rest", "0.3"])
async def test_get_and_list_return_no_secret(scripted_agent, protocol):
    authentication = AuthenticationInfo("Bearer", "secret")
    webhook = TaskPushNotificationConfig(
        id="w", url="http://localhost:9/", token="secret", authentication=authentication
    )
    async with serve(scripted_agent, webhooks=True) as (client, url):
        task = await client.run_task(url, "a", skill="ask")
        await client.add_webhook(url, task, webhook, protocol=protocol)
        found = [
            await client.get_webhook(url, task, "w", protocol=protocol),
            *await client.list_webhooks(url, task, protocol=protocol),
        ]
    assert [(config.url, config.token, config.authentication) for config in found] == [
        (webhook.url, None, AuthenticationInfo("Bearer"))
    ] * 2


async def test_a_webhook_is_stored_atomically_with_its_message(scripted_agent):
    class RecordingStore(MemoryStore):
        async def append_events(self, request):
            await super().append_events(request)
            webhook_counts.append(len(await self.list_webhooks(request.head.id)))

    webhook_counts = []
    async with (
        serve_recorder() as (webhook_url, _),
        serve(scripted_agent, store=RecordingStore(), **LOOPBACK_WEBHOOKS) as (client, url),
    ):
        await client.run_task(url, "hi", webhook=webhook_url)
    assert webhook_counts == [1, 1]
