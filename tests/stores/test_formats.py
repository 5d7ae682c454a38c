"""Every release must serve the databases that earlier ones wrote. `formats/write.py` says what they hold."""

import asyncio
import json
from types import SimpleNamespace

import pytest
from aiohttp import web

from a2a_async import TaskState
from a2a_async.testing import serve
from tests.stores.backends import SQLiteFile
from tests.stores.formats.agent import NAMESPACE_OPTIONS, create_durable_server
from tests.stores.formats.dumps import DIRECTORY, restore_on_server, restore_redis, restore_sqlite
from tests.stores.replica import create_server
from tests.stores.streams import StreamReader, serve_receiver, subscribe_after

FORMAT_2_DUMPS = ["2.sql", "2.postgresql", "2.mysql", "2.redis"]


def read_manifest(name):
    return json.loads((DIRECTORY / f"{name}.json").read_text("utf-8"))


def restore_dump(request, name, *replacements):
    """Return the URL of a database with the content of the dump `name`."""
    if name.endswith(".sql"):
        return restore_sqlite(name, SQLiteFile(request.getfixturevalue("tmp_path") / "tasks.db"), *replacements).url
    if name.endswith(".redis"):
        return restore_redis(name, request.getfixturevalue("redis_server"), *replacements).url
    return restore_on_server(name, request.getfixturevalue(name.rpartition(".")[2]), *replacements)


def build_count(last):
    return "".join(f"{number} " for number in range(last + 1))


@pytest.mark.parametrize("name", ["1.sql", "1.redis", *FORMAT_2_DUMPS])
async def test_tasks_in_every_state_are_served(name, request, client):
    async with serve(create_server(restore_dump(request, name), limits={"lease": 0.4})) as (_, url):
        tasks = {task.history[0].text: task async for task in client.list_tasks(url, include_artifacts=True)}
        assert tasks.keys() == {"v2 é", "never", ""}
        paused = tasks["v2 é"]
        completed = tasks["never"]
        orphaned = tasks[""]

        assert (completed.state, completed.text) == (TaskState.COMPLETED, build_count(33))
        replayed = [event async for event in client.stream_task(url, completed)]
        assert "".join(event.text for event in replayed[1:]) == build_count(33)
        assert [webhook.id for webhook in await client.list_webhooks(url, completed)] == ["hook"]

        assert (await client.submit_task(url, "v2 é", idempotency_key="once")).id == paused.id
        assert (await client.run_task(url, "yes", task_id=paused.id)).text.endswith("v2 é: yes")
        completed_ids = {task.id async for task in client.list_tasks(url, state=TaskState.COMPLETED)}
        assert completed_ids == {paused.id, completed.id}

        async for _ in (stream := client.stream_task(url, orphaned, timeout=20)):
            pass
        assert (stream.task.state, stream.task.text) == (TaskState.FAILED, "so far")


@pytest.fixture(params=["1-resume.sql", "1-resume.redis", *FORMAT_2_DUMPS])
async def restored_server(request):
    """A server on a dump: its `url`, the `deliveries` to its webhook, and the sections of the dump's manifest."""
    manifest = read_manifest(request.param)
    deliveries = asyncio.Queue()

    async def receive_event(request):
        assert request.headers["X-A2A-Notification-Token"] == "secret"
        deliveries.put_nowait((request.headers["A2A-Event-ID"], await request.json()))
        return web.Response()

    async with serve_receiver(receive_event) as receiver_url:
        replacement = (f"http://127.0.0.1:{manifest['undelivered']['port']}", receiver_url)
        database_url = restore_dump(request, request.param, replacement)
        server = create_server(database_url, limits={"lease": 0.4}, namespace=manifest.get("namespace", "Worker"))
        async with serve(server) as (_, url):
            yield SimpleNamespace(**manifest, url=url, database_url=database_url, deliveries=deliveries)


async def test_event_ids_and_resume_tokens_continue_their_streams(restored_server, client):
    task_id = restored_server.streamed["task_id"]
    events = restored_server.streamed["events"]
    for index in (0, 11, len(events) - 2):
        assert await subscribe_after(restored_server.url, task_id, events[index][0]) == events[index + 1 :]
    stream = client.stream_task(restored_server.url, task_id, resume_token=restored_server.streamed["resume_token"])
    assert restored_server.streamed["text_before_token"] + "".join(
        [event.text async for event in stream]
    ) == build_count(39)

    await client.submit_task(restored_server.url, "yes", task_id=restored_server.paused["task_id"])
    stream = client.stream_task(
        restored_server.url, restored_server.paused["task_id"], resume_token=restored_server.paused["resume_token"]
    )
    assert (await StreamReader(stream).wait_for_end()).text.split() == ["planned.", "v4", "\0\U0001f600:", "yes"]


async def test_a_webhook_gets_exactly_its_undelivered_events(restored_server):
    task_id = restored_server.undelivered["task_id"]
    events = await subscribe_after(restored_server.url, task_id, "0")
    delivered_ids = restored_server.undelivered["delivered_event_ids"]
    delivered_count = len(delivered_ids)
    for position, (_, event) in enumerate(events[delivered_count:], delivered_count + 1):
        expected_id = delivered_ids[0].replace(f"{task_id}.1", f"{task_id}.{position}")
        assert await asyncio.wait_for(restored_server.deliveries.get(), 20) == (expected_id, event)
    assert position == 10


async def test_an_answers_idempotency_key_and_a_second_namespace_are_kept(restored_server, client):
    repeated = await client.run_task(restored_server.url, "yes", **restored_server.answered)
    assert (repeated.state, repeated.text.split()) == (TaskState.COMPLETED, ["planned.", "v3:", "yes"])
    other = restored_server.other_namespace
    async with serve(create_server(restored_server.database_url, limits={}, namespace=other["namespace"])) as (_, url):
        assert [task.id async for task in client.list_tasks(url)] == [other["task_id"]]


@pytest.mark.parametrize("name", FORMAT_2_DUMPS)
async def test_durable_tasks_and_conversations_continue_with_and_without_encryption(name, request, client):
    database_url = restore_dump(request, name)
    for namespace in NAMESPACE_OPTIONS:
        stored = read_manifest(name)["durable"][namespace]
        async with serve(create_durable_server(database_url, namespace)) as (_, url):
            deployed = await client.run_task(url, "deployed", task_id=stored["task_id"])
            tag = stored["text"].split()[1].removesuffix(".")
            assert deployed.text.split() == ["built", f"{tag}.", "deployed", tag]
            answer = await client.run_task(url, "again", skill="chat", context_id=stored["context_id"])
            assert answer.text == "hello " * 200 + " 2"
