"""The buffer of an SSEStream."""

import asyncio
from collections import deque


class _FrameQueue(asyncio.Queue[bytes]):
    _queue: deque[bytes]

    def join_frames(self) -> bytes:
        return b"".join(self._queue)


class RingBuffer:
    """A queue of frames that is bounded in bytes as well as in count, and can evict its oldest frames.

    Most streams never buffer a frame, so the queue exists only while it has one.

    Attributes:
        byte_count: The size of the buffered frames.
    """

    def __init__(self, max_frames: int, max_bytes: int) -> None:
        self.byte_count = 0
        self._max_frames = max_frames
        self._max_bytes = max_bytes
        self._frames: _FrameQueue | None = None

    def try_put(self, frame: bytes) -> bool:
        """Add `frame` if it fits, and return whether it did. An empty buffer accepts a frame of any size."""
        if not frame:
            return True
        byte_count = self.byte_count + len(frame)
        if self._frames is None:
            self._frames = _FrameQueue(self._max_frames)
        elif self.byte_count and (byte_count > self._max_bytes or self._frames.full()):
            return False
        self._frames.put_nowait(frame)
        self.byte_count = byte_count
        return True

    def force_put(self, frame: bytes) -> int:
        """Add `frame`, and return the number of old frames that were evicted for it."""
        evicted_count = 0
        while not self.try_put(frame):
            assert self._frames is not None
            self.byte_count -= len(self._frames.get_nowait())
            evicted_count += 1
        return evicted_count

    def peek_all(self) -> bytes:
        """Return the buffered frames, concatenated."""
        return self._frames.join_frames() if self._frames else b""

    def pop_all(self) -> bytes:
        """Remove and return the buffered frames, concatenated."""
        data = self.peek_all()
        self._frames = None
        self.byte_count = 0
        return data
