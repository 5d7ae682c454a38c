"""Records what real servers store in the current format: python -m tests.stores.formats.write

It writes a dump of each kind of database, and beside it a manifest of the ids and tokens that callers were given. The
files of a released format never change. Format 1 has the basic and the resumable tasks in separate dumps.
"""

import asyncio
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from aiohttp import web

from a2a_async import A2AClient, TaskArtifactUpdateEvent, TaskPushNotificationConfig
from a2a_async.stores.sql.schema import FORMAT
from a2a_async.testing import serve
from tests.stores.backends import MySQLServer, PostgresServer, RedisServer, SQLiteFile
from tests.stores.formats import dumps
from tests.stores.formats.agent import NAMESPACE_OPTIONS, RETENTION, create_durable_server
from tests.stores.replica import TOKEN, Replica, create_server
from tests.stores.streams import StreamReader, serve_receiver, subscribe_after

DELIVERED_EVENT_COUNT = 4


async def store_basic_tasks(client, store):
    """Leave a paused task, a completed one with a delivered webhook, and one whose server crashed."""

    async def accept_event(request):
        return web.Response()

    server = await Replica(store, **RETENTION).start()
    try:
        async with serve_receiver(accept_event) as receiver_url:
            await client.run_task(server.url, "v2 é", idempotency_key="once")
            webhook = TaskPushNotificationConfig(id="hook", url=f"{receiver_url}/webhook", token="secret")
            await client.run_task(server.url, "never", skill="count", metadata={"last": 33}, webhook=webhook)
            await client.submit_task(server.url, "", skill="idle")
            await asyncio.sleep(5)  # The deliveries finish, so that opening the dump sends nothing.
    finally:
        await server.kill()


async def store_streamed_task(client, url):
    """Leave a completed task, and return a resume token from its middle and all its events with their ids."""
    text = ""
    stream = client.stream_message(url, "never", skill="count", metadata={"last": 39})
    async for event in stream:
        text += event.text if isinstance(event, TaskArtifactUpdateEvent) else ""
        if text.endswith("9 "):
            break
    manifest = {"task_id": stream.task.id, "resume_token": stream.resume_token, "text_before_token": text}
    await stream.aclose()
    return {**manifest, "events": await subscribe_after(url, stream.task.id, "0")}


async def store_undelivered_webhook(client, url):
    """Leave a completed task whose webhook's receiver failed after DELIVERED_EVENT_COUNT events."""
    event_ids = []
    has_failed = asyncio.Event()

    async def receive_event(request):
        if len(event_ids) == DELIVERED_EVENT_COUNT:
            has_failed.set()
            return web.Response(status=503)
        event_ids.append(request.headers["A2A-Event-ID"])
        return web.Response()

    async with serve_receiver(receive_event) as receiver_url:
        webhook = TaskPushNotificationConfig(id="late", url=f"{receiver_url}/webhook", token="secret")
        task = await client.run_task(url, "never", skill="count", metadata={"last": 5}, webhook=webhook)
        await has_failed.wait()
    return {"task_id": task.id, "port": int(receiver_url.rpartition(":")[2]), "delivered_event_ids": event_ids}


async def store_resumable_tasks(client, store):
    async with serve(create_server(store, limits=RETENTION, namespace="Other é")) as (_, url):
        other = await client.run_task(url, "other")
    async with serve(create_server(store, limits=RETENTION, namespace="Resumable")) as (_, url):
        answered = await client.run_task(url, "v3")
        await client.run_task(url, "yes", task_id=answered.id, idempotency_key="answer")
        paused_stream = client.stream_message(url, "v4 \0\U0001f600")
        paused = await StreamReader(paused_stream).wait_for_end()
        return {
            "namespace": "Resumable",
            "other_namespace": {"namespace": "Other é", "task_id": other.id},
            "answered": {"task_id": answered.id, "idempotency_key": "answer"},
            "paused": {"task_id": paused.id, "resume_token": paused_stream.resume_token},
            "streamed": await store_streamed_task(client, url),
            "undelivered": await store_undelivered_webhook(client, url),
        }


async def store_durable_tasks(client, store, namespace):
    """Leave a durable task that is paused at `request_input`, a conversation, and a log of several records."""
    async with serve(create_durable_server(store, namespace)) as (_, url):
        paused = await client.run_task(url, "v5", skill="release")
        greeting = await client.run_task(url, "hello " * 200, skill="chat")
    return {"task_id": paused.id, "text": paused.text, "context_id": greeting.context_id}


async def write_dump(suffix, store, generate_lines):
    async with A2AClient(auth_token=TOKEN) as client:
        await store_basic_tasks(client, store)
        manifest = await store_resumable_tasks(client, store)
        manifest["durable"] = {name: await store_durable_tasks(client, store, name) for name in NAMESPACE_OPTIONS}
    (dumps.DIRECTORY / f"{FORMAT}.{suffix}").write_text("\n".join(generate_lines()) + "\n", "utf-8")
    (dumps.DIRECTORY / f"{FORMAT}.{suffix}.json").write_text(json.dumps(manifest) + "\n", "utf-8")


async def main():
    with (
        TemporaryDirectory() as directory,
        RedisServer(directory) as redis,
        PostgresServer() as postgresql,
        MySQLServer() as mysql,
    ):
        file = SQLiteFile(Path(directory, "tasks.db"))
        postgresql_url = postgresql.create_database()
        mysql_url = mysql.create_database()
        await asyncio.gather(
            write_dump("sql", file.url, lambda: dumps.dump_sqlite(file)),
            write_dump("postgresql", postgresql_url, lambda: dumps.dump_postgresql(postgresql, postgresql_url)),
            write_dump("mysql", mysql_url, lambda: dumps.dump_mysql(mysql, mysql_url)),
            write_dump("redis", redis.url, lambda: dumps.dump_redis(redis)),
        )


if __name__ == "__main__":
    asyncio.run(main())
