"""Helpers that fill a store and read it back."""

import asyncio

from msgspec.structs import replace

from a2a_async.model import TaskState
from a2a_async.stores import AppendRequest, Head

NOW = 1_800_000_000 * 10**6
MISSING_HEAD = Head("", "context", "scope", "skill", TaskState.WORKING, NOW, 0, 1, 0, "", 0.0, 0, "run")
COMPLETED = {"state": TaskState.COMPLETED, "owner": "", "expires": 100.0}


async def append_to(store, head, *events, journal=b"", values=None, webhook=None, **changes):
    """Append as the task's owner, and return the new head. With `journal`, there may be no event."""
    events = events or ([] if journal else [b"event"])
    record = b"".join(events)
    size = head.size + len(record) + len(journal)
    new_head = replace(head, position=head.position + len(events), size=size, version=head.version + 1, **changes)
    await store.append_events(AppendRequest(new_head, head.owner, record, journal, values, webhook))
    return new_head


async def create_task(store, task_id="t", *events, **changes):
    return await append_to(store, replace(MISSING_HEAD, id=task_id), *events, **{"owner": "turn", **changes})


async def read_all(read_records, task_id="t", after=0):
    """Concatenate the records that `store.read_log` or `store.read_journal` has after a position."""
    data = b""
    while records := await read_records(task_id, after, 2**30):
        data += b"".join(record.data for record in records)
        after = records[-1].end
    return data


async def poll_until(check):
    """Return the first true result of `await check()`, for a condition that the store does not signal."""
    async with asyncio.timeout(20):
        while not (result := await check()):
            await asyncio.sleep(0.01)
    return result
