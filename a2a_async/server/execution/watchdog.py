"""Logs which skill blocks the event loop."""

import asyncio
import logging
import sys
import threading
import traceback
from contextvars import ContextVar

logger = logging.getLogger(__name__)

current_skill: ContextVar[str | None] = ContextVar("current_skill", default=None)
"""The id of the skill that the current asyncio task belongs to."""

_STALL_THRESHOLD = 1.0  # seconds


class LoopWatchdog:
    """A thread that pings the event loop, and inspects its stack when a ping is not answered in time."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._loop_thread_id = threading.get_ident()
        self._stopping = threading.Event()
        self._answered = threading.Event()
        self._thread = threading.Thread(target=self._watch_loop, name="a2a-watchdog", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._answered.set()
        self._thread.join()

    def _watch_loop(self) -> None:
        while not self._stopping.wait(_STALL_THRESHOLD / 2):
            self._answered.clear()
            try:
                self._loop.call_soon_threadsafe(self._answered.set)
            except RuntimeError:  # The loop was closed without stopping the server.
                return
            has_reported = False
            while not (self._stopping.is_set() or self._answered.wait(_STALL_THRESHOLD) or self._loop.is_closed()):
                has_reported = has_reported or self._report_skill()

    def _report_skill(self) -> bool:
        task = asyncio.current_task(self._loop)
        frame = sys._current_frames().get(self._loop_thread_id)
        if not (task and frame and (skill_id := task.get_context().get(current_skill))):
            return False
        logger.warning(
            "The skill %r has blocked the event loop for over %g s, which delays every task in this process. Run "
            "blocking code with asyncio.to_thread(). It is at:\n%s",
            skill_id,
            _STALL_THRESHOLD,
            "".join(traceback.format_stack(frame, limit=3)).rstrip(),
        )
        return True
