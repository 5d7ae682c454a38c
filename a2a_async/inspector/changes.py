"""The change feed: the page long-polls for the current value of every item that changed since its last poll."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import suppress
from itertools import takewhile
from typing import Any

type Json = dict[str, Any]


class FeedItem(ABC):
    """A unit of the page's state.

    Attributes:
        version: The feed's version at the item's latest change.
    """

    def __init__(self, feed: ChangeFeed) -> None:
        self.feed = feed
        self.version = 0

    def publish_change(self) -> None:
        """Mark this item as changed."""
        self.feed.publish_change(self)

    @abstractmethod
    async def to_json(self, since: int) -> Json:
        """Return the item's value for a page that has every change up to the version `since`."""


class ChangeFeed:
    """Coalesces changes, so a poll costs the same however many events came before it."""

    def __init__(self) -> None:
        self._version = 0
        self._items: dict[FeedItem, None] = {}  # An ordered set, by version.
        self._changed = asyncio.Event()
        self._collect_lock = asyncio.Lock()

    def publish_change(self, item: FeedItem) -> None:
        """Give `item` a new version, and wake the waiting polls."""
        self._version += 1
        item.version = self._version
        self.discard(item)
        self._items[item] = None
        self._changed.set()

    def discard(self, item: FeedItem) -> None:
        """Remove `item` from the feed."""
        self._items.pop(item, None)

    async def collect_changes(self, since: int, timeout: float) -> Json:
        """Return the items that changed after the version `since`, waiting up to `timeout` seconds for one."""
        if self._version == since:
            self._changed.clear()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), timeout)
        async with self._collect_lock:
            version = self._version
            items = list(takewhile(lambda item: item.version > since, reversed(self._items)))
            return {"version": version, "items": [await item.to_json(since) for item in reversed(items)]}
