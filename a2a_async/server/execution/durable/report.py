"""A readable view of a task's journal, for the server's operator. It has no arguments or results."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

from a2a_async.server.execution.durable.journal import Journal, Step


@dataclass(frozen=True, slots=True)
class StepReport:
    """One step or wait. `error` is the name of its exception's class."""

    name: str
    state: Literal["unfinished", "completed", "failed", "cancelled"]
    attempts: int
    started_at: datetime
    finished_at: datetime | None
    error: str | None


@dataclass(frozen=True, slots=True)
class RecoveryReport:
    """One replay that no message started. Its `cause` is "crash", "handover" or "timer"."""

    cause: str
    time: datetime


@dataclass(frozen=True, slots=True)
class TaskSteps:
    """The steps and recoveries of a task, oldest first. Both are empty unless its skill is durable."""

    steps: list[StepReport]
    recoveries: list[RecoveryReport]


def build_report(journal: Journal) -> TaskSteps:
    recoveries = [RecoveryReport(entry.cause, datetime.fromtimestamp(entry.time, UTC)) for entry in journal.recoveries]
    return TaskSteps([_describe_step(step) for step in journal.steps], recoveries)


def _describe_step(step: Step) -> StepReport:
    name = step.start.name
    started_at = datetime.fromtimestamp(step.start.time, UTC)
    if (outcome := step.outcome) is None:
        state: Literal["cancelled", "unfinished"] = "cancelled" if step.cancel_time else "unfinished"
        return StepReport(name, state, step.attempt_count, started_at, None, None)
    finished_at = datetime.fromtimestamp(outcome.time, UTC)
    error = outcome.error.class_names[0].partition(":")[2] if outcome.error else None
    return StepReport(name, "failed" if error else "completed", step.attempt_count, started_at, finished_at, error)
