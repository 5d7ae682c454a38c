"""Sending a message once: resends, hedged requests and store ids."""

import asyncio

import aiohttp
import pytest
from aiohttp import web
from yarl import URL

from a2a_async import A2AClient, A2AConnectionError, Agent, HTTPStatusError, UnsupportedOperationError
from a2a_async.testing import serve
from tests.agents import FAST_RETRY, ScriptedAgent, collect_events, render_text
from tests.client.peers import DISCONNECT, build_task, serve_a2a_peer


@pytest.mark.parametrize("reply", [[DISCONNECT], [], 502], ids=lambda value: repr(value)[:20])
async def test_message_is_not_resent_without_idempotency(reply):
    async with serve_a2a_peer(SendStreamingMessage=[reply], SendMessage=[502]) as (client, url, requests):
        for call in (client.run_task, client.submit_task):
            with pytest.raises((A2AConnectionError, HTTPStatusError), match="outcome is unknown"):
                await call(url, "go", retry=FAST_RETRY)
    assert len(requests["SendStreamingMessage"]) == len(requests["SendMessage"]) == 1


async def test_cancelled_wait_neither_aborts_nor_repeats_the_send():
    may_respond = asyncio.Event()

    async def respond_late(request):
        await may_respond.wait()
        return web.json_response({"result": build_task("completed", "late")})

    async with serve_a2a_peer(SendStreamingMessage=[respond_late]) as (client, url, requests):
        stream = client.stream_message(url, "go")
        while not requests:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(anext(stream), 0.5)
        may_respond.set()
        assert render_text(await collect_events(stream)) == "late"
    assert len(requests["SendStreamingMessage"]) == 1


async def test_direct_reply_that_takes_longer_than_idle_timeout_is_received():
    agent = Agent("Slow", streaming=False)
    calls = []
    hedge_rejected = asyncio.Event()

    @agent.skill(direct=True)
    async def reply_slowly(task):
        calls.append(task.message.text)
        await hedge_rejected.wait()
        return "late answer"

    async def observe_response(request, handler):
        response = await handler(request)
        if calls:
            hedge_rejected.set()
        return response

    async with serve(agent) as (_, url), A2AClient(idle_timeout=0.05, middlewares=[observe_response]) as client:
        assert (await client.run_task(url, "go")).text == "late answer"
    assert calls == ["go"]


async def test_hedged_request_replaces_a_stalled_one():
    agent = ScriptedAgent(streaming=False)
    stalled_requests = []

    async def stall_first_send(request, handler):
        if request.method == "POST" and not stalled_requests:
            stalled_requests.append(await handler(request))
            try:
                await asyncio.Future()
            finally:
                stalled_requests[0].close()
        return await handler(request)

    async with serve(agent) as (_, url), A2AClient(idle_timeout=0.05, middlewares=[stall_first_send]) as client:
        assert (await client.run_task(url, "hi")).text == "hi"
    assert agent.run_count == 1


class RestartingGateway:
    """A middleware that fails the first send with `fail_send`, and routes later requests to a new server."""

    def __init__(self, new_url, fail_send):
        self._new_port = URL(new_url).port
        self._fail_send = fail_send
        self._has_restarted = False

    async def __call__(self, request, handler):
        if self._has_restarted:
            request.url = request.url.with_port(self._new_port)
        elif request.method == "POST":
            self._has_restarted = True
            await self._fail_send(request, handler)
        return await handler(request)


async def lose_response(request, handler):
    (await handler(request)).close()
    raise aiohttp.ServerDisconnectedError


async def refuse_connection(request, handler):
    raise aiohttp.ClientConnectorError(request.connection_key, ConnectionRefusedError())


@pytest.mark.parametrize("method_name", ["run_task", "submit_task"])
async def test_resend_after_memory_store_restart_does_not_run_twice(scripted_agent, protocol, method_name):
    new_agent = ScriptedAgent()
    async with serve(scripted_agent) as (_, url), serve(new_agent) as (_, new_url):
        settings = {"protocol": None if protocol == "plain" else protocol, "retry": FAST_RETRY, "reconnect": FAST_RETRY}
        async with A2AClient(middlewares=[RestartingGateway(new_url, lose_response)], **settings) as client:
            with pytest.raises(UnsupportedOperationError, match="outcome is unknown"):
                await getattr(client, method_name)(url, "hi")
            assert new_agent.run_count == 0
            assert (await client.run_task(url, "a new message")).text == "a new message"


async def test_message_that_never_reached_the_old_server_is_sent_to_the_new_one(scripted_agent):
    async with (
        serve(scripted_agent) as (_, url),
        serve(ScriptedAgent()) as (_, new_url),
        A2AClient(middlewares=[RestartingGateway(new_url, refuse_connection)], retry=FAST_RETRY) as client,
    ):
        assert (await client.run_task(url, "hi")).text == "hi"
    assert scripted_agent.run_count == 0


async def test_outcome_is_unknown_if_any_attempt_may_have_arrived(scripted_agent):
    failures = [lose_response, refuse_connection]

    async def fail_sends(request, handler):
        return await (failures.pop(0)(request, handler) if request.method == "POST" else handler(request))

    async with serve(scripted_agent) as (_, url), A2AClient(middlewares=[fail_sends], retry=1) as client:
        with pytest.raises(A2AConnectionError, match=r"Cannot connect.*outcome is unknown"):
            await client.submit_task(url, "hi")
