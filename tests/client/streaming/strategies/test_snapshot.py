"""Following agents that have no resume extension."""

import asyncio

import pytest
from aiohttp import web

from a2a_async import (
    A2ATimeoutError,
    InvalidAgentResponseError,
    ResponseTooLargeError,
    Retry,
    StreamInterruptedError,
    TaskNotFoundError,
    TaskState,
)
from tests.agents import collect_events, render_text, summarize_events
from tests.client.peers import (
    DISCONNECT,
    HANG,
    OPENING_EVENTS,
    build_chunk,
    build_endless_stream,
    build_error,
    build_status_update,
    build_task,
    serve_a2a_peer,
)

SUBSCRIPTION_WITHOUT_SNAPSHOT = [[build_chunk("c"), build_status_update("completed")]]


def list_chunk_texts(events):
    return [text for kind, text, *_ in summarize_events(events) if kind in ("text", "replace")]


@pytest.mark.parametrize(
    "fault", [[DISCONNECT], [], [b'data: {"half'], [HANG]], ids=["cut", "closed", "half", "stalled"]
)
async def test_only_new_content_is_yielded_after_disconnect(fault):
    async with serve_a2a_peer(
        SendStreamingMessage=[[*OPENING_EVENTS, *fault]],
        GetTask=[build_task("working", "one two "), build_task("completed", "one two three four")],
        SubscribeToTask=[
            [build_task("working", "one two three "), build_chunk("four"), build_status_update("completed")]
        ],
    ) as (client, url, requests):
        events = await collect_events(stream := client.stream_message(url, "go", idle_timeout=0.5))
    assert summarize_events(events) == [
        ("task", "working"),
        *(("text", t) for t in ("one ", "two ", "three ", "four")),
        ("completed", ""),
    ]
    assert stream.task.text == "one two three four"
    assert len(requests["SendStreamingMessage"]) == 1
    assert "Last-Event-ID" not in requests["SubscribeToTask"][0].headers


async def test_uninterrupted_stream_needs_one_request():
    async with serve_a2a_peer(SendStreamingMessage=[[*OPENING_EVENTS, build_status_update("completed")]]) as (
        client,
        url,
        requests,
    ):
        assert (await client.run_task(url, "go")).text == "one "
    assert list(requests) == ["SendStreamingMessage"]


async def test_chunk_that_is_also_in_the_subscription_snapshot_is_yielded_once():
    async with serve_a2a_peer(
        GetTask=[build_task("working", "a"), build_task("completed", "abc")],
        SubscribeToTask=[
            [build_task("working", "ab"), build_chunk("b"), build_chunk("c"), build_status_update("completed")]
        ],
    ) as (client, url, _):
        events = await collect_events(client.stream_task(url, "t"))
    assert summarize_events(events)[1:] == [("text", "a"), ("text", "b"), ("text", "c"), ("completed", "")]


async def test_repeated_chunk_is_corrected_by_final_snapshot():
    async with serve_a2a_peer(
        GetTask=[build_task("working", "a"), build_task("completed", "abc")],
        SubscribeToTask=[
            [
                build_task("working", "a"),
                build_chunk("b"),
                build_chunk("b"),
                build_chunk("c"),
                build_status_update("completed"),
            ]
        ],
    ) as (client, url, _):
        events = await collect_events(stream := client.stream_task(url, "t"))
    assert summarize_events(events)[-1] == ("replace", "abc")
    assert render_text(events) == stream.task.text == "abc"


@pytest.mark.parametrize(
    "rejection",
    [
        build_error(-32004),
        build_error(-32001),
        build_error(-32602),
        [build_error(-32004)],
        [DISCONNECT],
        [build_task("completed", "ab")],
        build_task("completed", "ab"),
        500,
    ],
    ids=lambda value: repr(value)[:20],
)
async def test_task_that_ends_just_before_subscription_is_fetched(rejection):
    async with serve_a2a_peer(
        GetTask=[build_task("working", "a"), build_task("completed", "ab")], SubscribeToTask=[rejection]
    ) as (client, url, _):
        events = await collect_events(client.stream_task(url, "t"))
    assert summarize_events(events) == [("task", "working"), ("text", "a"), ("text", "b"), ("completed", "")]


async def test_completed_task_is_yielded_whole():
    async with serve_a2a_peer(GetTask=[build_task("completed", "all")]) as (client, url, _):
        events = await collect_events(client.stream_task(url, "t"))
    assert summarize_events(events) == [("task", "completed"), ("text", "all"), ("completed", "")]
    assert events[0].artifacts == []


async def test_subscription_without_snapshot_omits_no_content():
    async with serve_a2a_peer(
        GetTask=[build_task("working", "a"), build_task("working", "abc"), build_task("completed", "abc")],
        SubscribeToTask=[[build_status_update("working", "busy"), build_chunk("c"), build_status_update("completed")]],
    ) as (client, url, _):
        events = await collect_events(client.stream_task(url, "t"))
    assert summarize_events(events)[1:] == [("text", "a"), ("working", "busy"), ("text", "bc"), ("completed", "")]


async def test_lagging_store_does_not_revert_streamed_content():
    async with serve_a2a_peer(
        GetTask=[build_task("working", "a")],
        SubscribeToTask=[[build_task("working", "a"), build_chunk("b"), build_status_update("completed")]],
    ) as (client, url, _):
        assert list_chunk_texts(await collect_events(stream := client.stream_task(url, "t"))) == ["a", "b"]
    assert stream.task.state is TaskState.COMPLETED


async def test_agent_without_streaming_is_polled():
    polls = [
        build_task("working", message_text="busy"),
        503,
        build_task("working", "a", message_text="busy"),
        build_task("completed", "ab"),
    ]
    async with serve_a2a_peer(streaming=False, SendMessage=[build_task("submitted")], GetTask=polls) as (
        client,
        url,
        _,
    ):
        events = await collect_events(client.stream_message(url, "go"))
    assert summarize_events(events) == [
        ("task", "submitted"),
        ("working", "busy"),
        ("text", "a"),
        ("text", "b"),
        ("completed", ""),
    ]


async def test_resubscriptions_without_progress_are_rate_limited(monkeypatch):
    monkeypatch.undo()
    async with serve_a2a_peer(GetTask=[build_task("working")], SubscribeToTask=[[build_task("working")]]) as (
        client,
        url,
        requests,
    ):
        with pytest.raises(A2ATimeoutError):
            await collect_events(client.stream_task(url, "t", timeout=1, reconnect=Retry(attempts=1)))
    assert len(requests["SubscribeToTask"]) <= 5


async def test_idle_stream_without_heartbeats_stays_open():
    may_continue = asyncio.Event()

    async def respond_still_working(request):
        if len(requests["GetTask"]) == 3:
            may_continue.set()
        return web.json_response({"result": build_task("working", "one ")})

    script = [*OPENING_EVENTS, may_continue, build_chunk("two"), build_status_update("completed")]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[respond_still_working]) as (
        client,
        url,
        requests,
    ):
        assert (await client.run_task(url, "go", idle_timeout=0.02, reconnect=False)).text == "one two"
    assert "SubscribeToTask" not in requests


async def test_artifact_after_final_status_is_read_from_unclosed_stream():
    script = [
        *OPENING_EVENTS,
        build_status_update("completed"),
        build_chunk("two"),
        b": ping\n\n",
        b"data: [DONE]\n\n",
        HANG,
    ]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[build_error(-32001)]) as (client, url, _):
        assert (await client.run_task(url, "go")).text == "one two"


async def test_stream_that_ends_before_its_task_raises():
    async with serve_a2a_peer(SendStreamingMessage=[OPENING_EVENTS], GetTask=[build_task("working", "one ")]) as (
        client,
        url,
        _,
    ):
        with pytest.raises(StreamInterruptedError):
            await client.run_task(url, "go", reconnect=False)
    async with serve_a2a_peer(SendStreamingMessage=[OPENING_EVENTS], GetTask=[build_error(-32001)]) as (client, url, _):
        with pytest.raises(TaskNotFoundError):
            await client.run_task(url, "go")


async def test_resume_token_continues_from_snapshots():
    async with serve_a2a_peer(
        SendStreamingMessage=[[*OPENING_EVENTS, DISCONNECT]], GetTask=[503, 503, build_task("completed", "one twö")]
    ) as (client, url, _):
        with pytest.raises(StreamInterruptedError) as caught:
            await client.run_task(url, "go", reconnect=Retry(attempts=2, first_delay=0.001))
        stream = client.stream_task(url, "t", resume_token=caught.value.resume_token)
        assert summarize_events(await collect_events(stream)) == [("text", "twö"), ("completed", "")]
    assert stream.task.text == "one twö"


@pytest.mark.parametrize("fetches", [[build_error(-32001)], [build_task("working", "a")]], ids=["gone", "lagging"])
async def test_skipped_chunks_that_cannot_be_fetched_raise(fetches):
    async with serve_a2a_peer(
        GetTask=[build_task("working", "a"), *fetches], SubscribeToTask=SUBSCRIPTION_WITHOUT_SNAPSHOT
    ) as (client, url, _):
        with pytest.raises(StreamInterruptedError):
            await collect_events(client.stream_task(url, "t", reconnect=Retry(attempts=3, first_delay=0.001)))


async def test_skipped_chunks_are_fetched_when_store_catches_up():
    fetches = [*[build_task("working", "a")] * 8, build_task("completed", "abc")]
    async with serve_a2a_peer(GetTask=fetches, SubscribeToTask=SUBSCRIPTION_WITHOUT_SNAPSHOT) as (client, url, _):
        assert render_text(await collect_events(client.stream_task(url, "t"))) == "abc"


async def test_partial_event_after_final_status_raises():
    script = [*OPENING_EVENTS, build_status_update("completed"), b'data: {"result": {"artifactUpdate"', DISCONNECT]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[build_error(-32001)]) as (client, url, _):
        with pytest.raises(StreamInterruptedError):
            await client.run_task(url, "go")


async def test_output_after_final_status_extends_grace_period():
    release_events = [asyncio.Event() for _ in range(8)]
    script = [
        *OPENING_EVENTS,
        build_status_update("completed"),
        *(step for release_event in release_events for step in (build_chunk("x"), release_event)),
    ]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[build_error(-32001)]) as (client, url, _):
        async for event in (stream := client.stream_message(url, "go")):
            if summarize_events([event]) == [("text", "x")]:
                asyncio.get_running_loop().call_later(0.1, release_events.pop(0).set)
    assert stream.task.text == "one " + "x" * 8


@pytest.mark.parametrize("heartbeat", [b": ping\n", b"event: ping\ndata: {}\n\n"])
@pytest.mark.parametrize("state", ["completed", "input_required"])
async def test_heartbeats_do_not_hide_inactive_task(heartbeat, state):
    script = {
        "SendStreamingMessage": [build_endless_stream(OPENING_EVENTS, heartbeat)],
        "GetTask": [build_task(state, "one two")],
    }
    async with serve_a2a_peer(**script) as (client, url, _):
        assert (await client.run_task(url, "go", idle_timeout=1, timeout=5)).text == "one two"


async def test_response_that_is_not_a_task_stops_polling():
    async with serve_a2a_peer(GetTask=[{"detail": "ok"}]) as (client, url, _):
        with pytest.raises(InvalidAgentResponseError):
            await collect_events(client.stream_task(url, "t", timeout=5))


@pytest.mark.parametrize("state", ["completed", "input_required"])
async def test_artifact_that_is_stored_but_not_streamed_is_fetched(state):
    script = [build_task("working"), build_status_update(state, "Done")]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[build_task(state, "stored")]) as (client, url, _):
        events = await collect_events(stream := client.stream_message(url, "go"))
    assert (len(events), stream.task.text, stream.task.status.text) == (3, "stored", "Done")


async def test_unstreamed_artifact_that_is_too_large_raises():
    async with serve_a2a_peer(
        SendStreamingMessage=[[build_task("working"), build_status_update("completed")]],
        GetTask=[build_task("completed", "x" * 2000)],
        settings={"max_response_size": 1000},
    ) as (client, url, _):
        with pytest.raises(ResponseTooLargeError):
            await client.run_task(url, "go")
