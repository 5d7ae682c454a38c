"""The client of @a2a-js/sdk against the a2a_async server with its default protocols, on all three bindings."""

from uuid import uuid4

import pytest

from a2a_async import Limits
from a2a_async.testing import serve

with_and_without_streaming = pytest.mark.parametrize("method", ["sendMessageStream", "sendMessage"])


@pytest.fixture(params=["JSONRPC", "HTTP+JSON", "GRPC"])
async def stream_call(request, run_client, agent):
    limits = Limits(heartbeat=0.02, shutdown_grace=0)
    async with serve(agent, limits=limits, grpc_address="127.0.0.1:0") as (_, url):
        yield lambda method, **params: run_client("js_sdk_client", url, request.param, method, params)


@pytest.fixture
def call_client(stream_call):
    async def collect_results(method, **params):
        return [result async for result in stream_call(method, **params)]

    return collect_results


def build_message(text, *parts, **fields):
    return {"role": "ROLE_USER", "messageId": uuid4().hex, "parts": [{"text": text}, *parts], **fields}


def assemble_parts(events):
    """Apply `events` as the specification defines: an update without `append` replaces its artifact."""
    artifacts = {}
    for event in events:
        for artifact in event.get("task", {}).get("artifacts", []):
            artifacts[artifact["artifactId"]] = artifact["parts"]
        if update := event.get("artifactUpdate"):
            artifact_id = update["artifact"]["artifactId"]
            previous_parts = artifacts[artifact_id] if update.get("append") else []
            artifacts[artifact_id] = previous_parts + update["artifact"]["parts"]
    return [part for parts in artifacts.values() for part in parts]


def assemble_text(events):
    return "".join(part["text"] for part in assemble_parts(events))


def get_state(events):
    [final_event] = events[-1].values()
    return final_event["status"]["state"].removeprefix("TASK_STATE_")


@with_and_without_streaming
async def test_client_gets_the_answer(call_client, method):
    text = "a\u2028b\x85c\r\n\ndata: é🙂"
    events = await call_client(method, message=build_message(text))
    assert (assemble_text(events), get_state(events)) == (text, "COMPLETED")
    [task] = await call_client("getTask", id=events[0]["task"]["id"])
    assert assemble_text([{"task": task}]) == text


@with_and_without_streaming
async def test_client_answers_a_paused_task(call_client, method):
    first_turn = await call_client(method, message=build_message("ask"))
    assert get_state(first_turn) == "INPUT_REQUIRED"
    second_turn = await call_client(method, message=build_message("blue", taskId=first_turn[0]["task"]["id"]))
    assert (assemble_text(second_turn), get_state(second_turn)) == ("before got blue", "COMPLETED")


@with_and_without_streaming
async def test_client_gets_a_direct_reply(call_client, method):
    [event] = await call_client(method, message=build_message("reply"))
    assert event["message"]["parts"] == [{"text": "directly"}]


async def test_client_subscribes_late(call_client, stream_call, release_events):
    [reply] = await call_client("sendMessage", message=build_message("hold"), configuration={"returnImmediately": True})
    events = []
    async for event in stream_call("resubscribeTask", id=reply["task"]["id"]):
        events.append(event)
        release_events[reply["task"]["id"]].set()
    assert (assemble_text(events), get_state(events)) == ("one two ", "COMPLETED")


async def test_client_cancels_and_lists(call_client):
    context_id = str(uuid4())
    [reply] = await call_client("sendMessage", message=build_message("ask", contextId=context_id))
    [canceled_task] = await call_client("cancelTask", id=reply["task"]["id"])
    assert canceled_task["status"]["state"] == "TASK_STATE_CANCELED"
    [page] = await call_client("listTasks", contextId=context_id)
    assert [task["id"] for task in page["tasks"]] == [canceled_task["id"]]


async def test_files_and_data_round_trip(call_client):
    parts = [{"raw": "AP/+", "filename": "a.bin", "mediaType": "image/png"}, {"data": {"snake_case": [1, None]}}]
    assert assemble_parts(await call_client("sendMessageStream", message=build_message("echo", *parts))) == parts


@pytest.mark.parametrize("method", ["getTask", "cancelTask", "resubscribeTask"])
async def test_client_decodes_errors(call_client, method):
    [error] = await call_client(method, id="missing")
    assert error["raised"].endswith("TaskNotFoundError")
