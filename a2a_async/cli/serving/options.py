"""The options of `a2a-async serve` that each serving process needs."""

from collections.abc import Sequence
from dataclasses import dataclass

DEFAULT_STORE = "sqlite:///a2a-tasks.db"


@dataclass(frozen=True)
class ServeOptions:
    """The values are sent to worker processes as JSON. `worker_count` is None without `--workers`."""

    target: str
    store: str | None = None
    files: str | None = None
    require_token: bool = False
    public_url: str | None = None
    allowed_hosts: Sequence[str] = ()
    ag_ui: bool = False
    verbose: bool = False
    worker_count: int | None = None
