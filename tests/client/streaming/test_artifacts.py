"""Assembling a task from the updates that agents send, within `max_task_size`."""

import pytest

from a2a_async import A2AClient, ResponseTooLargeError, TaskArtifactUpdateEvent
from a2a_async.testing import serve
from tests.agents import build_count_text, collect_events, render_text, summarize_events
from tests.client.peers import (
    DISCONNECT,
    OPENING_EVENTS,
    build_chunk,
    build_endless_stream,
    build_status_update,
    build_task,
    encode_frame,
    serve_a2a_peer,
    wrap_in_envelope,
)


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ([build_chunk("a"), build_chunk("b")], [("text", "a"), ("text", "b")]),
        (
            [build_chunk("a", False), build_chunk("a", False), build_chunk("ab", False)],
            [("text", "a"), ("replace", "ab")],
        ),
        ([build_chunk("a", False), build_task("working"), build_chunk("b")], [("text", "a"), ("text", "b")]),
        (
            [build_chunk(text, False, index=index) for text, index in (("a", 0), ("b", 1), ("b", 1), ("A", 0))],
            [("text", "a"), ("text", "b"), ("replace", "Ab")],
        ),
        ([build_chunk("a", False, index=0), build_chunk("a", index=0)], [("text", "a"), ("text", "a")]),
        (
            [build_chunk("a", False, artifactId=""), build_chunk("a", False, artifactId="")],
            [("text", "a"), ("text", "a")],
        ),
    ],
)
async def test_artifact_update_variants(events, expected):
    async with serve_a2a_peer(
        SendStreamingMessage=[[build_task("working"), *events, build_status_update("completed")]]
    ) as (client, url, _):
        observed = await collect_events(stream := client.stream_message(url, "go"))
    assert summarize_events(observed)[1:-1] == expected
    assert stream.task.text == render_text(observed)


async def test_polled_artifact_without_id_is_continued():
    def build_unnamed_task(state, text):
        return build_task(state, artifacts=[{"parts": [{"text": "first "}]}, {"parts": [{"text": text}]}])

    polls = [
        build_unnamed_task("working", "one "),
        build_unnamed_task("working", "one two "),
        build_unnamed_task("completed", "one two 3"),
    ]
    async with serve_a2a_peer(streaming=False, GetTask=polls) as (client, url, _):
        events = await collect_events(stream := client.stream_task(url, "t"))
    assert render_text(events) == stream.task.text == "first one two 3"


@pytest.mark.parametrize(
    "event",
    [
        {"message": {"messageId": "m", "parts": [{"text": "x" * 5000}]}},
        build_chunk("", parts=[{"text": ""}] * 500),
        build_chunk("", parts=[{"text": "", "metadata": {"k": "x" * 5000}}]),
    ],
    ids=["messages", "empty parts", "metadata"],
)
async def test_all_content_counts_toward_max_task_size(event):
    endless_stream = build_endless_stream(OPENING_EVENTS, encode_frame("message", wrap_in_envelope(event)), interval=0)
    async with serve_a2a_peer(SendStreamingMessage=[endless_stream], settings={"max_task_size": 500_000}) as (
        client,
        url,
        _,
    ):
        with pytest.raises(ResponseTooLargeError, match="max_task_size"):
            await client.run_task(url, "go")


async def test_resume_token_continues_exactly_after_max_task_size(scripted_agent):
    async with serve(scripted_agent) as (client, url), A2AClient(max_task_size=5000) as small:
        given = []
        with pytest.raises(ResponseTooLargeError):
            async for event in (stream := small.stream_message(url, "3000", skill="count")):
                given.append(event)
        given += await collect_events(client.stream_task(url, stream.task.id, resume_token=stream.resume_token))
    assert render_text(given) == build_count_text(3000)


async def test_polled_content_counts_toward_max_task_size():
    polls = [build_task("working", artifacts=[{"artifactId": n, "parts": [{"text": n * 900}]}]) for n in "abc"]
    async with serve_a2a_peer(streaming=False, GetTask=polls, settings={"max_task_size": 2500}) as (client, url, _):
        with pytest.raises(ResponseTooLargeError, match="max_task_size"):
            await collect_events(client.stream_task(url, "t", timeout=5))


async def test_final_status_of_delegated_task_does_not_end_stream():
    script = [*OPENING_EVENTS, build_status_update("completed", task_id="delegated"), DISCONNECT]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[build_task("completed", "one two")]) as (
        client,
        url,
        _,
    ):
        assert (await client.run_task(url, "go")).text == "one two"


async def test_snapshot_of_delegated_task_does_not_replace_task():
    script = [
        *OPENING_EVENTS,
        build_task("working", id="other"),
        build_status_update("completed", task_id="other"),
        DISCONNECT,
    ]
    async with serve_a2a_peer(SendStreamingMessage=[script], GetTask=[build_task("completed", "one two")]) as (
        client,
        url,
        requests,
    ):
        assert (await client.run_task(url, "go")).text == "one two"
        assert (await requests["GetTask"][0].json())["params"]["id"] == "t"


async def test_stream_that_starts_with_update_gets_synthesized_task():
    async with serve_a2a_peer(SendStreamingMessage=[[build_status_update("completed", "Done")]]) as (client, url, _):
        events = await collect_events(stream := client.stream_message(url, "go"))
    assert summarize_events(events) == [("task", "submitted"), ("completed", "Done")]
    assert (stream.task.id, stream.task.text) == ("t", "Done")


@pytest.mark.parametrize(
    ("chunks", "expected"),
    [
        ([build_chunk("b")], [("b", False), ("", True)]),
        ([build_chunk("b", last_chunk=True)], [("b", True)]),
        ([], [("b", True)]),
    ],
    ids=["after all chunks", "after the last chunk", "instead of the last chunk"],
)
async def test_final_whole_artifact_repeats_no_content(chunks, expected):
    whole_artifact = build_chunk("ab", False, last_chunk=True)
    script = [build_task("working"), build_chunk("a", False), *chunks, whole_artifact, build_status_update("completed")]
    async with serve_a2a_peer(SendStreamingMessage=[script]) as (client, url, _):
        updates = (await collect_events(stream := client.stream_message(url, "go")))[2:-1]
    assert [(update.text, update.last_chunk) for update in updates] == expected
    assert stream.task.text == "ab"
    assert not any(update.replaces for update in updates)


async def test_own_server_yields_each_chunk_once_when_a_gateway_strips_the_extension(scripted_agent, protocol):
    async def strip_extensions(request, handler):
        for name in ("A2A-Extensions", "X-A2A-Extensions"):
            request.headers.popall(name, None)
        return await handler(request)

    async with (
        serve(scripted_agent) as (_, url),
        A2AClient(protocol=protocol, middlewares=[strip_extensions]) as client,
    ):
        events = await collect_events(stream := client.stream_message(url, "5", skill="count"))
    updates = [event for event in events if isinstance(event, TaskArtifactUpdateEvent)]
    assert [update.text for update in updates] == [*(f"{number}é " for number in range(5)), ""]
    assert stream.task.text == build_count_text(5)
