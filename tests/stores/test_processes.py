"""What callers see when real servers share a store, and servers or the store stop."""

import asyncio
import os
import re
import resource
import shutil
import signal
import sqlite3
import subprocess
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import pytest
from aiohttp import web

from a2a_async import (
    A2AError,
    Retry,
    TaskPushNotificationConfig,
    TaskState,
    UnavailableError,
    UnsupportedOperationError,
    WebhookReceiver,
)
from a2a_async.testing import serve_app
from tests.stores.backends import RedisServer, stop_temporarily
from tests.stores.records import poll_until
from tests.stores.streams import StreamReader, is_consecutive
from tests.support import find_free_port, require_dependency

# For a replica that is about to crash, and for the one that must detect it. That one starts after the crash, since
# it would take a stall of the first for a crash too.
SHORT_LEASE = 0.4  # seconds
CRASH_REASON = "The server running this task stopped unexpectedly"


async def test_what_was_acknowledged_or_seen_survives_kill_9(database_url, start_replica, client, tmp_path):
    server = await start_replica(database_url, lease=SHORT_LEASE)
    paused = await client.run_task(server.url, "v2", idempotency_key="once")
    reader = await StreamReader(
        client.stream_message(server.url, str(tmp_path / "never"), skill="count")
    ).wait_for_text()
    last = await client.submit_task(server.url, "", skill="idle")
    await server.kill()
    await server.start()

    failed = await reader.wait_for_end()
    assert (failed.state, failed.status.text) == (TaskState.FAILED, CRASH_REASON)
    assert is_consecutive(reader.text)
    assert (await client.get_task_status(server.url, failed)).text == reader.text
    assert (await StreamReader(client.stream_task(server.url, last)).wait_for_end()).status.text == CRASH_REASON
    assert (await client.run_task(server.url, "v2", idempotency_key="once")).id == paused.id
    assert (await client.run_task(server.url, "yes", task_id=paused.id)).text.endswith("v2: yes")
    assert [task.id async for task in client.list_tasks(server.url, state=TaskState.COMPLETED)] == [paused.id]
    await server.kill()
    assert (server.output_lines.count(f"ran {failed.id}"), server.output_lines.count(f"ran {paused.id}")) == (1, 2)


async def test_any_replica_serves_any_task(database_url, start_replica, client):
    first, second = await asyncio.gather(start_replica(database_url, lease=600), start_replica(database_url, lease=600))

    # The same message sent to both runs once, and of two answers one is accepted.
    asked, again = await asyncio.gather(
        *(client.run_task(replica.url, "v2", idempotency_key="k") for replica in (first, second))
    )
    assert (asked.id, asked.state) == (again.id, TaskState.INPUT_REQUIRED)
    answers = [client.run_task(replica.url, "yes", task_id=asked.id) for replica in (second, first)]
    outcomes = await asyncio.gather(*answers, return_exceptions=True)
    assert sum(isinstance(outcome, UnsupportedOperationError) for outcome in outcomes) == 1

    # Ask on one replica, answer on the other, and resume on the first.
    first_turn = client.stream_message(first.url, "v3")
    task = await StreamReader(first_turn).wait_for_end()
    await client.submit_task(second.url, "yes", task_id=task.id)
    rest = StreamReader(client.stream_task(first.url, task, resume_token=first_turn.resume_token))
    assert ((await rest.wait_for_end()).state, rest.text) == (TaskState.COMPLETED, "v3: yes")
    on_first, on_second = [await client.get_task_status(replica.url, task) for replica in (first, second)]
    assert on_first == on_second
    assert [message.text for message in on_first.history] == ["v3", "Deploy?", "yes"]

    # The lease is too long for its renewal to deliver this cancellation.
    reader = await StreamReader(client.stream_message(first.url, "", skill="idle")).wait_for_text()
    canceled = await client.cancel_task(second.url, reader.stream.task)
    assert (canceled.state, canceled.text) == (TaskState.CANCELED, "so far")
    await first.wait_for_output("stopped", canceled.id)
    assert (await reader.wait_for_end()).state is TaskState.CANCELED

    await asyncio.gather(first.kill(), second.kill())
    assert (first.output_lines + second.output_lines).count(f"ran {asked.id}") == 2


@contextmanager
def hold_write_lock(url):
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)) as database:
        database.execute("BEGIN IMMEDIATE")
        yield


async def test_a_frozen_owner_that_wakes_cannot_write(database_url, start_replica, client, tmp_path):
    owner = await start_replica(database_url, lease=SHORT_LEASE)
    local_reader = await StreamReader(
        client.stream_message(owner.url, str(tmp_path / "never"), skill="count")
    ).wait_for_text()
    # A process that froze inside a SQLite transaction would block every other writer.
    with hold_write_lock(database_url) if database_url.startswith("sqlite") else nullcontext():
        owner.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, owner.process.pid, os.WSTOPPED)
    other = await start_replica(database_url, lease=SHORT_LEASE)
    remote_reader = StreamReader(client.stream_task(other.url, local_reader.stream.task))
    assert (await remote_reader.wait_for_end()).status.text == CRASH_REASON
    failed = await client.get_task_status(other.url, local_reader.stream.task)

    owner.process.send_signal(signal.SIGCONT)
    await owner.wait_for_output("stopped", failed.id)
    assert (await local_reader.wait_for_end()).status.text == CRASH_REASON
    assert local_reader.text == remote_reader.text == failed.text
    assert await client.get_task_status(owner.url, failed) == failed


async def test_another_replica_takes_over_a_webhook(database_url, start_replica, client):
    events = asyncio.Queue()
    WebhookReceiver(events.put, token="secret").mount(app := web.Application())
    first = await start_replica(database_url, lease=SHORT_LEASE, webhook_timeout=1)
    async with serve_app(app) as receiver, asyncio.timeout(60):
        webhook = TaskPushNotificationConfig(url=f"{receiver}/webhook", token="secret")
        task = await client.submit_task(first.url, "", skill="idle", webhook=webhook)
        received = [await events.get() for _ in range(3)]
        await first.kill()
        second = await start_replica(database_url, lease=SHORT_LEASE, webhook_timeout=1)
        received.append(await events.get())
        assert [stored.url for stored in await client.list_webhooks(second.url, task)] == [webhook.url]
    assert [event.text for event in received[2:]] == ["so far", CRASH_REASON]
    assert [received[index].state.label for index in (0, 1, 3)] == ["submitted", "working", "failed"]


async def test_sigterm_lets_turns_finish_and_fails_those_that_do_not(database_url, start_replica, client, tmp_path):
    long_grace, no_grace, new = await asyncio.gather(
        *(start_replica(database_url, lease=600, shutdown_grace=grace) for grace in (600, 0, 0))
    )
    finishing = await client.submit_task(long_grace.url, str(tmp_path / "finish"), skill="count")
    reader = await StreamReader(client.stream_message(no_grace.url, "", skill="idle")).wait_for_text()
    long_grace.process.terminate()
    no_grace.process.terminate()
    await poll_until(lambda: get_error(client.get_task_status(long_grace.url, finishing)))
    (tmp_path / "finish").touch()
    assert [await long_grace.process.wait(), await no_grace.process.wait()] == [0, 0]
    assert (await client.get_task_status(new.url, finishing)).state is TaskState.COMPLETED
    unfinished = await client.get_task_status(new.url, (await reader.wait_for_end()).id)
    assert (unfinished.text, unfinished.status.text) == ("so far", "The server shut down before the task finished")


async def get_error(call):
    try:
        await call
    except A2AError as error:
        return error


@pytest.fixture
def database_server(request, database_url):
    """The server of `database_url`."""
    scheme = database_url.partition(":")[0]
    return request.getfixturevalue("redis_server" if scheme == "redis" else scheme)


@pytest.mark.parametrize("database_url", ["postgresql", "mysql", "redis"], indirect=True)
async def test_a_turn_outlasts_a_database_restart(database_url, database_server, start_replica, client, tmp_path):
    server = await start_replica(database_url, lease=SHORT_LEASE)
    reader = await StreamReader(
        client.stream_message(server.url, str(tmp_path / "finish"), skill="count")
    ).wait_for_text()
    task = reader.stream.task
    with stop_temporarily(database_server):
        for call in (client.submit_task(server.url, "lost"), client.get_task_status(server.url, task)):
            with pytest.raises(UnavailableError, match="unavailable"):
                await call
        (tmp_path / "finish").touch()
        await server.wait_for_output("stopped", task.id)
        assert reader.stream.task.state is TaskState.WORKING  # Its end is not stored, so no reader has seen it.
    assert (await reader.wait_for_end()).state is TaskState.COMPLETED
    assert is_consecutive(reader.text)
    assert [listed.text async for listed in client.list_tasks(server.url, include_artifacts=True)] == [reader.text]


async def test_a_full_disk_stops_a_turn_and_service_returns(start_replica, client, tmp_path):
    require_dependency(hasattr(resource, "prlimit"), "Linux")
    server = await start_replica(f"sqlite:///{tmp_path}/tasks.db", lease=SHORT_LEASE, store_timeout=0.3)
    stream = client.stream_message(server.url, "never", skill="count", metadata={"padding": 50_000})
    reader = await StreamReader(stream).wait_for_text()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    with pytest.raises(UnavailableError, match="unavailable"):
        await client.submit_task(server.url, "lost")
    await server.wait_for_output("stopped", stream.task.id)
    assert (await client.get_task_status(server.url, stream.task)).state is TaskState.WORKING
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, limits)
    assert (await reader.wait_for_end()).state is TaskState.FAILED
    assert [listed.text async for listed in client.list_tasks(server.url, include_artifacts=True)] == [reader.text]
    assert (await client.run_task(server.url, "v2")).state is TaskState.INPUT_REQUIRED


async def test_no_reader_hangs_when_redis_restarts_without_its_last_writes(start_replica, client, tmp_path):
    with RedisServer(tmp_path) as redis:
        server = await start_replica(redis.url, lease=SHORT_LEASE)
        reader = await StreamReader(client.stream_message(server.url, "never", skill="count")).wait_for_text()
        redis.execute_command("SAVE")
        saved = await client.get_task_status(server.url, reader.stream.task)
        while len(reader.text) < len(saved.text) + 20:
            await reader.wait_for_text()
        redis.kill()
        redis.start()
        failed = await reader.wait_for_end()
        assert (failed.state, failed.status.text) == (TaskState.FAILED, CRASH_REASON)


@contextmanager
def run_nginx(directory, replicas):
    """Runs the configuration that the docs give, and yields its URL."""
    program = require_dependency(shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin"), "nginx")
    page = (Path(__file__).parents[2] / "docs" / "deploying.md").read_text()
    site = re.search(r"```nginx\n(.*?)```", page, re.DOTALL)[1]
    addresses = iter(f"127.0.0.1:{replica.port}" for replica in replicas)
    site = re.sub(r"10\.0\.0\.\d+:8080", lambda _: next(addresses), site)
    site = site.replace("listen 80;", f"listen 127.0.0.1:{(port := find_free_port())};")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    paths = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    main = "daemon off; master_process off; pid nginx.pid; error_log stderr crit; events {}"
    (directory / "nginx.conf").write_text(f"{main} http {{ access_log off; {paths} {site} }}")
    with subprocess.Popen([program, "-p", directory, "-c", "nginx.conf", "-e", "stderr"]) as process:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.parametrize("database_url", ["postgresql", "redis"], indirect=True)
async def test_no_reader_behind_nginx_loses_or_repeats_an_event(
    database_url, database_server, start_replica, client, tmp_path
):
    replicas = await asyncio.gather(*(start_replica(database_url, lease=lease) for lease in (600, 1, 1)))
    stable_replica, *killed_replicas = replicas
    finish = tmp_path / "finish"
    with run_nginx(tmp_path, replicas) as url:
        await client.discover(url, retry=Retry(patience=20))
        readers = {}
        for owner in replicas:
            task = await client.submit_task(owner.url, str(finish), skill="count")
            # Round robin puts some reader of every task on every replica.
            for protocol in ("1.0", "rest", "0.3", "plain"):
                readers[await StreamReader(client.stream_task(url, task, protocol=protocol)).wait_for_text()] = owner

        async def wait_for_all_readers():
            for _ in range(3):
                await asyncio.gather(*(reader.wait_for_text() for reader in readers))

        await killed_replicas[0].kill()
        await killed_replicas[0].start()
        await wait_for_all_readers()
        database_server.kill()
        database_server.start()
        await wait_for_all_readers()
        await killed_replicas[1].kill()
        await wait_for_all_readers()
        finish.touch()
        for reader, owner in readers.items():
            task = await reader.wait_for_end()
            assert task.state is (TaskState.COMPLETED if owner is stable_replica else TaskState.FAILED)
            assert is_consecutive(reader.text)
            assert reader.text == (await client.get_task_status(url, task)).text
