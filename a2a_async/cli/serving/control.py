"""The protocol on the socket pair between the supervisor and a worker.

The supervisor sends one line, the `ServeOptions`. The worker responds with one line, its `StartupReport`.
End of file tells the worker to shut down, so no worker outlives a supervisor that was killed.
"""

import click
import msgspec


class StartupReport(msgspec.Struct):
    """The agent's name and the notices to print if the worker is serving, or else the error.

    Attributes:
        stop_timeout: The longest that a graceful shutdown of this worker can take, in seconds.
    """

    agent_name: str = ""
    notices: list[str] = []
    stop_timeout: float = 0
    usage_error: str | None = None
    local_error: str | None = None

    def raise_for_error(self) -> None:
        """Raise the worker's error as click.UsageError or OSError."""
        if self.usage_error:
            raise click.UsageError(self.usage_error)
        if self.local_error:
            raise OSError(self.local_error)


def encode_line(value: object) -> bytes:
    """Return `value` as one line of JSON."""
    return msgspec.json.encode(value) + b"\n"
