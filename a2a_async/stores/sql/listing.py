"""Lists tasks in a time that does not depend on their number.

SQL databases count by scanning, and every page has a total. So the `counts` table has the number of tasks per scope,
state and bucket of `updated >> shift`, in fine buckets of 17 seconds and coarse ones of 5 hours. A task counts in
the shard of the process that created it, so that replicas do not wait for each other's row locks.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from operator import itemgetter
from typing import Any

from a2a_async.stores.batching import clamp_integer
from a2a_async.stores.contract import Head, Query
from a2a_async.stores.sql.rows import SHARD_COUNT, STATE_KEYS, encode_key, hash_context, hash_scope
from a2a_async.stores.sql.statements import Parameters

_FINE_SHIFT = 24
_COARSE_SHIFT = 34
_MAX_INTEGER = 2**63 - 1
_COUNT_KEY_COLUMNS = ("scope", "shift", "bucket", "state", "shard")

type CountKey = tuple[bytes, int, int, bytes, int]
"""The primary key of a row of `counts`: the values of _COUNT_KEY_COLUMNS."""


def get_count_key(agent: int, task_key: int, head: Head) -> CountKey:
    """Return the fine bucket that counts the task."""
    scope_hash = hash_scope(agent, head.scope)
    return scope_hash, _FINE_SHIFT, head.updated >> _FINE_SHIFT, STATE_KEYS[head.state], task_key % SHARD_COUNT


def encode_count_key(key: CountKey) -> dict[str, Any]:
    return dict(zip(_COUNT_KEY_COLUMNS, key, strict=True))


def build_count_parameters(fine_changes: Mapping[CountKey, int]) -> list[Parameters]:
    """Return the parameters of ADD_COUNT for `fine_changes` and their coarse buckets, in lock order."""
    changes = defaultdict(int, fine_changes)
    for (scope_hash, _, bucket, state, shard), change in fine_changes.items():
        changes[scope_hash, _COARSE_SHIFT, bucket >> (_COARSE_SHIFT - _FINE_SHIFT), state, shard] += change
    return [{**encode_count_key(key), "task_count": change} for key, change in sorted(changes.items()) if change]


def find_decremented_counts(rows: Iterable[Parameters]) -> list[CountKey]:
    """Return the keys of those `rows` of ADD_COUNT that may drop to 0."""
    return [itemgetter(*_COUNT_KEY_COLUMNS)(row) for row in rows if row["task_count"] < 0]


def build_list_query(agent: int, query: Query) -> tuple[str, Parameters]:
    """Return a query for rows of `(total, head, owner)`. An empty page has one row, whose head is NULL."""
    scope_hash = hash_scope(agent, query.scope)
    since = clamp_integer(query.updated_from)
    before_updated, before_id = query.before or (_MAX_INTEGER, "")
    states = [STATE_KEYS[query.state]] if query.state else list(STATE_KEYS.values())
    parameters = {
        "scope": scope_hash,
        "context": hash_context(scope_hash, query.context_id or ""),
        "states": states,
        **{f"state_{index}": state for index, state in enumerate(states)},
        "since": since,
        "fine_end": since | (1 << _FINE_SHIFT) - 1,
        "fine_bucket": since >> _FINE_SHIFT,
        "last_fine_bucket": (since | (1 << _COARSE_SHIFT) - 1) >> _FINE_SHIFT,
        "coarse_bucket": since >> _COARSE_SHIFT,
        "before_updated": clamp_integer(before_updated),
        "before_id": encode_key(before_id),
        "page_size": query.limit,
    }
    return _render_list_query(bool(query.context_id), len(states)), parameters


@cache
def _render_list_query(is_by_context: bool, state_count: int) -> str:
    if is_by_context:
        ranges = ["context = :context AND state IN :states"]
        total = f"(SELECT count(*) FROM {{prefix}}tasks WHERE {ranges[0]} AND updated >= :since)"
    else:  # One index serves lists with and without a state: the pages of all states are merged.
        ranges = [f"scope = :scope AND state = :state_{index}" for index in range(state_count)]
        total = _render_total()
    candidates = " UNION ALL ".join(_render_page(condition) for condition in ranges)
    return f"""
        SELECT total, head, owner FROM (SELECT {total} AS total LIMIT 1) AS counted
        LEFT JOIN ({candidates} ORDER BY updated DESC, id DESC LIMIT :page_size) AS page ON 1 = 1
        LEFT JOIN {{prefix}}tasks AS task ON task.task_key = page.task_key
        ORDER BY page.updated DESC, page.id DESC"""


def _render_page(condition: str) -> str:
    return f"""
        SELECT * FROM (
            SELECT task_key, updated, id FROM {{prefix}}tasks
            WHERE {condition} AND updated BETWEEN :since AND :before_updated
                AND (updated < :before_updated OR id < :before_id)
            ORDER BY updated DESC, id DESC LIMIT :page_size
        ) AS candidates"""


def _render_total() -> str:
    """The rest of the fine bucket of `since`, the rest of its coarse bucket, and all later coarse buckets."""
    selected = "scope = :scope AND state IN :states"
    bucket_sum = f"SELECT COALESCE(sum(task_count), 0) FROM {{prefix}}counts WHERE {selected}"
    return f"""
        (SELECT count(*) FROM {{prefix}}tasks WHERE {selected} AND updated BETWEEN :since AND :fine_end)
        + ({bucket_sum} AND shift = {_FINE_SHIFT} AND bucket > :fine_bucket AND bucket <= :last_fine_bucket)
        + ({bucket_sum} AND shift = {_COARSE_SHIFT} AND bucket > :coarse_bucket)"""
