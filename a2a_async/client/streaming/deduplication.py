"""Detects the events that a server sends again after a reconnect, although they have ids. No I/O."""

from collections import OrderedDict
from collections.abc import Hashable

_WINDOW_SIZE = 10_000


class FrameDeduplicator:
    """Recognizes a replay that starts at the first frame of the stream, or at one of the latest frames."""

    def __init__(self) -> None:
        self._recent_hashes: OrderedDict[int, None] = OrderedDict()
        self._first_hash: int | None = None
        self._evicted_count = 0
        self._skip_count = 0
        self._may_be_replaying = False

    def record_reconnect(self) -> None:
        self._may_be_replaying = True
        self._skip_count = 0

    def is_duplicate(self, frame: Hashable) -> bool:
        """Record `frame`, which must include an event's id and content, and return whether it is part of a replay."""
        frame_hash = hash(frame)
        if self._may_be_replaying and self._is_replayed(frame_hash):
            return True
        self._may_be_replaying = False
        if self._first_hash is None:
            self._first_hash = frame_hash
        self._recent_hashes[frame_hash] = None
        if len(self._recent_hashes) > _WINDOW_SIZE:
            self._recent_hashes.popitem(last=False)
            self._evicted_count += 1
        return False

    def _is_replayed(self, frame_hash: int) -> bool:
        if frame_hash == self._first_hash:
            self._skip_count = self._evicted_count
        if self._skip_count:
            self._skip_count -= 1
            return True
        return frame_hash in self._recent_hashes
