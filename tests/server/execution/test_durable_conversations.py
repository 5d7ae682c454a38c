"""A durable skill's conversation through crashes, handovers and retries."""

import asyncio
import json
import time
import uuid
from collections import defaultdict

import pytest

from a2a_async import Retry, TaskState
from a2a_async.server.execution import recovery
from a2a_async.stores import MemoryStore, SQLiteStore, StaleWriteError, store_from_url
from tests.agents import create_agent, wait_for_state, wait_until

CONTEXT_ID = str(uuid.uuid4())


class CrashingStore(MemoryStore):
    """Rejects the first append that contains `crash_marker`, which ends its turn as a crash does."""

    def __init__(self, crash_marker):
        super().__init__()
        self.crash_marker = crash_marker

    async def append_events(self, request):
        if self.crash_marker and self.crash_marker in request.events + request.journal:
            self.crash_marker = None
            raise StaleWriteError("A simulated crash")
        await super().append_events(request)


async def submit_text(server, text):
    return await server.client.submit_task(server.url, text, context_id=CONTEXT_ID)


async def wait_for_data(server, task):
    return (await wait_for_state(server.client, server.url, task, TaskState.COMPLETED)).data


@pytest.mark.parametrize("interruption", ["crash", "handover"])
async def test_no_other_task_enters_while_the_holder_changes_owners(interruption, start_server):
    entered_texts = []
    may_continue = asyncio.Event()

    async def skill(task):
        async with task.open_conversation() as conversation:
            count = conversation.saved.get("count", 0)
            entered_texts.append(task.message.text)
            await task.run_step(may_continue.wait)
            await task.write("counted")
            conversation.saved["count"] = count + 1
        return [count]

    agent = create_agent(skill, durable=True)
    settings = {"store": CrashingStore(b"counted")} if interruption == "crash" else {}
    first_server = await start_server(agent, limits={"lease": 0.5, "shutdown_grace": 0}, **settings)
    second_server = first_server if settings else await start_server(agent, limits={"lease": 0.5})
    holder = await submit_text(first_server, "holder")
    await wait_until(lambda: entered_texts)
    waiter = await submit_text(second_server, "waiter")
    if interruption == "handover":
        await first_server.stop()
        await wait_until(lambda: len(entered_texts) > 1)
    may_continue.set()
    assert [await wait_for_data(second_server, task) for task in (holder, waiter)] == [[0], [1]]
    assert entered_texts[:2] == ["holder", "holder"]


async def test_a_replay_releases_the_lock_of_a_block_that_had_ended(start_server):
    class LockKeepingStore(CrashingStore):
        async def swap_entry(self, key, expected_version, entry):
            is_lost_release = self.crash_marker and key.startswith("lock:") and entry is None
            return bool(is_lost_release) or await super().swap_entry(key, expected_version, entry)

    async def skill(task):
        async with task.open_conversation():
            pass
        if task.message.text == "crash":
            await task.write("crash now")
            await task.run_step(asyncio.Event().wait)
        return ["entered"]

    store = LockKeepingStore(b"crash now")
    server = await start_server(create_agent(skill, durable=True), store=store, limits={"lease": 0.5})
    await submit_text(server, "crash")
    await wait_until(lambda: store.crash_marker is None)
    assert await wait_for_data(server, await submit_text(server, "other")) == ["entered"]


@pytest.mark.parametrize("crash_marker", [None, b'"write"'], ids=["retry", "crash-before-the-journal"])
async def test_a_repeated_step_appends_once_however_many_tasks_wrote_meanwhile(crash_marker, start_server):
    attempt_count = 0
    may_repeat = asyncio.Event()

    async def skill(task):
        async def append_text():
            nonlocal attempt_count
            is_repeated = task.message.text == "repeated"
            attempt_count += is_repeated
            if is_repeated and attempt_count > 1:
                await may_repeat.wait()
            async with task.open_conversation() as conversation:
                conversation.saved.setdefault("texts", []).append(task.message.text)
            if is_repeated and attempt_count == 1:
                raise ConnectionError
            return conversation.saved["texts"]

        return await task.run_step(append_text, retry=Retry(attempts=2))

    store = CrashingStore(crash_marker)
    server = await start_server(create_agent(skill, durable=True), store=store, limits={"lease": 0.5})
    repeated = await submit_text(server, "repeated")
    await wait_until(lambda: attempt_count > 1)
    for _ in range(40):
        await server.client.run_task(server.url, "other", context_id=CONTEXT_ID)
    may_repeat.set()
    await wait_for_data(server, repeated)
    assert await wait_for_data(server, await submit_text(server, "last")) == ["repeated", *["other"] * 40, "last"]


async def test_a_holder_is_recovered_although_its_waiters_fill_max_running_tasks(start_server):
    entered_texts = []
    may_continue = asyncio.Event()

    async def run_skill(task):
        async with task.open_conversation():
            entered_texts.append(task.message.text)
            await task.run_step(may_continue.wait)
        return ["done"]

    agent = create_agent(run_skill, durable=True)
    first_server = await start_server(agent)
    second_server = await start_server(agent, limits={"max_running_tasks": 1})
    await submit_text(first_server, "holder")
    await wait_until(lambda: entered_texts)
    waiter = await submit_text(second_server, "waiter")
    await first_server.stop()
    may_continue.set()
    await wait_for_data(second_server, waiter)
    assert entered_texts == ["holder", "holder", "waiter"]


async def test_recovery_timeout_of_a_holder_spans_restarts_of_the_replicas(start_server, monkeypatch):
    has_entered = asyncio.Event()

    async def run_skill(task):
        async with task.open_conversation():
            has_entered.set()
            await task.run_step(asyncio.Event().wait)

    async def other_skill(task):
        async with task.open_conversation():
            return ["entered"]

    old_server = await start_server(create_agent(run_skill, durable=True))
    holder = await submit_text(old_server, "holder")
    await has_entered.wait()
    await old_server.stop()
    new_agent = create_agent(other_skill)
    limits = {"lease": 0.5, "recovery_timeout": 600}
    first_server = await start_server(new_agent, limits=limits)
    await wait_until(lambda: first_server._engine._recovery._deadlines)
    await first_server.stop()
    monkeypatch.setattr(recovery, "time", lambda: time.time() + 600)
    second_server = await start_server(new_agent, limits=limits)
    await wait_for_state(second_server.client, second_server.url, holder, TaskState.FAILED)
    assert await wait_for_data(second_server, await submit_text(second_server, "other")) == ["entered"]


def count_tickets(entry):
    return len(json.loads(entry.value)) if entry else 0


class FreezingStore(SQLiteStore):
    """Freezes its server at the first read of a lock with two tickets. After `resume_server` it renews no lease."""

    def __init__(self, path):
        super().__init__(path)
        self.is_frozen = asyncio.Event()
        self.is_resumed = asyncio.Event()
        self.has_updated_lock = asyncio.Event()
        self.may_write = asyncio.Event()

    async def get_entry(self, key):
        if self.is_resumed.is_set() and not key.startswith("process:"):
            self.has_updated_lock.set()
        entry = await super().get_entry(key)
        if key.startswith("lock:") and count_tickets(entry) == 2:
            self.lock_key = key
            self.is_frozen.set()
            await self.is_resumed.wait()
            return await super().get_entry(key)
        return entry

    async def renew_leases(self, owners):
        await self._wait_if_frozen()
        return await super().renew_leases(owners)

    async def append_events(self, request):
        await self._wait_if_frozen()
        await super().append_events(request)

    async def resume_server(self, ticket_count):
        """Once the lock has `ticket_count` tickets, let the server update it, and then find that it lost its task."""
        while count_tickets(await super().get_entry(self.lock_key)) != ticket_count:
            await asyncio.sleep(0.005)
        self.is_resumed.set()
        await self.has_updated_lock.wait()
        self.may_write.set()

    async def _wait_if_frozen(self):
        if self.is_frozen.is_set():
            await self.may_write.wait()


@pytest.mark.parametrize(("resume_point", "ticket_count"), [("inside", 1), ("after", 0)])
async def test_a_frozen_former_owner_does_not_keep_the_lock(resume_point, ticket_count, start_server, sqlite_url):
    reached = defaultdict(asyncio.Event)
    may_pass = defaultdict(asyncio.Event)

    async def pass_point(name):
        reached[name].set()
        await may_pass[name].wait()

    async def ordinary_skill(task):
        async with task.open_conversation():
            await pass_point("ordinary")
        return ["entered"]

    async def durable_skill(task):
        async with task.open_conversation():
            await task.run_step(pass_point, "inside")
        await task.run_step(pass_point, "after")

    ordinary_server = await start_server(create_agent(ordinary_skill))
    await submit_text(ordinary_server, "first")
    await reached["ordinary"].wait()
    agent = create_agent(durable_skill, durable=True)
    store = FreezingStore(store_from_url(sqlite_url).path)
    frozen_server = await start_server(agent, store=store, limits={"lease": 0.5})
    await submit_text(frozen_server, "durable")
    await store.is_frozen.wait()
    await start_server(agent, limits={"lease": 0.5})
    may_pass["ordinary"].set()
    if resume_point == "after":
        may_pass["inside"].set()
    await reached[resume_point].wait()
    await store.resume_server(ticket_count)
    may_pass["inside"].set()
    await frozen_server.stop()
    assert await wait_for_data(ordinary_server, await submit_text(ordinary_server, "last")) == ["entered"]
