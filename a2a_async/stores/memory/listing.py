"""The memory store's index for listing tasks."""

import heapq
from bisect import bisect_left, insort

from msgspec import Struct

from a2a_async.model import TaskState
from a2a_async.stores.contract import Head, Query

type _SortKey = tuple[int, str]


class _SortedKeys(Struct, gc=False):
    """The sorted `(updated, id)` of tasks, from `keys[start]` on.

    Nearly every task is added at the end and removed at the start, and both take constant time.
    """

    keys: list[_SortKey]
    start: int = 0

    def add_key(self, key: _SortKey) -> None:
        if self.keys and key < self.keys[-1]:
            insort(self.keys, key, self.start)
        else:
            self.keys.append(key)

    def remove_key(self, key: _SortKey) -> None:
        if key == self.keys[self.start]:
            self.start += 1
        else:
            del self.keys[bisect_left(self.keys, key, self.start)]
        if self.start * 2 > len(self.keys):
            self.keys = self.keys[self.start :]
            self.start = 0

    def select_page(self, query: Query) -> tuple[list[_SortKey], int]:
        start = bisect_left(self.keys, (query.updated_from, ""), self.start)
        end = bisect_left(self.keys, query.before, self.start) if query.before else len(self.keys)
        return self.keys[max(start, end - query.limit) : end], len(self.keys) - start


class ListingIndex:
    """Tasks by scope, context and state. It is updated when it is queried, so an append only sets a dict item.

    Attributes:
        changes: The latest head of each task that changed since the last query.
    """

    def __init__(self) -> None:
        self.changes: dict[str, Head] = {}
        self._indexed: dict[str, Head] = {}
        self._lists: dict[tuple[str, str | None, str], _SortedKeys] = {}

    def remove_task(self, task_id: str) -> None:
        self.changes.pop(task_id, None)
        self._unindex_task(task_id)

    def select_page(self, query: Query) -> tuple[list[str], int]:
        """Return the ids on the page that `query` selects, and the number of matches on all pages."""
        self._apply_changes()
        candidates: list[_SortKey] = []
        total = 0
        for state in [query.state] if query.state else TaskState:
            if sorted_keys := self._lists.get((query.scope, query.context_id or None, state.label)):
                keys, count = sorted_keys.select_page(query)
                candidates += keys
                total += count
        return [task_id for _, task_id in heapq.nlargest(query.limit, candidates)], total

    def _apply_changes(self) -> None:
        for head in self.changes.values():
            self._unindex_task(head.id)
            self._indexed[head.id] = head
            key = (head.updated, head.id)
            for context_id in (None, head.context_id):
                self._lists.setdefault((head.scope, context_id, head.state.label), _SortedKeys([])).add_key(key)
        self.changes.clear()

    def _unindex_task(self, task_id: str) -> None:
        if (head := self._indexed.pop(task_id, None)) is None:
            return
        for context_id in (None, head.context_id):
            name = (head.scope, context_id, head.state.label)
            self._lists[name].remove_key((head.updated, head.id))
            if not self._lists[name].keys:
                del self._lists[name]
