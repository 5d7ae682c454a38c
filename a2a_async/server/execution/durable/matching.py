"""Matches the steps that a replay requests with the recorded ones."""

import asyncio
from collections import defaultdict
from functools import cached_property

from a2a_async.server.execution.durable.journal import Journal, Step

_BRANCH_POLL_INTERVAL = 0.05
_BRANCH_POLL_COUNT = 20


class StepMatcher:
    """A step is identified by its name, the digest of its arguments, and its occurrence.

    Among equal calls, the one that follows the same step in its branch is preferred. So concurrent branches get
    their own results even if they reach equal calls in another order.
    """

    def __init__(self, journal: Journal) -> None:
        self._steps = journal.steps[journal.first_step_index :]
        self._by_branch: dict[tuple[str, str, int], list[Step]] = defaultdict(list)  # in descending order
        self._unclaimed_indexes: dict[str, dict[int, None]] = defaultdict(dict)  # by name, in descending order
        self._waits_for_branches = True
        for step in reversed(self._steps):
            start = step.start
            self._by_branch[start.name, start.digest, start.predecessor].append(step)
            self._unclaimed_indexes[start.name][step.index] = None

    @property
    def has_unclaimed_steps(self) -> bool:
        return bool(self._unclaimed_indexes)

    def count_unclaimed(self, name: str) -> int:
        return len(self._unclaimed_indexes.get(name, ()))

    def get_last_unclaimed_index(self, name: str) -> int:
        return next(iter(self._unclaimed_indexes[name]))

    def claim_in_branch(self, name: str, digest: str, predecessor: int) -> Step | None:
        return self._claim_first(self._by_branch.get((name, digest, predecessor)))

    async def claim_in_any_branch(self, name: str, digest: str) -> Step | None:
        """Claim a step whose predecessor differs, as after a code change.

        The recorded step may instead belong to a branch that is delayed by a wait that is no step, so that branch
        first gets a moment to claim it.
        """
        if self._waits_for_branches:
            for _ in range(_BRANCH_POLL_COUNT):
                if name not in self._unclaimed_indexes:
                    return None
                await asyncio.sleep(_BRANCH_POLL_INTERVAL)
            self._waits_for_branches = False
        return self._claim_first(self._by_call.get((name, digest)))

    @cached_property
    def _by_call(self) -> dict[tuple[str, str], list[Step]]:
        """The steps by name and digest, in descending order. Few replays need it."""
        steps = defaultdict(list)
        for step in reversed(self._steps):
            steps[step.start.name, step.start.digest].append(step)
        return steps

    def _claim_first(self, candidates: list[Step] | None) -> Step | None:
        while candidates:
            step = candidates.pop()
            if not step.is_claimed:
                step.is_claimed = True
                indexes = self._unclaimed_indexes[step.start.name]
                del indexes[step.index]
                if not indexes:
                    del self._unclaimed_indexes[step.start.name]
                return step
        return None
