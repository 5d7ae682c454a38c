"""What every store promises the engine."""

import asyncio
import itertools
import random

import pytest
from msgspec.structs import replace

from a2a_async.model import TaskState
from a2a_async.stores import REVOKED, Entry, Query, StaleWriteError, StoredTask, WebhookRecord
from tests.stores.records import COMPLETED, NOW, append_to, create_task, poll_until, read_all

SPECIAL_STRINGS = [
    "a b",
    "*",
    "{x}",
    "a:b",
    "'; --",
    '"',
    "%_",
    "a\0b",
    "\r\n",
    "é",
    "\U0001f600",
    "1",
    "1.0",
    "a",
    "A",
    "a ",
    "\U0001f600" * 256,
]


async def list_due_ids(store, limit):
    return [head.id for head in await store.list_due_tasks(limit)]


async def test_a_task_round_trips(store):
    head = await create_task(store, "t", b"one", bytes(range(256)), durable=True)
    head = await append_to(
        store, head, b"three", updated=NOW + 1, turn_start=3, run="next", wake_time=1.8e9 + 0.25, **COMPLETED
    )
    assert await store.get_head("t") == head
    assert await store.load_task("t", ["saved"]) == await store.load_task("t", []) == StoredTask(head, {})
    assert await read_all(store.read_log) == b"one" + bytes(range(256)) + b"three"
    assert await read_all(store.read_journal) == b""


@pytest.mark.parametrize("name", ["missing", "", "\udcff", "t\0", "T", "t ", "*"])
async def test_an_unknown_name_finds_nothing(store, name):
    await create_task(store)
    await store.revoke_owner(name)
    await store.delete_webhook(name, name)
    store.watch_task(name)
    store.unwatch_task(name)
    assert await store.get_head(name) is None
    assert await store.load_task(name, ["saved"]) is None
    assert await read_all(store.read_log, name) == await read_all(store.read_journal, name) == b""
    assert await store.list_webhooks(name) == []
    assert await store.list_heads(Query(name, 10, context_id=name, before=(NOW, name))) == ([], 0)
    assert (await store.get_head("t")).owner == "turn"


async def test_every_string_is_data(store):
    for text in SPECIAL_STRINGS:
        head = await create_task(store, text, text.encode(), context_id=text, scope=text, skill=text, owner=text[:8])
        await store.put_webhook(hook := WebhookRecord(text, text, b"\xff\0", 0))
        assert await store.list_heads(Query(text, 10, context_id=text)) == ([head], 1)
        assert await read_all(store.read_log, text) == text.encode()
        assert await store.renew_leases({text: text[:8]}) == []
        assert await store.list_due_webhooks(10) == [(text, text)]
        assert await store.acquire_webhook_lease(text, text, "holder", 0, 60) == hook
        assert await store.list_webhooks(text) == [hook]


async def test_names_that_join_to_the_same_text_stay_apart(store):
    names = [("a", "b:c"), ("a:b", "c"), ("a:", "bc"), ("a", "working"), ("a:1:b", "b")]
    heads = [await create_task(store, f"{s}|{c}", scope=s, context_id=c) for s, c in names]
    for head in heads:
        assert await store.list_heads(Query(head.scope, 10, context_id=head.context_id)) == ([head], 1)


@pytest.mark.parametrize("max_bytes", [0, 5000, 2**30])
async def test_reading_starts_at_any_position_and_stops_at_max_bytes(store, max_bytes):
    events = [b"%0500d" % number for number in range(60)]
    head = await create_task(store, "t", events[0])
    for start, end in itertools.pairwise([1, 2, 9, 10, 11, 30, *range(31, 61)]):
        head = await append_to(store, head, *events[start:end])
    for position in range(60):
        records = await store.read_log("t", position, max_bytes)
        start = records[0].end - len(records[0].data) // 500
        assert start <= position < records[0].end
        assert b"".join(record.data for record in records) == b"".join(events[start : records[-1].end])
        assert len(records) == 1 or sum(len(record.data) for record in records[:-1]) < max_bytes
    assert await store.read_log("t", 60, max_bytes) == await store.read_log("t", 10**30, max_bytes) == []


async def test_large_records_and_values_round_trip(store):
    data = random.randbytes(10 * 2**20)
    head = await create_task(store, "t", data, journal=data, values={"saved": data})
    assert await read_all(store.read_log) == await read_all(store.read_journal) == data
    assert await store.load_task("t", ["saved"]) == StoredTask(head, {"saved": data})


async def test_the_journal_takes_no_log_position(store):
    head = await create_task(store, "t", b"a", journal=b"1")
    head = await append_to(store, head, journal=b"2")
    head = await append_to(store, head, b"b")
    head = await append_to(store, head, b"c", journal=b"\0\xff")
    assert (head.position, head.version) == (3, 4)
    assert await read_all(store.read_log) == b"abc"
    assert await read_all(store.read_journal) == b"12\0\xff"
    assert (await store.read_journal("t", 3, 0))[0].end == 4
    assert await store.read_journal("t", 4, 0) == []


async def test_a_webhook_is_stored_with_the_append(store):
    webhook = WebhookRecord("t", "w", b"config", 0)
    await create_task(store, webhook=webhook)
    assert await store.list_webhooks("t") == [webhook]
    assert await store.list_due_webhooks(9) == [("t", "w")]


async def test_values_stay_until_replaced_or_deleted(store):
    names = ["checkpoint", "saved", "head"]
    head = await create_task(store, values={"checkpoint": b"first", "saved": b"secret", "head": b"\0"})
    head = await append_to(store, head)
    assert await store.load_task("t", ["saved"]) == StoredTask(head, {"saved": b"secret"})
    head = await append_to(store, head, values={"checkpoint": b"second", "head": b""})
    assert await store.load_task("t", names) == StoredTask(head, {"checkpoint": b"second", "saved": b"secret"})


@pytest.mark.parametrize(
    "wrong",
    [{"version": 0, "owner": ""}, {"version": 1}, {"version": 3}, {"owner": "x"}, {"owner": ""}, {"id": "other"}],
)
async def test_a_stale_append_writes_nothing(store, wrong):
    head = await append_to(store, await create_task(store, "t", b"1"), b"2")
    webhook = WebhookRecord("t", "w", b"x", 0)
    with pytest.raises(StaleWriteError):
        await append_to(store, replace(head, **wrong), b"x", journal=b"x", values={"saved": b"x"}, webhook=webhook)
    assert await store.load_task("t", ["saved"]) == StoredTask(head, {})
    assert await read_all(store.read_log) == b"12"
    assert await store.read_journal("t", 0, 0) == await store.list_webhooks("t") == []
    assert await store.get_head("other") is None


async def test_the_same_append_again_is_stale(store):
    head = await create_task(store)
    await append_to(store, head)
    with pytest.raises(StaleWriteError):
        await append_to(store, head)


async def test_of_concurrent_appends_exactly_one_wins(store):
    paused = await create_task(store, state=TaskState.INPUT_REQUIRED, owner="")
    answers = [append_to(store, paused, b"%d" % n, owner=str(n)) for n in range(20)]
    outcomes = await asyncio.gather(*answers, return_exceptions=True)
    (winner,) = [outcome for outcome in outcomes if not isinstance(outcome, StaleWriteError)]
    assert await store.get_head("t") == winner
    assert await read_all(store.read_log) == b"event" + winner.owner.encode()


async def test_many_tasks_at_once_keep_their_own_order(store):
    async def write_task(task_id):
        head = await create_task(store, task_id, task_id.encode())
        for n in range(3):
            head = await append_to(store, head, b"%d" % n)
        return await read_all(store.read_log, task_id)

    ids = [f"task-{n}" for n in range(300)]
    assert await asyncio.gather(*map(write_task, ids)) == [task_id.encode() + b"012" for task_id in ids]


@pytest.mark.parametrize("iteration_count", range(4))
async def test_a_cancelled_append_is_whole_or_absent_and_affects_no_other(store, iteration_count):
    cancelled = asyncio.create_task(create_task(store, "cancelled", b"1", b"2"))
    other = asyncio.create_task(create_task(store, "other"))
    for _ in range(iteration_count):
        await asyncio.sleep(0)
    cancelled.cancel()
    assert await other == await store.get_head("other")
    head = await store.get_head("cancelled")
    events = await read_all(store.read_log, "cancelled")
    assert (head and head.position, events) in [(None, b""), (2, b"12")]


async def test_lists_agree_with_a_plain_filter(store):
    choose = random.Random(5).choice
    # Times that tie, and times on both sides of every round number of microseconds.
    times = [
        (NOW >> 36 << 36) + sign * 2**bit + d
        for bit in (0, 19, 20, 27, 28, 36, 37)
        for sign in (1, -1)
        for d in (-1, 0)
    ]
    states = [TaskState.WORKING, TaskState.COMPLETED, TaskState.INPUT_REQUIRED]

    async def simulate_task(task_id):
        head = await create_task(store, task_id, scope=choose("ab"), context_id=choose("xy"), updated=choose(times))
        while not head.state.terminal and choose([True, True, False]):
            state = choose(states)
            updated = choose([head.updated, *times[::4]])
            head = await append_to(store, head, state=state, updated=updated, owner="" if state.inactive else "turn")
        return head

    heads = await asyncio.gather(*(simulate_task(f"{choose(SPECIAL_STRINGS[:-1])}{n}") for n in range(200)))
    heads.sort(key=lambda head: (head.updated, head.id), reverse=True)
    for context, state, since in itertools.product([None, "x"], [None, *states], [-(10**20), *times, 10**20]):
        expected = [
            head
            for head in heads
            if head.scope == "a"
            and context in (None, head.context_id)
            and state in (None, head.state)
            and head.updated >= since
        ]
        query = Query("a", 30, context, state, since)
        for start in range(0, len(expected) + 1, 30):
            before = (expected[start - 1].updated, expected[start - 1].id) if start else None
            assert await store.list_heads(replace(query, before=before)) == (
                expected[start : start + 30],
                len(expected),
            )


async def test_a_revoked_turn_cannot_write_or_renew(store):
    head = await create_task(store)
    await create_task(store, "other")
    await store.revoke_owner("t")
    await store.listener.wait_for_call("signal", "t")
    assert await store.get_head("t") == replace(head, owner=REVOKED)
    assert await store.list_heads(Query("scope", 1)) == ([replace(head, owner=REVOKED)], 2)
    assert await store.renew_leases({"t": "turn", "other": "turn", "gone": "turn"}) == ["t", "gone"]
    with pytest.raises(StaleWriteError):
        await append_to(store, head)
    ended = await append_to(store, replace(head, owner=REVOKED), **COMPLETED)
    await store.revoke_owner("t")
    assert await store.get_head("t") == ended


async def test_leases_expire_oldest_first_and_end_with_the_turn(unopened_store, open_store):
    store = await open_store(unopened_store, lease=0)
    heads = {task_id: await create_task(store, task_id) for task_id in "cbad"}
    await append_to(store, heads["d"], **COMPLETED)
    await store.revoke_owner("b")
    assert await list_due_ids(store, 10) == ["c", "b", "a"]
    await store.renew_leases({"c": "turn", "a": "impostor"})
    assert await list_due_ids(store, 2) == ["b", "a"]


async def test_a_fresh_lease_is_not_due(store):
    await append_to(store, await create_task(store, "answered", owner=""), owner="next")
    await create_task(store)
    assert await store.renew_leases({"t": "turn"}) == await store.renew_leases({}) == []
    assert await list_due_ids(store, 10) == []


async def test_expiry_removes_what_is_due_and_nothing_else(store):
    await asyncio.gather(
        *(create_task(store, f"old-{n}", journal=b"x", values={"saved": b"x"}, **COMPLETED) for n in range(250))
    )
    await store.put_webhook(WebhookRecord("old-0", "h", b"", 0))
    paused = {"state": TaskState.INPUT_REQUIRED, "owner": "", "expires": 50.0}
    await create_task(store, "forgotten", **paused)
    answered = await create_task(store, "answered", **paused)
    answered = await append_to(store, answered, state=TaskState.WORKING, owner="next", expires=0.0)
    recent = await create_task(store, "recent", **COMPLETED | {"expires": 101.0})
    await store.delete_expired(100)
    assert await store.list_heads(Query("scope", 10)) == ([recent, answered], 2)
    assert await store.list_heads(Query("scope", 10, "context", TaskState.COMPLETED)) == ([recent], 1)
    assert await store.get_head("old-0") is None
    assert await read_all(store.read_log, "old-0") == await read_all(store.read_journal, "old-0") == b""
    assert await store.list_webhooks("old-0") == await store.list_due_webhooks(9) == []


async def test_a_task_with_no_owner_is_due_at_its_wake_time(store):
    for task_id, wake_time in {"second": 2.0, "later": 1e11, "first": 1.0, "never": 0.0}.items():
        await append_to(store, await create_task(store, task_id), journal=b"sleep", owner="", wake_time=wake_time)
    first, second = await store.list_due_tasks(10)
    assert (first, second) == (await store.get_head("first"), await store.get_head("second"))
    await append_to(store, first, journal=b"wake", owner="next", wake_time=0.0)
    await append_to(store, second, wake_time=0.0, **COMPLETED)
    assert await store.list_due_tasks(10) == []


async def test_a_signal_reaches_the_sender(store):
    await store.broadcast_signal("conversation:abc")
    assert await store.listener.wait_for_call("signal", "conversation:abc") == []


async def test_of_concurrent_swaps_exactly_one_wins(store):
    version = ""
    for generation in "ab":
        entries = [Entry(b"\0%d" % number, f"{generation}{number}", 100.0) for number in range(5)]
        outcomes = await asyncio.gather(*(store.swap_entry("kind:key", version, entry) for entry in entries))
        assert sorted(outcomes) == [False] * 4 + [True]
        assert await store.get_entry("kind:key") == entries[outcomes.index(True)]
        version = entries[outcomes.index(True)].version
    assert await store.get_entry("kind:KEY") is await store.get_entry("kind:key ") is None
    assert not await store.swap_entry("kind:key", "stale", None)
    assert await store.swap_entry("kind:key", version, None)
    assert not await store.swap_entry("kind:key", version, entries[0])
    assert await store.get_entry("kind:key") is None


async def test_an_entry_stays_until_its_latest_expiry(store):
    await store.swap_entry("kind:long", "", Entry(b"", "1", 50.0))
    await store.swap_entry("kind:long", "1", renewed := Entry(bytes(9 * 2**20), "2", 101.0))
    await store.swap_entry("kind:short", "", Entry(b"", "1", 100.0))
    await store.delete_expired(99)
    assert await store.get_entry("kind:short") == Entry(b"", "1", 100.0)
    await store.delete_expired(100)
    assert await store.get_entry("kind:short") is None
    assert await store.get_entry("kind:long") == renewed


async def test_webhooks_are_added_replaced_and_removed(store):
    await store.put_webhook(WebhookRecord("t", "early", b"", 0))
    await create_task(store)
    for webhook_id in "bca":
        await store.put_webhook(WebhookRecord("t", webhook_id, b"old", 1))
    await store.acquire_webhook_lease("t", "b", "me", 5, 60)
    await store.put_webhook(WebhookRecord("t", "b", b"new", 9))
    await store.delete_webhook("t", "c")
    assert await store.list_webhooks("t") == [WebhookRecord("t", "a", b"old", 1), WebhookRecord("t", "b", b"new", 5)]
    assert await store.list_due_webhooks(10) == [("t", "a")]
    assert await store.acquire_webhook_lease("t", "b", "rival", 0, 60) is None
    assert await store.acquire_webhook_lease("t", "c", "me", 0, 60) is None


async def test_one_holder_delivers_at_a_time(store):
    await create_task(store)
    await store.put_webhook(WebhookRecord("t", "h", b"", 1))
    assert await store.acquire_webhook_lease("t", "h", "a", 3, 60) == WebhookRecord("t", "h", b"", 3)
    await store.release_webhook_lease("t", "h", "b", 0)
    assert await store.acquire_webhook_lease("t", "h", "b", 7, 60) is None
    assert await store.acquire_webhook_lease("t", "h", "a", 2, 0.02) == WebhookRecord("t", "h", b"", 3)
    assert await poll_until(lambda: store.list_due_webhooks(10)) == [("t", "h")]
    assert await store.acquire_webhook_lease("t", "h", "b", 4, 60) == WebhookRecord("t", "h", b"", 4)
    assert await store.acquire_webhook_lease("t", "h", "a", 9, 60) is None


async def test_released_webhooks_are_free_and_come_due_in_order(store):
    await create_task(store)
    for webhook_id, due_in in {"never": None, "later": 60, "second": -1, "first": -2, "third": 0}.items():
        await store.put_webhook(WebhookRecord("t", webhook_id, b"", 0))
        await store.acquire_webhook_lease("t", webhook_id, "a", 0, 60)
        await store.release_webhook_lease("t", webhook_id, "a", due_in)
    assert await store.list_due_webhooks(10) == [("t", "first"), ("t", "second"), ("t", "third")]
    assert await store.list_due_webhooks(1) == [("t", "first")]
    assert await store.acquire_webhook_lease("t", "never", "b", 0, 60)
    assert await store.acquire_webhook_lease("t", "later", "b", 0, 60)


async def test_a_store_serves_one_agent_and_may_be_opened_again(unopened_store, open_store):
    tasks = asyncio.all_tasks()
    store = await open_store(unopened_store)
    with pytest.raises(RuntimeError, match="already serves"):
        await store.open("other", store.listener, 60)
    head = await create_task(store)
    await store.close()
    assert asyncio.all_tasks() == tasks
    await open_store(store)
    assert await store.get_head("t") == head
