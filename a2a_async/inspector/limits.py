"""The bounds on the inspector's memory and waits."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class InspectorLimits:
    """The inspector's limits. Sizes are in bytes and durations in seconds. docs/inspector.md describes each."""

    max_sessions: int = 100
    max_blocks: int = 2000
    max_events: int = 500_000
    max_exchanges: int = 200
    max_recorded_size: int = 64 * 2**20
    max_file_size: int = 256 * 2**20
    max_attachments: int = 20
    max_listed_tasks: int = 200
    idle_timeout: float = 45
    disconnect_duration: float = 1
