"""Runs a durable skill with a simulated crash at each store write, and compares each run with an unbroken one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, Unpack

from msgspec import structs

from a2a_async.client.options import SendOptions
from a2a_async.client.streaming.tracker import StreamEvent
from a2a_async.model import Part, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent
from a2a_async.server.execution.durable.output import STEP_RESET
from a2a_async.server.limits import Limits
from a2a_async.server.server import A2AServer
from a2a_async.skills.agent import Agent
from a2a_async.sse import Event
from a2a_async.stores import AppendRequest, MemoryStore, StaleWriteError
from a2a_async.testing.serving import serve
from a2a_async.wire.files import parse_file_id

_LEASE = 0.05  # seconds; it sets how soon a crashed task is recovered
_MAX_SLEEP = 0.01  # seconds


@dataclass(frozen=True)
class DurabilityReport:
    """The `task` of the unbroken run, and the number of crashed runs that matched it."""

    task: Task
    crash_count: int


class _CrashingStore(MemoryStore):
    """Ends the turn that makes the append `write_number`, just before or after it is applied, as a crash would."""

    def __init__(self, write_number: int | None, *, applies_write: bool) -> None:
        super().__init__()
        self.write_count = 0
        self.has_crashed = False
        self._write_number = write_number
        self._applies_write = applies_write

    async def append_events(self, request: AppendRequest) -> None:
        # A message that is never stored is its sender's to repeat, so there is no crash before such an append.
        is_candidate = self._applies_write or bool(request.expected_owner)
        self.write_count += is_candidate
        if not is_candidate or self.write_count != self._write_number:
            return await super().append_events(request)
        self.has_crashed = True
        if self._applies_write:
            await super().append_events(request)
            assert self._listener is not None
            self._listener.on_append(request.head.id)
        raise StaleWriteError("A simulated crash")


async def check_durability(
    agent: Agent,
    content: object,
    *,
    answers: Sequence[object] = (),
    settings: dict[str, Any] | None = None,
    **send_options: Unpack[SendOptions],
) -> DurabilityReport:
    """Run a durable skill unbroken, and then once with a crash before and once with one after each store write.

    Its steps really run each time, so give them fakes whose results do not vary between runs. `task.sleep` is
    shortened to 10 ms.

    Args:
        agent: The agent with the skill.
        content: The first message.
        answers: The answers to the skill's questions, in order.
        settings: Keyword arguments of A2AServer, such as `deps`. The store is always a new memory store.
        **send_options: Keyword arguments of `A2AClient.stream_message`, such as `skill`.

    Raises:
        AssertionError: A crashed run ended with another state, result or steps, or its reader got other output.
    """

    async def observe_run(store: _CrashingStore) -> tuple[Task, dict[str, object]]:
        limits = replace((settings or {}).get("limits") or Limits(), lease=_LEASE, shutdown_grace=0)
        server = A2AServer(agent, **{**(settings or {}), "limits": limits, "store": store})
        server._engine.environment = replace(server._engine.environment, max_sleep=_MAX_SLEEP)
        return await _observe_task(server, content, answers, send_options)

    task, expected = await observe_run(_CrashingStore(None, applies_write=False))
    crash_count = 0
    for moment in ("before", "after"):
        for write_number in count(1):
            store = _CrashingStore(write_number, applies_write=moment == "after")
            _, actual = await observe_run(store)
            _compare_runs(expected, actual, f"a crash {moment} store write {write_number}" if store.has_crashed else "")
            if not store.has_crashed:
                break
            crash_count += 1
    return DurabilityReport(task, crash_count)


async def _observe_task(
    server: A2AServer, content: object, answers: Sequence[object], options: SendOptions
) -> tuple[Task, dict[str, object]]:
    """Run one task to its end, or to a question that has no answer, and return it with what can be compared."""
    events: list[StreamEvent] = []
    async with serve(server) as (client, url):
        for message in (content, *answers):
            stream = client.stream_message(url, message, **options)
            events += [event async for event in stream]
            if (task := stream.task) is None or not task.id:
                raise AssertionError("The skill created no task; check_durability() needs one with durable=True")
            if not task.state.paused:
                break
            options = {**options, "task_id": task.id, "idempotency_key": None}
        report = await server.get_steps(task.id)
        task = await client.get_task_status(url, task.id)
    return task, {
        "final status": (task.state.label, task.status.text),
        "artifacts": [(artifact.name, list(map(_remove_file_url, artifact.parts))) for artifact in task.artifacts],
        "history": [message.parts for message in task.history],
        "steps": sorted((step.name, step.state) for step in report.steps if step.finished_at),
        **_summarize_events(events, task.id),
    }


def _remove_file_url(part: Part) -> Part:
    """A stored file has another URL in each run. Its metadata has its digest."""
    return structs.replace(part, url="") if part.url and parse_file_id(part.url) else part


def _summarize_events(events: list[StreamEvent], task_id: str) -> dict[str, object]:
    texts: dict[str, str] = {}
    replacement_count = 0
    reports: Counter[object] = Counter()
    for event in events:
        if isinstance(event, TaskArtifactUpdateEvent):
            artifact_id = event.artifact.artifact_id
            texts[artifact_id] = ("" if event.replaces else texts.get(artifact_id, "")) + event.text
            replacement_count += event.replaces
        elif isinstance(event, Event) and event.event != STEP_RESET:
            reports[event.event, event.text.replace(task_id, "<task id>")] += 1  # Each run has another id.
        elif isinstance(event, TaskStatusUpdateEvent) and (event.text or event.progress is not None):
            reports[event.text, event.progress] += 1
    return {"streamed text": list(texts.values()), "replacements": replacement_count, "progress and events": reports}


def _compare_runs(expected: dict[str, object], actual: dict[str, object], crash: str) -> None:
    differences = [
        f"\n- {aspect}: {actual[aspect]!r:.1000}, instead of {expected[aspect]!r:.1000}"
        for aspect in expected
        if actual[aspect] != expected[aspect]
    ]
    if differences:
        raise AssertionError(f"A run with {crash or 'no crash'} differs from the first run:{''.join(differences)}")
