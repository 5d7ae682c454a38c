"""Reading a line that the user types."""

import sys
from contextlib import redirect_stdout, suppress

import click

from a2a_async.cli.output.escaping import print_notice


def is_stdin_terminal() -> bool:
    """Return whether standard input is a terminal."""
    return bool(sys.stdin and sys.stdin.isatty())


def read_line() -> str | None:
    """Return the next line that is not blank, or None at the end of the input. A terminal gets a prompt.

    Raises:
        click.UsageError: If piped input is not UTF-8.
    """
    return _prompt_for_line() if is_stdin_terminal() else _read_piped_line()


def _read_piped_line() -> str | None:
    try:
        lines = (line.decode("utf-8-sig").rstrip("\r\n") for line in (sys.stdin.buffer if sys.stdin else ()))
        return next(filter(str.strip, lines), None)
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not UTF-8 text") from None


def _prompt_for_line() -> str | None:
    if sys.stdout.isatty():
        with suppress(ImportError):
            import readline  # noqa: F401  (importing it enables line editing in `input`)
    line = ""
    try:
        with redirect_stdout(sys.stdout if sys.stdout.isatty() else sys.stderr):  # The prompt is not output.
            while not line.strip():
                line = input("> ")
    except EOFError:
        return None
    finally:
        if not line.strip():
            print_notice("")
    return line
