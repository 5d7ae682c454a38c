"""Starting a stream: errors, follow-up messages and fallbacks."""

import asyncio
from contextlib import suppress

import pytest
from aiohttp import web

from a2a_async import (
    A2AError,
    HTTPStatusError,
    InternalError,
    InvalidAgentResponseError,
    Retry,
    TaskNotFoundError,
    TaskState,
)
from a2a_async.testing import serve
from tests.agents import collect_events, render_text, summarize_events, wait_until
from tests.client.peers import (
    DISCONNECT,
    OPENING_EVENTS,
    build_chunk,
    build_error,
    build_status_update,
    build_task,
    serve_a2a_peer,
    wrap_in_envelope,
)


async def respond_with_text(request):
    return web.Response(text="Something broke")


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (build_error(-32001), TaskNotFoundError),
        ([build_error(-32001)], TaskNotFoundError),
        ([*OPENING_EVENTS, build_error(-32603)], InternalError),
        ([*OPENING_EVENTS, b'event: error\ndata: {"code": -32001, "message": "gone"}\n\n'], TaskNotFoundError),
        ([*OPENING_EVENTS, b'data: {"result": {"artifactUpdate": {"artifact": 5}}}\n\n'], InvalidAgentResponseError),
        (respond_with_text, InvalidAgentResponseError),
        (401, HTTPStatusError),
    ],
)
async def test_errors_before_and_inside_a_stream_are_typed(reply, kind):
    async with serve_a2a_peer(SendStreamingMessage=[reply]) as (client, url, _):
        with pytest.raises(kind):
            await client.run_task(url, "go")


@pytest.mark.parametrize(
    "first", [[build_task("input_required", "old ", message_text="Sure?")], []], ids=["stale", "none"]
)
async def test_follow_up_is_not_ended_by_pause_that_it_answers(first):
    paused = build_task("input_required", "old ", message_text="Sure?")
    async with serve_a2a_peer(
        GetTask=[paused, paused, build_task("completed", "old new")],
        SendStreamingMessage=[[*first, build_chunk("n"), DISCONNECT]],
        SubscribeToTask=[build_error(-32004)],
    ) as (client, url, _):
        events = await collect_events(stream := client.stream_message(url, "yes", task_id="t"))
    assert (render_text(events), summarize_events(events)[-1], stream.task.text) == (
        "new",
        ("completed", ""),
        "old new",
    )


async def test_follow_up_may_get_direct_reply():
    reply = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "Say again?"}]}}
    async with serve_a2a_peer(
        GetTask=[build_task("input_required", message_text="Sure?")], SendStreamingMessage=[[reply]]
    ) as (client, url, _):
        done = await client.run_task(url, "hm", task_id="t")
    assert (done.id, done.state, done.text) == ("t", TaskState.INPUT_REQUIRED, "Say again?")


async def test_answered_pause_does_not_end_idle_stream():
    may_continue = asyncio.Event()

    async def respond_still_paused(request):
        if len(requests["GetTask"]) == 3:
            may_continue.set()
        return web.json_response(wrap_in_envelope(build_task("input_required", message_text="Sure?")))

    script = [
        build_task("input_required", message_text="Sure?"),
        may_continue,
        build_status_update("completed", "Done"),
    ]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[respond_still_paused]) as (client, url, requests):
        assert (await client.run_task(url, "yes", task_id="t", idle_timeout=0.05, timeout=5)).text == "Done"


@pytest.mark.parametrize("protocol", ["1.0", "plain"])
async def test_unacknowledged_follow_up_has_no_resume_token(scripted_agent, protocol):
    async with serve(scripted_agent) as (client, url):
        paused = await client.run_task(url, "a", skill="ask")
        async with client.stream_message(url, "b", task_id=paused.id, protocol=protocol) as stream:
            assert stream.resume_token is None
            await anext(stream)
        assert (
            render_text(await collect_events(client.stream_task(url, paused, resume_token=stream.resume_token)))
            == "[b]"
        )


async def test_nesting_at_recursion_limit_raises_only_a2a_error():
    shapes = [
        b'{"statusUpdate":{"status":{"state":%b}}}',
        b'{"artifactUpdate":{"artifact":{"artifactId":"a","parts":[{"data":%b}]}}}',
    ]
    events = [shape % (b"[" * depth + b"]" * depth) for shape in shapes for depth in range(900, 1000)]
    scripts = [
        [build_task("working"), b'data: {"result":%b}\n\n' % event, build_status_update("completed")]
        for event in events
    ]
    async with serve_a2a_peer(SendStreamingMessage=scripts) as (client, url, requests):
        for _ in scripts:
            with suppress(A2AError):
                await client.run_task(url, "go")
    assert len(requests["SendStreamingMessage"]) == len(scripts)


@pytest.mark.parametrize(
    "rejection", [build_error(-32004), build_error(-32601), [build_error(-32004)], 405, 501], ids=repr
)
async def test_rejected_streaming_falls_back_to_polling(rejection):
    async with serve_a2a_peer(
        SendStreamingMessage=[rejection],
        SendMessage=[build_task("working")],
        GetTask=[build_task("completed", "polled")],
    ) as (client, url, requests):
        assert (await client.run_task(url, "go")).text == "polled"
    assert {method: len(calls) for method, calls in requests.items()} == {
        "SendStreamingMessage": 1,
        "SendMessage": 1,
        "GetTask": 1,
    }


async def test_wait_for_auth_reads_an_open_stream_past_the_pause():
    authorized = asyncio.Event()
    script = [
        *OPENING_EVENTS,
        build_status_update("auth_required", "Sign in"),
        authorized,
        build_chunk("two"),
        build_status_update("completed"),
    ]
    stored = [build_task("auth_required", "one ", message_text="Sign in")]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=stored) as (client, url, requests):
        run = asyncio.create_task(client.run_task(url, "go", wait_for_auth=True, idle_timeout=0.05))
        await wait_until(lambda: len(requests["GetTask"]) >= 2)
        authorized.set()
        assert (await run).text == "one two"


async def test_wait_for_auth_polls_a_paused_task():
    stored = [*[build_task("auth_required")] * 3, build_task("completed", "done")]
    async with serve_a2a_peer(streaming=False, GetTask=stored) as (client, url, _):
        await collect_events(paused := client.stream_task(url, "t"))
        await collect_events(followed := client.stream_task(url, "t", wait_for_auth=True))
    assert (paused.task.state, followed.task.text) == (TaskState.AUTH_REQUIRED, "done")


async def test_wait_for_auth_continues_when_another_caller_answers(scripted_agent, protocol):
    async with serve(scripted_agent) as (client, url):
        paused = await client.run_task(url, "auth", skill="end")
        single_retry = Retry(attempts=1, first_delay=0.001, max_delay=0.001)
        stream = client.stream_task(url, paused, wait_for_auth=True, protocol=protocol, reconnect=single_retry)
        while stream.task.state is not TaskState.AUTH_REQUIRED:
            await anext(stream)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(anext(stream), 0.1)
        await client.submit_task(url, "reject", task_id=paused.id)
        assert summarize_events(await collect_events(stream)) == [("working", ""), ("rejected", "Because")]
