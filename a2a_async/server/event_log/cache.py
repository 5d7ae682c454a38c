"""A cache of folded tasks, so that the next turn, poll or subscriber of a task replays only the new events."""

from collections import OrderedDict
from dataclasses import dataclass

from a2a_async.model import TaskReducer
from a2a_async.server.event_log.checkpoints import CheckpointLag
from a2a_async.server.event_log.records import EventId

_MIN_EVENT_COUNT = 32
_MAX_TASK_COUNT = 256
_MAX_BYTES = 16 * 2**20


@dataclass(slots=True)
class FoldedTask:
    """A task's `reducer` after the event `last_event`."""

    reducer: TaskReducer
    last_event: EventId
    checkpoint_lag: CheckpointLag


class FoldCache:
    """Evicts the least recently used task. A user takes a task out while it applies events, and then puts it back."""

    def __init__(self) -> None:
        self._tasks: OrderedDict[str, tuple[FoldedTask, int]] = OrderedDict()
        self._used_bytes = 0

    def take_task(self, task_id: str, max_position: int | None = None) -> FoldedTask | None:
        """Remove and return a task, unless it is folded beyond `max_position`."""
        cached = self._tasks.get(task_id)
        if cached is None or (max_position is not None and cached[0].last_event.position > max_position):
            return None
        del self._tasks[task_id]
        self._used_bytes -= cached[1]
        return cached[0]

    def put_task(self, folded: FoldedTask, size: int) -> None:
        """Keep a task whose log has `size` bytes, unless it is too large, or is inactive and cheap to fold."""
        task = folded.reducer.task
        task_id = task.id
        is_cheap = task.status.state.inactive and folded.last_event.position < _MIN_EVENT_COUNT
        if is_cheap or size > _MAX_BYTES or task_id in self._tasks:
            return
        self._tasks[task_id] = (folded, size)
        self._used_bytes += size
        while self._used_bytes > _MAX_BYTES or len(self._tasks) > _MAX_TASK_COUNT:
            self.take_task(next(iter(self._tasks)))
