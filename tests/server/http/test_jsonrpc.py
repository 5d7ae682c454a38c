"""JSON-RPC notifications and batches, and the form of a rejected streaming call."""

import asyncio

import aiohttp
import pytest

from tests.agents import SECRET, build_limits, build_message, open_rpc, parse_frames, wait_until


def build_call(method, params, **fields):
    return {"jsonrpc": "2.0", "method": method, "params": params, **fields}


def build_send(text, skill="echo", method="SendMessage", **fields):
    return build_call(method, {"message": build_message(text, metadata={"skill": skill})}, **fields)


async def post_json(url, body, **headers):
    async with aiohttp.request("POST", url, json=body, headers=headers) as response:
        return response.status, await response.json() if response.status != 204 else await response.read()


@pytest.mark.parametrize("skill", ["echo", "greet"])
@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
async def test_a_notification_runs_and_gets_no_reply(serve, scripted_agent, method, skill):
    async with serve(scripted_agent) as (_, url):
        assert await post_json(url, build_send("hi", skill, method)) == (204, b"")
        await wait_until(lambda: scripted_agent.run_count == 1)


async def test_a_failed_notification_gets_no_reply_but_a_null_id_does(serve, scripted_agent):
    async with serve(scripted_agent) as (_, url):
        for method in ("GetTask", "Unknown"):
            assert await post_json(url, build_call(method, {"id": "missing"})) == (204, b"")
        _, reply = await post_json(url, build_call("GetTask", {"id": "missing"}, id=None))
        assert (reply["id"], reply["error"]["code"]) == (None, -32001)
        _, reply = await post_json(url, {"jsonrpc": "2.0", "method": 1})
        assert (reply["id"], reply["error"]["code"]) == (None, -32600)


async def test_a_batch_answers_each_call_in_its_own_version(serve, scripted_agent):
    legacy_message = {"messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "old"}]}
    batch = [
        build_send("x" * 100_000, id="large"),
        build_send("notification"),
        build_call("message/send", {"message": legacy_message}, id=2),
        build_call("GetTask", {"id": "missing"}, id=3),
        build_send("hi", method="SendStreamingMessage", id=4),
        17,
    ]
    async with serve(scripted_agent) as (_, url):
        status, (large, legacy, *failures) = await post_json(url, batch)
        assert await post_json(url, [build_send("a"), build_send("b")]) == (204, b"")
    assert (status, large["id"]) == (200, "large")
    assert large["result"]["task"]["artifacts"][0]["parts"] == [{"text": "x" * 100_000}]
    assert (legacy["id"], legacy["result"]["status"]["state"]) == (2, "completed")
    assert [(reply["id"], reply["error"]["code"]) for reply in failures] == [(3, -32001), (4, -32600), (None, -32600)]
    assert scripted_agent.run_count == 5


async def test_the_calls_of_a_batch_run_concurrently(serve, scripted_agent):
    async with serve(scripted_agent) as (_, url):
        request = asyncio.create_task(post_json(url, [build_send("go", "driven", id=index) for index in range(3)]))
        await wait_until(lambda: scripted_agent.run_count == 3)
        scripted_agent.enqueue_commands(None, None, None)
        assert [reply["id"] for reply in (await request)[1]] == [0, 1, 2]


async def test_a_repeated_batch_runs_each_message_once(serve, scripted_agent):
    batch = [build_send("same", id=1), build_send("same", id=2), build_send("other", id=3)]
    async with serve(scripted_agent) as (_, url):
        responses = [await post_json(url, batch, **{"Idempotency-Key": SECRET}) for _ in range(2)]
    first_ids, second_ids = ([reply["result"]["task"]["id"] for reply in replies] for _, replies in responses)
    assert first_ids == second_ids
    assert len(set(first_ids)) == scripted_agent.run_count == 3


async def test_a_batch_is_subject_to_its_size_limit_and_the_rate_limit(serve, scripted_agent):
    batch = [build_send("hi", id=index) for index in range(4)]
    async with serve(scripted_agent, limits=build_limits(max_batch_size=3)) as (_, url):
        assert "max_batch_size (3)" in (await post_json(url, batch))[1]["error"]["message"]
    async with serve(scripted_agent, limits=build_limits(max_requests_per_second=0.01)) as (_, url):
        _, replies = await post_json(url, batch)
    assert ["max_requests_per_second" in str(reply) for reply in replies] == [False, True, True, True]
    assert scripted_agent.run_count == 1


@pytest.mark.parametrize(
    ("method", "params", "headers", "expected_code"),
    [
        ("SubscribeToTask", {"id": "missing"}, {"Accept": "text/event-stream"}, -32001),
        ("tasks/resubscribe", {"id": "missing"}, {"Accept": "*/*"}, -32001),
        ("SendStreamingMessage", {"message": 5}, {"Accept": "application/json, text/event-stream"}, -32602),
        ("SendStreamingMessage", {"message": build_message()}, {"A2A_Version": "9.0"}, -32009),
    ],
)
async def test_a_rejected_streaming_call_is_one_error_frame(
    serve, scripted_agent, method, params, headers, expected_code
):
    async with serve(scripted_agent) as (_, url), open_rpc(url, method, params, **headers) as response:
        assert (response.status, response.content_type) == (200, "text/event-stream")
        [frame] = parse_frames(await response.text())
    assert (frame["event"], frame["data"]["id"], frame["data"]["error"]["code"]) == ("error", 7, expected_code)


async def test_a_streaming_call_that_is_not_decoded_also_gets_an_error_frame(serve, scripted_agent):
    async with serve(scripted_agent, protocols=["1.0"], limits=build_limits(max_depth=3)) as (_, url):
        async with open_rpc(url, "message/stream", {}) as response:
            assert parse_frames(await response.text())[0]["data"]["error"]["code"] == -32009
        async with open_rpc(url, "SendStreamingMessage", [[[[]]]], Accept="text/event-stream") as response:
            assert "max_depth" in parse_frames(await response.text())[0]["data"]["error"]["message"]
