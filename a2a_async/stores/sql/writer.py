"""Group commit: the writes that arrive during one transaction share the next."""

import itertools
from collections.abc import Awaitable, Iterator
from operator import attrgetter
from typing import Any

from a2a_async.errors import UnavailableError
from a2a_async.stores.batching import EXPIRY_BATCH_SIZE
from a2a_async.stores.sql import statements
from a2a_async.stores.sql.dialect import Connection, DeadlockError, OversizedWriteError, WriteConflictError
from a2a_async.stores.sql.feed import ChangeFeed
from a2a_async.stores.sql.listing import CountKey, encode_count_key, find_decremented_counts
from a2a_async.stores.sql.pool import ConnectionPool
from a2a_async.stores.sql.writes import Write, merge_writes


class GroupWriter:
    """Commits writes on one connection of `pool`, and publishes them to `feed`."""

    def __init__(self, pool: ConnectionPool, feed: ChangeFeed) -> None:
        self._batcher = pool.add_connection(self._commit_batch, has_commit_delay=True)
        self._feed = feed
        self._decremented_counts: set[CountKey] = set()

    def commit_write(self, write: Write, size: int = 0) -> Awaitable[bool]:
        """Commit `write`, which has about `size` bytes. Return False if a guard or a constraint rejected it."""
        return self._batcher.submit_call(write, size)

    def plan_count_cleanup(self) -> Iterator[Write]:
        """Yield the writes that delete the counts which have dropped to 0 since the last call."""
        keys = self._decremented_counts
        self._decremented_counts = set()
        for batch in itertools.batched(sorted(keys), EXPIRY_BATCH_SIZE, strict=False):
            yield Write([], [(statements.DELETE_ZERO_COUNT, encode_count_key(key)) for key in batch])

    async def _commit_batch(self, connection: Connection, writes: list[Write]) -> list[Any]:
        outcomes: dict[int, bool | Exception] = {}
        for group in _group_writes(writes):
            # Replicas that race for the same rows, as after a crash, must lock them in the same order.
            group.sort(key=attrgetter("subjects"))
            outcomes.update(zip(map(id, group), await self._commit_group(connection, group), strict=True))
        return [outcomes[id(write)] for write in writes]

    async def _commit_group(self, connection: Connection, writes: list[Write]) -> list[bool | Exception]:
        """Commit `writes` together. Conflicts are rare, so the write that caused one is found by bisection."""
        changes = merge_writes(writes) | self._feed.plan_notification(writes)
        try:
            await connection.commit_changes(changes)
        except WriteConflictError as error:
            if middle := len(writes) // 2:
                outcomes = await self._commit_group(connection, writes[:middle])
                return outcomes + await self._commit_group(connection, writes[middle:])
            if isinstance(error, DeadlockError):
                return await self._commit_group(connection, writes)
            return [UnavailableError(str(error)) if isinstance(error, OversizedWriteError) else False]
        self._feed.announce_writes(writes)
        self._decremented_counts.update(find_decremented_counts(changes.get(statements.ADD_COUNT, ())))
        return [True] * len(writes)


def _group_writes(writes: list[Write]) -> list[list[Write]]:
    """Split `writes` into as few transactions as keep those with a common subject apart and in order."""
    groups: list[list[Write]] = []
    next_indexes: dict[bytes, int] = {}
    for write in writes:
        index = 0
        for subject in write.subjects:
            if subject in next_indexes:
                index = max(index, next_indexes[subject])
        for subject in write.subjects:
            next_indexes[subject] = index + 1
        if index == len(groups):
            groups.append([])
        groups[index].append(write)
    return groups
