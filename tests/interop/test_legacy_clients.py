"""The clients of a2a-sdk 0.3 and fasta2a against our server."""

import asyncio
from uuid import uuid4

import msgspec
import pytest

from a2a_async import BearerAuth, Limits
from a2a_async.testing import serve

only_on_jsonrpc = pytest.mark.parametrize("binding", ["JSONRPC"])


def extend_card(card, caller):
    return msgspec.structs.replace(card, name=f"Ours, for {caller}")


@pytest.fixture
async def url(agent):
    settings = {"webhooks": True, "webhook_networks": ["127.0.0.1/32"], "extended_card": extend_card}
    settings |= {"protocols": ["1.0", "0.3", "rest-0.3", "grpc-0.3"], "grpc_address": "127.0.0.1:0"}
    limits = Limits(heartbeat=0.02, shutdown_grace=0)
    async with serve(agent, auth=BearerAuth({"secret": "ann"}), limits=limits, **settings) as served:
        yield served.url


@pytest.fixture(params=["JSONRPC", "HTTP+JSON", "GRPC"])
def binding(request):
    return request.param


@pytest.fixture
def stream_call(run_client, url, binding):
    def iterate_results(method, params=None, library="sdk", token="secret", **settings):
        settings["headers"] = {"Authorization": f"Bearer {token}"}
        settings["supported_transports"] = [binding]
        return run_client("legacy_clients", library, url, method, params, settings)

    return iterate_results


@pytest.fixture
def call_client(stream_call):
    """Return a function that gives a call's last result. For a message, that is the assembled task and an update."""

    async def get_last_result(*arguments, **settings):
        return [item async for item in stream_call(*arguments, **settings)][-1]

    return get_last_result


def build_message(text, *parts, **fields):
    return {"role": "user", "messageId": uuid4().hex, "parts": [{"text": text}, *parts], **fields}


def get_text(task):
    return "".join(part["text"] for artifact in task.get("artifacts", []) for part in artifact["parts"])


@pytest.mark.parametrize("streaming", [True, False])
async def test_sdk_gets_the_answer(call_client, streaming):
    text = "a\u2028b\x85c\r\n\ndata: é"
    task, update = await call_client("send_message", build_message(text), streaming=streaming)
    assert (task["status"]["state"], get_text(task)) == ("completed", text)
    assert update["final"] if streaming else update is None
    assert get_text(await call_client("get_task", {"id": task["id"]})) == text


async def test_sdk_reads_through_heartbeats(stream_call, release_events):
    async for task, _ in stream_call("send_message", build_message("hold")):
        if get_text(task) == "one ":
            asyncio.get_running_loop().call_later(0.1, release_events[task["id"]].set)
    assert get_text(task) == "one two "


@pytest.mark.parametrize("streaming", [True, False])
async def test_sdk_answers_a_paused_task(call_client, streaming):
    paused, _ = await call_client("send_message", build_message("ask"), streaming=streaming)
    assert paused["status"]["state"] == "input-required"
    assert paused["status"]["message"]["parts"] == [{"kind": "text", "text": "Which?"}]
    task, _ = await call_client("send_message", build_message("blue", taskId=paused["id"]), streaming=streaming)
    assert (task["status"]["state"], get_text(task)) == ("completed", "before got blue")


async def test_sdk_subscribes_late(call_client, stream_call, release_events):
    submitted, _ = await call_client("send_message", build_message("hold"), streaming=False, polling=True)
    async for task, _ in stream_call("resubscribe", {"id": submitted["id"]}):
        release_events[task["id"]].set()
    assert (task["status"]["state"], get_text(task)) == ("completed", "one two ")


async def test_sdk_cancels(call_client, binding):
    task, _ = await call_client("send_message", build_message("hold"), streaming=False, polling=True)
    assert (await call_client("cancel_task", {"id": task["id"]}))["status"]["state"] == "canceled"
    expected_code = {"JSONRPC": -32002, "HTTP+JSON": 400, "GRPC": "FAILED_PRECONDITION"}[binding]
    assert await call_client("cancel_task", {"id": task["id"]}) == {"raised": expected_code}


@pytest.mark.parametrize("streaming", [True, False])
async def test_sdk_gets_a_direct_reply(call_client, streaming):
    reply = await call_client("send_message", build_message("reply"), streaming=streaming)
    assert (reply["kind"], reply["role"], reply["parts"][0]["text"]) == ("message", "agent", "directly")


async def test_sdk_sends_and_gets_files_and_data(call_client):
    parts = [
        {"kind": "file", "file": {"bytes": "AP/+", "name": "a.bin", "mimeType": "application/octet-stream"}},
        {"kind": "file", "file": {"uri": "https://files.invalid/a.png"}},
        {"kind": "data", "data": {"snake_case": 2**60}},
    ]
    task, _ = await call_client("send_message", build_message("echo", *parts))
    assert task["artifacts"][0]["parts"] == parts


async def test_sdk_sets_a_webhook_and_gets_whole_tasks(call_client, webhook_endpoint):
    webhook_url, posts = webhook_endpoint
    webhook = {"url": webhook_url, "token": "t"}
    paused, _ = await call_client("send_message", build_message("ask"))
    added = await call_client("set_task_callback", {"taskId": paused["id"], "pushNotificationConfig": webhook})
    webhook_id = added["pushNotificationConfig"]["id"]
    fetched = await call_client("get_task_callback", {"id": paused["id"], "pushNotificationConfigId": webhook_id})
    assert (fetched["taskId"], fetched["pushNotificationConfig"]["url"]) == (paused["id"], webhook_url)
    await call_client("send_message", build_message("blue", taskId=paused["id"]))
    _, working = await posts.get()
    headers, completed = await posts.get()
    assert [working["status"]["state"], completed["status"]["state"]] == ["working", "completed"]
    assert (completed["kind"], get_text(completed), headers["X-A2A-Notification-Token"]) == (
        "task",
        "before got blue",
        "t",
    )


async def test_sdk_gets_the_extended_card(call_client):
    card = await call_client("get_card")
    assert card["name"] == "Ours, for ann"
    assert card["securitySchemes"]["bearer"].items() >= {"type": "http", "scheme": "bearer"}.items()
    assert card["security"] == [{"bearer": []}]


@only_on_jsonrpc
async def test_sdk_decodes_errors(call_client):
    completed, _ = await call_client("send_message", build_message("hi"))
    assert await call_client("get_task", {"id": "missing"}) == {"raised": -32001}
    assert await call_client("get_task", {"id": completed["id"]}, token="wrong") == {"raised": 401}
    assert await call_client("send_message", build_message("hi", taskId=completed["id"]), streaming=False) == {
        "raised": -32004
    }
    assert await call_client("send_message", build_message("hi", taskId="missing")) == {"raised": -32001}
    assert await call_client("resubscribe", {"id": completed["id"]}) == {"raised": 400}


def build_fasta2a_message(text, *parts, **fields):
    return {"role": "user", "message_id": uuid4().hex, "parts": [{"text": text}, *parts], **fields}


@only_on_jsonrpc
async def test_fasta2a_sends_and_gets(call_client):
    task = (await call_client("send_message", build_fasta2a_message("hi"), "fasta2a"))["result"]["task"]
    assert (task["status"]["state"], get_text(task)) == ("completed", "hi")
    assert (await call_client("get_task", task["id"], "fasta2a"))["result"] == task
    # fasta2a validates an error's message against its own server's text, and raises on any other.
    assert "validation error" in (await call_client("get_task", "missing", "fasta2a"))["raised"]


@only_on_jsonrpc
async def test_fasta2a_streams_and_answers(stream_call, call_client):
    events = [item["result"] async for item in stream_call("stream_message", build_fasta2a_message("ask"), "fasta2a")]
    assert events[-2]["artifact_update"]["artifact"]["parts"] == [{"text": "before "}]
    assert events[-1]["status_update"]["status"]["state"] == "input-required"
    answer = build_fasta2a_message("blue", task_id=events[0]["task"]["id"])
    assert get_text((await call_client("send_message", answer, "fasta2a"))["result"]["task"]) == "before got blue"


@only_on_jsonrpc
async def test_fasta2a_sends_and_gets_files_and_data(call_client):
    parts = [{"raw": "AP/+", "filename": "a.bin", "media_type": "image/png"}, {"data": {"state": "x"}}]
    reply = await call_client("send_message", build_fasta2a_message("echo", *parts), "fasta2a")
    assert reply["result"]["task"]["artifacts"][0]["parts"] == parts


@only_on_jsonrpc
async def test_fasta2a_gets_a_direct_reply(call_client):
    reply = await call_client("send_message", build_fasta2a_message("reply"), "fasta2a")
    assert reply["result"]["message"]["parts"] == [{"text": "directly"}]
