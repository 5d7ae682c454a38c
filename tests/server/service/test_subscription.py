"""Streams as third-party clients see them, with and without the resume extension."""

import socket

import aiohttp
import pytest
from yarl import URL

from a2a_async import RESUME_EXTENSION, A2AServer, TaskState
from tests.agents import (
    ScriptedAgent,
    build_limits,
    build_message,
    call_rpc,
    collect_events,
    open_rpc,
    parse_frames,
    wait_until,
)


def list_event_types(frames):
    return [next(iter(frame["data"]["result"])) for frame in frames]


async def resume_stream(url, task_id, last_id):
    headers = {"A2A_Extensions": RESUME_EXTENSION, "Last_Event_ID": last_id}
    async with open_rpc(url, "SubscribeToTask", {"id": task_id}, **headers) as response:
        assert response.headers["A2A-Extensions"] == RESUME_EXTENSION
        return response.status, parse_frames(await response.text())


async def test_a_blocking_send_waits_for_the_end(serve, scripted_agent):
    async with serve(scripted_agent) as (_, url):
        task = (await call_rpc(url, "SendMessage", {"message": build_message("hi")}))["result"]["task"]
    assert task["status"]["state"] == "TASK_STATE_COMPLETED"
    assert task["artifacts"][0]["parts"] == [{"text": "hi"}]


async def test_a_send_stream_closes_at_a_pause_and_a_subscription_does_not(serve, scripted_agent):
    async with serve(scripted_agent) as (client, url):
        async with open_rpc(url, "SendStreamingMessage", {"message": build_message(metadata={"skill": "ask"})}) as sent:
            task_id = parse_frames(await sent.text())[0]["data"]["result"]["task"]["id"]
        async with open_rpc(url, "SubscribeToTask", {"id": task_id}) as subscription:
            for text in ("again", "stop"):
                await client.run_task(url, text, task_id=task_id)
            frames = parse_frames(await subscription.text())
        assert list_event_types(frames) == [
            "task",
            *["statusUpdate", "artifactUpdate", "artifactUpdate", "statusUpdate"] * 2,
        ]
        assert {frame["data"]["id"] for frame in frames} == {7}
        assert (await call_rpc(url, "SubscribeToTask", {"id": task_id}))["error"]["code"] == -32004


async def test_a_stream_resumes_exactly_after_any_event_id(serve, scripted_agent):
    async with serve(scripted_agent) as (client, url):
        task, other = [await client.run_task(url, "40", skill="count") for _ in range(2)]
        _, all_frames = await resume_stream(url, task.id, "0")
        for received_count, frame in enumerate(all_frames[:-1], 1):
            assert await resume_stream(url, task.id, frame["id"]) == (200, all_frames[received_count:])
        assert await resume_stream(url, task.id, all_frames[-1]["id"]) == (204, [])
        other_tasks_id = (await resume_stream(url, other.id, "0"))[1][3]["id"]
        for invalid_id in (
            "invalid_id",
            other_tasks_id,
            all_frames[-1]["id"] + "0",
            all_frames[0]["id"] + ".9",
            "9" * 5000,
        ):
            assert list_event_types((await resume_stream(url, task.id, invalid_id))[1]) == ["task"]


async def test_a_reconnect_after_the_last_event_gets_204(serve, scripted_agent):
    async with serve(scripted_agent) as (client, url):
        stream_url = f"{url}/tasks/{(await client.run_task(url, 'hi')).id}/stream"
        async with aiohttp.request("GET", stream_url) as response:
            frames = parse_frames(await response.text())
        assert [frame["event"] for frame in frames] == ["task", "state", "artifact", "state"]
        async with aiohttp.request("GET", stream_url, headers={"Last-Event-ID": frames[-1]["id"]}) as response:
            assert response.status == 204


async def test_an_agent_without_streaming_rejects_streams(serve):
    async with serve(ScriptedAgent(streaming=False)) as (client, url):
        assert (await client.discover(url)).capabilities.streaming is False
        for method, params in (
            ("SendStreamingMessage", {"message": build_message()}),
            ("SubscribeToTask", {"id": "x"}),
        ):
            assert (await call_rpc(url, method, params))["error"]["code"] == -32004


async def test_an_oversized_snapshot_omits_its_oldest_history(serve, scripted_agent):
    async with serve(scripted_agent, limits=build_limits(max_event_size=3000)) as (client, url):
        task = await client.run_task(url, "0", skill="ask")
        for turn in range(1, 10):
            await client.run_task(url, str(turn), task_id=task.id)
        history = (await client.get_task_status(url, task)).history
        first = await anext(client.stream_task(url, task))
        assert 0 < len(first.history) < len(history) - 1
        assert first.history == history[-len(first.history) - 1 : -1]


@pytest.mark.usefixtures("stall_free_clock")
async def test_a_stalled_reader_delays_no_other_and_can_resume(serve, scripted_agent):
    server = A2AServer(scripted_agent, limits=build_limits(write_timeout=1))
    async with serve(server) as (client, url):
        task = await client.submit_task(url, "go", skill="driven")
        with socket.socket() as stalled:
            stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            stalled.connect(("127.0.0.1", URL(url).port))
            stalled.sendall(b"GET /tasks/%b/stream HTTP/1.1\r\nHost: x\r\n\r\n" % task.id.encode())
            scripted_agent.enqueue_commands(*["x" * 10_000] * 500, None)
            await collect_events(stream := client.stream_task(url, task))
            assert (stream.task.state, len(stream.task.text)) == (TaskState.COMPLETED, 5_000_000)
            await wait_until(lambda: server.stats().stalled == 1)
            last_id = stalled.recv(4096).split(b"\nid: ")[2].split()[0].decode()
        assert len((await resume_stream(url, task.id, last_id))[1]) == 502
