"""What all turns of a server share."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from math import inf
from typing import TYPE_CHECKING

from a2a_async.concurrency import BackgroundTasks
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.execution.children import ChildClients
from a2a_async.server.execution.conversations.store import ConversationStore
from a2a_async.server.execution.durable.schemas import SchemaCache
from a2a_async.server.files.service import TaskFileService

if TYPE_CHECKING:
    from a2a_async.server.execution.turn import Turn


@dataclass(frozen=True, slots=True, kw_only=True)
class TurnEnvironment:
    """The server's components and settings, and the callbacks by which a turn reports to the engine.

    Attributes:
        tasks: The asyncio tasks that a shutdown gives `shutdown_grace`.
        deps: The value of `task.deps`.
        confirm_lease: Renews a turn's lease, or stops the turn if it has lost the lease.
        max_sleep: The seconds to which `task.sleep` is shortened, which only `check_durability` sets.
    """

    event_log: EventLog
    tasks: BackgroundTasks
    conversations: ConversationStore
    child_clients: ChildClients
    files: TaskFileService
    deps: object
    debug: bool
    on_accepted: Callable[[Turn], None]
    on_done: Callable[[Turn], None]
    confirm_lease: Callable[[Turn], Awaitable[None]]
    answer_schemas: SchemaCache = field(default_factory=SchemaCache)
    max_sleep: float = inf
