"""The schemas of the questions that this process has asked. Any other process must replay the skill to learn one."""

from collections import OrderedDict
from typing import Any

from a2a_async.server.execution.durable.journal import Journal

_MAX_SCHEMA_COUNT = 1000

type _Key = tuple[str, int, float]


class SchemaCache:
    """Each method refers to the question that the task of `journal` waits for."""

    def __init__(self) -> None:
        self._schemas: OrderedDict[_Key, Any] = OrderedDict()

    def add_schema(self, journal: Journal, schema: Any) -> None:
        self._schemas[_build_key(journal)] = schema
        if len(self._schemas) > _MAX_SCHEMA_COUNT:
            self._schemas.popitem(last=False)

    def take_schema(self, journal: Journal) -> Any:
        """Remove and return the schema, or return None if it is not cached."""
        return self._schemas.pop(_build_key(journal), None)


def _build_key(journal: Journal) -> _Key:
    """It has the step's time, because another step gets the same index if the append of this one fails."""
    assert journal.pause is not None
    step = journal.steps[journal.pause.index]
    return journal.buffer.head.id, step.index, step.start.time
