"""Exit codes, and the reporting of each error as one line."""

import os
import shlex
import sys
from enum import IntEnum
from io import TextIOWrapper

import click

from a2a_async.cli.output.escaping import print_notice, to_single_line
from a2a_async.cli.parameters import get_auth_token
from a2a_async.errors import (
    A2AConnectionError,
    A2AError,
    A2ATimeoutError,
    DiscoveryError,
    EncodingError,
    Hint,
    HTTPStatusError,
    InternalError,
    StreamInterruptedError,
    StreamTimeoutError,
)
lazy from a2a_async.model import TaskState


class ExitCode(IntEnum):
    """From 128 up, these are the codes that a shell reports for a process that a signal terminated."""

    OK = 0
    FAILED = 1
    USAGE = 2
    PAUSED = 3
    UNREACHABLE = 4
    REJECTED = 5
    RUNNING = 6
    LOCAL_ERROR = 7
    REPLACED = 8
    INTERRUPTED = 130
    BROKEN_PIPE = 141
    TERMINATED = 143


_FLAGS_BY_OPTION = {
    "context_id": "--context",
    "endpoint": "--endpoint",
    "extensions": "--extension",
    "protocol": "--protocol",
    "timeout": "--timeout",
    "trusted_origins": "--trust",
}


def run_command(command: click.Command) -> int:
    """Run `command` with `sys.argv`, and return its exit code."""
    _configure_stdout()
    try:
        with command.make_context("a2a-async", sys.argv[1:] or ["--help"]) as context:
            exit_code: int = command.invoke(context) or ExitCode.OK
        sys.stdout.flush()
    except click.exceptions.Exit as exit_request:
        return exit_request.exit_code
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except (click.ClickException, A2AError, OSError) as error:
        return report_error(error)
    return exit_code


def get_exit_code(state: TaskState) -> ExitCode:
    """Return the exit code for a task in `state`."""
    if state.terminal:
        return ExitCode.OK if state is TaskState.COMPLETED else ExitCode.FAILED
    return ExitCode.PAUSED if state.paused else ExitCode.RUNNING


def report_error(error: click.ClickException | A2AError | OSError) -> ExitCode:
    """Print `error` to standard error, and return its exit code."""
    if isinstance(error, click.ClickException):
        exit_code = ExitCode.USAGE
        message = error.format_message()
    elif isinstance(error, A2AError):
        exit_code = _classify_error(error)
        message = format_error(error)
    else:
        _discard_unwritable_output()
        if isinstance(error, BrokenPipeError):  # The reader, such as `head`, has exited.
            return ExitCode.BROKEN_PIPE
        exit_code = ExitCode.LOCAL_ERROR
        message = str(error).removeprefix(f"[Errno {error.errno}] ")
    print_notice(f"Error: {to_single_line(message)}")
    return exit_code


def format_error(error: A2AError) -> str:
    """Return the message of `error`, with its hint as a command-line flag."""
    message = error.format_message(_format_flag) or type(error).__name__
    if isinstance(error, HTTPStatusError) and error.status == 401:
        advice = "Check A2A_TOKEN" if get_auth_token() else "Set A2A_TOKEN, or use --header"
        return f"{message.rstrip('.')}. {advice}"
    return f"The agent failed: {message}" if isinstance(error, InternalError) else message


def _format_flag(hint: Hint) -> str | None:
    flag = _FLAGS_BY_OPTION.get(hint.option)
    if flag is None or hint.value is None:
        return flag
    values = hint.value if isinstance(hint.value, list | tuple) else [hint.value]
    return " ".join(f"{flag} {shlex.quote(str(value))}" for value in values)


def _classify_error(error: A2AError) -> ExitCode:
    if isinstance(error, StreamTimeoutError) and error.task_id:
        return ExitCode.RUNNING
    if isinstance(error, A2AConnectionError | A2ATimeoutError | DiscoveryError | StreamInterruptedError):
        return ExitCode.UNREACHABLE
    if isinstance(error, HTTPStatusError) and error.status in (404, 502, 503, 504):
        return ExitCode.UNREACHABLE
    if isinstance(error, InternalError):  # Some servers report a skill's exception this way.
        return ExitCode.FAILED
    return ExitCode.USAGE if isinstance(error, EncodingError) else ExitCode.REJECTED


def _configure_stdout() -> None:
    """Keep the locale's encoding and newline translation out of files and pipes."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
        if not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")


def _discard_unwritable_output() -> None:
    """Keep the interpreter from retrying a failed flush at exit and printing a second error."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
