"""Following a server that has the resume extension."""

import pytest
from aiohttp import web

from a2a_async import RESUME_EXTENSION, A2AClient, A2AServer
from a2a_async.testing import serve_app
from tests.agents import FAST_RETRY, build_limits, collect_events, read_until_text, render_text, summarize_events
from tests.client.peers import (
    build_card,
    build_chunk,
    build_error,
    build_status_update,
    build_task,
    encode_frame,
    serve_a2a_peer,
    wrap_in_envelope,
)


@pytest.mark.parametrize("status", [500, 524])
async def test_gateway_error_does_not_cause_fallback_to_polling(scripted_agent, protocol, status):
    failures = []

    @web.middleware
    async def fail_at_gateway(request, handler):
        return web.Response(status=failures.pop()) if failures else await handler(request)

    app = A2AServer(scripted_agent, limits=build_limits()).mount(web.Application(middlewares=[fail_at_gateway]))
    async with serve_app(app) as url, A2AClient(protocol=protocol, reconnect=FAST_RETRY) as client:
        scripted_agent.enqueue_commands("a")
        await read_until_text(stream := client.stream_message(url, "go", skill="driven"), "a")
        aiter(stream)  # Exiting a loop releases its connection.
        scripted_agent.enqueue_commands(lambda task: task.emit("NOTE", "kept"), None)
        await collect_events(client.stream_task(url, stream.task.id))
        failures.append(status)
        assert summarize_events(await collect_events(stream)) == [("NOTE", "kept"), ("text", ""), ("completed", "")]


async def test_resumed_task_is_complete_after_final_fetch_is_retried(scripted_agent):
    failures = [503]

    @web.middleware
    async def fail_at_gateway(request, handler):
        is_fetch = request.method == "GET" and request.path == f"/tasks/{request.match_info.get('id')}"
        return web.Response(status=failures.pop()) if is_fetch and failures else await handler(request)

    app = A2AServer(scripted_agent, limits=build_limits()).mount(web.Application(middlewares=[fail_at_gateway]))
    async with serve_app(app) as url, A2AClient(protocol="plain", reconnect=FAST_RETRY) as client:
        scripted_agent.enqueue_commands("a", "b", None)
        async with client.stream_message(url, "go", skill="driven") as first:
            await read_until_text(first, "a")
        await collect_events(resumed_stream := client.stream_task(url, first.task.id, resume_token=first.resume_token))
    assert (resumed_stream.task.text, failures) == ("ab", [])


def build_resumable_stream(*events):
    """Return a handler that confirms the resume extension and sends `events`, a list of ids and events."""

    async def stream_events(request):
        body = b"".join(encode_frame("message", wrap_in_envelope(event), event_id) for event_id, event in events)
        return web.Response(body=body, content_type="text/event-stream", headers={"A2A-Extensions": RESUME_EXTENSION})

    return stream_events


def build_resumable_card(origin):
    return build_card(origin, capabilities={"streaming": True, "extensions": [{"uri": RESUME_EXTENSION}]})


@pytest.mark.parametrize("new_artifact_id", ["a", "b"])
async def test_snapshot_after_a_lost_run_replaces_what_was_yielded(new_artifact_id):
    snapshot = build_task("working", artifacts=[{"artifactId": new_artifact_id, "parts": [{"text": "B0 "}]}])
    lost_run = build_resumable_stream(("A.1", build_task("working")), ("A.2", build_chunk("A0 A1 ", False)))
    new_run = build_resumable_stream(
        ("B.2", snapshot),
        ("B.3", build_chunk("B1", artifactId=new_artifact_id)),
        ("B.4", build_status_update("completed")),
    )
    async with serve_a2a_peer(card_factory=build_resumable_card, SubscribeToTask=[lost_run, new_run]) as (
        client,
        url,
        requests,
    ):
        events = await collect_events(stream := client.stream_task(url, "t"))
    assert [request.headers["Last-Event-ID"] for request in requests["SubscribeToTask"]] == ["0", "A.2"]
    assert render_text(events) == stream.task.text == "B0 B1"
    assert [artifact.artifact_id for artifact in stream.task.artifacts] == [new_artifact_id]


@pytest.mark.parametrize(
    "rejection",
    [build_error(-32603), build_resumable_stream((None, build_error(-32603)))],
    ids=["response", "error event"],
)
async def test_internal_error_on_resubscribe_is_retried_with_the_same_id(rejection):
    subscriptions = [
        build_resumable_stream(("1", build_task("working"))),
        rejection,
        build_resumable_stream(("2", build_status_update("working", "kept")), ("3", build_status_update("completed"))),
    ]
    async with serve_a2a_peer(card_factory=build_resumable_card, SubscribeToTask=subscriptions) as (
        client,
        url,
        requests,
    ):
        assert ("working", "kept") in summarize_events(await collect_events(client.stream_task(url, "t")))
    assert [request.headers["Last-Event-ID"] for request in requests["SubscribeToTask"]] == ["0", "1", "1"]


async def test_resumed_task_that_can_no_longer_be_fetched_is_marked_truncated():
    subscriptions = [
        build_resumable_stream(("1", build_task("working")), ("2", build_chunk("a"))),
        build_resumable_stream(("3", build_chunk("b")), ("4", build_status_update("completed"))),
    ]
    responses = {"SubscribeToTask": subscriptions, "GetTask": [build_error(-32001)]}
    async with serve_a2a_peer(card_factory=build_resumable_card, **responses) as (client, url, _):
        async with client.stream_task(url, "t") as first:
            await read_until_text(first, "a")
        await collect_events(resumed := client.stream_task(url, "t", resume_token=first.resume_token))
    assert (resumed.task.text, resumed.task.metadata) == ("b", {"truncated": True})
