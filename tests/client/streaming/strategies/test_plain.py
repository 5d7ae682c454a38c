"""Handlers of the plain protocol, which may have no card, no ids and no status route."""

import pytest
from aiohttp import web

from a2a_async import A2AClient, Event, HTTPStatusError, SSEStream, StreamInterruptedError, TaskState
from a2a_async.testing import serve_app
from tests.agents import collect_events, render_text, summarize_events
from tests.client.peers import DISCONNECT, HANG, encode_frame, serve_plain_peer


def encode_artifact_frame(content, id=None):
    return encode_frame("artifact", {"taskId": "t", "artifact": {"type": "log", "content": content}}, id)


def build_plain_task(name, *contents, **fields):
    return {"id": "t", "state": name, "artifacts": [{"type": "log", "content": one} for one in contents], **fields}


async def test_handler_that_is_only_an_sse_stream():
    async def handle_request(request):
        stream = SSEStream()
        await stream.send_progress("t1", "queued", 0)
        await stream.send_state_change("t1", "submitted", "working")
        response = await stream.init_response(request)
        for _ in range(2):
            await stream.send_artifact("t1", {"type": "log", "content": "ok"})
        await stream.send_event("note", "42")
        await stream.close()
        return response

    app = web.Application()
    app.router.add_get("/api/tasks/{id}/stream", handle_request)
    async with serve_app(app) as url, A2AClient() as client:
        events = await collect_events(stream := client.stream_task(url + "/api/", "t1"))
    assert summarize_events(events) == [
        ("task", "submitted"),
        ("working", "queued", 0),
        ("working", ""),
        ("text", "ok"),
        ("text", "ok"),
        ("note", "42"),
    ]
    assert (events[-1], stream.task.text) == (Event("note", "42"), "okok")


async def test_stream_without_events_yields_task():
    async with serve_plain_peer(stream=[[]]) as (client, url, _):
        assert summarize_events(await collect_events(client.stream_task(url, "t"))) == [("task", "submitted")]


@pytest.mark.parametrize("fault", [DISCONNECT, HANG, b"event: artifact\ndata: {"], ids=["cut", "silent", "half"])
async def test_disconnect_without_ids_or_status_route_raises(fault):
    async with serve_plain_peer(stream=[[encode_artifact_frame("a"), fault]]) as (client, url, requests):
        with pytest.raises(StreamInterruptedError, match="without repeating"):
            await collect_events(client.stream_task(url, "t", idle_timeout=0.3))
    assert len(requests["stream"]) == 1


@pytest.mark.parametrize("fault", [[DISCONNECT], []], ids=["cut", "closed"])
async def test_end_is_verified_with_status_route(fault):
    statuses = [build_plain_task("running", "a", "a"), build_plain_task("completed", "a", "a", "b", output={"n": 1})]
    async with serve_plain_peer(stream=[[encode_artifact_frame("a"), *fault]], status=statuses) as (
        client,
        url,
        requests,
    ):
        events = await collect_events(stream := client.stream_task(url, "t"))
    assert [text for kind, text in summarize_events(events) if kind == "text"] == ["a", "a", "b", ""]
    assert (stream.task.state, stream.task.data, len(requests["stream"])) == (TaskState.COMPLETED, {"n": 1}, 1)


@pytest.mark.parametrize("repeated_frames", [[], [encode_artifact_frame("a", "1")]], ids=["continues", "replays"])
async def test_stream_with_ids_reconnects(repeated_frames):
    async with serve_plain_peer(
        stream=[[encode_artifact_frame("a", "1"), DISCONNECT], [*repeated_frames, encode_artifact_frame("a", "2")]]
    ) as (client, url, requests):
        assert summarize_events(await collect_events(client.stream_task(url, "t")))[1:] == [
            ("text", "a"),
            ("text", "a"),
        ]
    assert [request.headers.get("Last-Event-ID") for request in requests["stream"]] == [None, "1"]


async def test_gap_is_filled_from_status_route():
    script = [
        encode_frame("gap", {"dropped": 2}),
        encode_artifact_frame("c"),
        encode_artifact_frame("d"),
        encode_frame("state", {"to": "completed"}),
    ]
    async with serve_plain_peer(
        stream=[script], status=[build_plain_task("working", *"abc"), build_plain_task("completed", *"abcd")]
    ) as (client, url, _):
        events = await collect_events(client.stream_task(url, "t"))
    assert summarize_events(events)[1:] == [
        ("gap", '{"dropped": 2}'),
        *(("text", one) for one in "abcd"),
        ("completed", ""),
    ]


async def test_minimal_responses_are_accepted():
    async def respond_ok(request):
        return web.Response(text="ok")

    statuses = [{"state": "pending"}, {"state": "completed", "output": "done"}]
    async with serve_plain_peer(submit=[{"id": 7}], cancel=[respond_ok], status=statuses) as (client, url, _):
        assert (await client.submit_task(url, "go")).id == "7"
        canceled = await client.cancel_task(url, "7")
        assert (canceled.id, canceled.state, canceled.text) == ("7", TaskState.CANCELED, "ok")
        assert (await client.run_task(url, "go")).text == "done"


async def test_error_for_url_without_agent_lists_attempted_urls():
    async with serve_plain_peer() as (client, url, _):
        for call in (client.submit_task(url, "go"), collect_events(client.stream_task(url, "t"))):
            with pytest.raises(HTTPStatusError, match=r"404.*agent-card\.json.*agent\.json"):
                await call


async def test_null_task_id_is_treated_as_absent():
    async with serve_plain_peer(stream=[[encode_frame("state", {"taskId": None, "to": "failed"})]]) as (client, url, _):
        await collect_events(stream := client.stream_task(url, "t"))
    assert stream.task.state is TaskState.FAILED


async def test_block_with_only_an_id_sets_the_resume_position():
    scripts = [[encode_artifact_frame("a"), b"id: 5\n\n", DISCONNECT], [encode_artifact_frame("b"), b"id: 6\n\n"]]
    async with serve_plain_peer(stream=scripts) as (client, url, requests):
        assert render_text(await collect_events(client.stream_task(url, "t"))) == "ab"
    assert requests["stream"][1].headers["Last-Event-ID"] == "5"
