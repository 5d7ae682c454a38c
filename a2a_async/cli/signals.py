"""Deferred handling of Ctrl-C and SIGTERM while a task is being printed."""

import os
import signal
from time import monotonic
from typing import Self

from a2a_async.cli.exit_codes import ExitCode

_EXIT_CODES = {signal.SIGINT: ExitCode.INTERRUPTED, signal.SIGTERM: ExitCode.TERMINATED}
_FORCE_EXIT_DELAY = 1  # seconds; timeout(1) sends its signal twice in quick succession


class StopSignals:
    """Records the first signal, so that the command stops between frames, when the resume token matches the output.

    A later signal exits at once, because a full pipe may be blocking the current frame.
    """

    def __init__(self) -> None:
        self.exit_code: ExitCode | None = None
        self._first_signal_time = 0.0

    def __enter__(self) -> Self:
        self._previous_handlers = {number: signal.signal(number, self._handle_signal) for number in _EXIT_CODES}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)

    def _handle_signal(self, number: int, _frame: object) -> None:
        exit_code = _EXIT_CODES[signal.Signals(number)]
        if self.exit_code is None:
            self.exit_code = exit_code
            self._first_signal_time = monotonic()
        elif monotonic() - self._first_signal_time > _FORCE_EXIT_DELAY:
            os._exit(exit_code)
