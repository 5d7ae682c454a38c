"""The cost of reading a log, and what readers get when a store rolls a log back."""

import asyncio
import copy

import pytest

from a2a_async import InputRequired, TaskState
from a2a_async.stores import MemoryStore
from a2a_async.testing import serve
from tests.agents import call_rpc, collect_events, create_agent, read_until_text, render_text


class InspectableStore(MemoryStore):
    """Counts the bytes that are read, and can lose its latest writes as Redis does after a restart."""

    read_bytes = 0

    async def read_log(self, *args):
        records = await super().read_log(*args)
        self.read_bytes += sum(len(record.data) for record in records)
        return records

    async def load_task(self, *args):
        stored = await super().load_task(*args)
        self.read_bytes += sum(map(len, stored.values.values()))
        return stored

    def save_state(self):
        self._saved_tasks = copy.deepcopy(self._tasks)

    def restore_state(self):
        self._tasks = self._saved_tasks


@pytest.mark.parametrize("stays_connected", [False, True])
async def test_a_reader_never_gets_two_runs_spliced(protocol, stays_connected):
    async def skill(task):
        if len(task.history) == 1:
            return InputRequired("Which?")
        for number in range(5 if task.message.text == "A" else 10):
            await task.write(f"{task.message.text}{number} ")
        if task.message.text == "A":
            await asyncio.Future()
        return None

    store = InspectableStore()
    async with serve(create_agent(skill), store=store) as (client, url):
        paused = await client.run_task(url, "go")
        store.save_state()
        stream = client.stream_message(url, "A", task_id=paused.id, protocol=protocol)
        events = await read_until_text(stream, "A4 ")
        if not stays_connected:
            await stream.aclose()
            stream = client.stream_task(url, paused, resume_token=stream.resume_token, protocol=protocol)
        store.restore_state()
        expected = (await client.run_task(url, "B", task_id=paused.id)).text
        assert render_text(events + await collect_events(stream)) == expected == "B0 B1 B2 B3 B4 B5 B6 B7 B8 B9 "


async def test_a_chunk_costs_few_stored_bytes():
    async def skill(task):
        for _ in range(10_000):
            await task.write("9 bytes..")

    store = InspectableStore()
    async with serve(create_agent(skill), store=store) as (client, url):
        task = await client.run_task(url, "go")
    assert (store._used_bytes - len(task.text)) / 10_000 < 25


async def test_listing_a_large_task_reads_only_its_summary():
    async def skill(task):
        await task.write("x" * 10**6)
        await task.progress("nearly")
        return InputRequired("More?")

    store = InspectableStore()
    async with serve(create_agent(skill), store=store) as (client, url):
        task = await client.run_task(url, "go", metadata={"a": 1})
        stored = await client.get_task_status(url, task)
        store.read_bytes = 0
        stored.artifacts = []
        assert await collect_events(client.list_tasks(url, context_id=task.context_id)) == [stored]
    assert store.read_bytes < 1000


async def test_a_turn_does_not_read_the_earlier_turns():
    async def skill(task):
        return InputRequired("Next?")

    store = InspectableStore()
    async with serve(create_agent(skill), store=store) as (client, url):
        task = await client.run_task(url, "go")
        message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "a"}], "taskId": task.id}
        for turn_number in range(100):
            if turn_number == 50:
                store.read_bytes = 0
            await call_rpc(url, "SendMessage", {"message": message, "configuration": {"historyLength": 0}})
        assert store.read_bytes == 0
        task = await client.get_task_status(url, task)
    assert (task.state, len(task.history)) == (TaskState.INPUT_REQUIRED, 202)
