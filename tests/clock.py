"""A replacement for `time.monotonic` that can exclude the time during which the event loop is stalled.

An overloaded machine can suspend a process for longer than a test's short timeout. If both peers are in that
process, the timeout then expires although neither was slow.
"""

import asyncio
import time
from contextlib import contextmanager
from math import inf

TICK_INTERVAL = 0.002
MAX_TICK_DURATION = 0.005


class MonotonicClock:
    def __init__(self):
        self._get_system_time = time.monotonic
        self._state = (inf, 0)  # One attribute, since other threads read it.

    def get_time(self):
        stall_start_time, excluded_duration = self._state
        return min(self._get_system_time(), stall_start_time) - excluded_duration

    @contextmanager
    def exclude_stalls(self):
        """Advance by at most MAX_TICK_DURATION between two ticks of the running event loop."""
        self._schedule_tick()
        try:
            yield
        finally:
            self._timer.cancel()
            self._allow_advance(inf)

    def _schedule_tick(self):
        # In this order, the clock can always reach the timer, even if the process stalls between the two lines.
        self._timer = asyncio.get_running_loop().call_later(TICK_INTERVAL, self._schedule_tick)
        self._allow_advance(MAX_TICK_DURATION)

    def _allow_advance(self, duration):
        stall_start_time, excluded_duration = self._state
        system_time = self._get_system_time()
        self._state = (system_time + duration, excluded_duration + max(system_time - stall_start_time, 0))
