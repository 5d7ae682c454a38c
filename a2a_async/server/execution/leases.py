"""Renews the leases of this process's turns, and stops the turns that have lost theirs."""

import asyncio
from collections.abc import Mapping
from time import monotonic, time

from a2a_async.errors import UnavailableError
from a2a_async.model import TaskState
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.execution.turn import Turn


class LeaseKeeper:
    def __init__(self, event_log: EventLog, turns: Mapping[str, Turn]) -> None:
        self._store = event_log.store
        self._limits = event_log.limits
        self._turns = turns

    async def renew_all_leases(self) -> None:
        timeout = self._limits.turn_timeout
        for turn in list(self._turns.values()):
            if monotonic() - turn.start_time > timeout:
                turn.stop(TaskState.FAILED, f"The turn exceeded turn_timeout ({timeout} s)")
        if self._turns:
            await self._renew_leases(dict(self._turns))

    async def confirm_lease(self, turn: Turn) -> None:
        """Renew one lease. If the store is down, wait a moment instead, so that the caller can try again."""
        try:
            await self._renew_leases({turn.task_id: turn})
        except UnavailableError:
            await asyncio.sleep(self._limits.lease / 20)

    async def _renew_leases(self, turns: Mapping[str, Turn]) -> None:
        request_time = time()
        lost_ids = await self._store.renew_leases({task_id: turn.buffer.owner for task_id, turn in turns.items()})
        for task_id in lost_ids:
            turns[task_id].stop(TaskState.FAILED)  # The store rejects this append too, which ends the turn.
        for turn in turns.values():
            turn.lease_time = max(turn.lease_time, request_time)
