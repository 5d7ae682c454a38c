"""Escapes untrusted text. Everything that an agent sent passes through here before it is printed."""

import re

import click
lazy import msgspec

_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
# Inside one of our own lines, bidirectional overrides could disguise a name or a command.
_LINE_CONTROL_CHARACTERS = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_JSON_CONTROL_CHARACTERS = re.compile("[\x7f-\x9f\u2028\u2029]")  # JSON itself escapes the others.


def escape_controls(text: str) -> str:
    """Escape every control character except tab, line feed and carriage return."""
    return _CONTROL_CHARACTERS.sub(_escape_match, text)


def escape_for_terminal(text: str) -> str:
    """Escape control characters, and remove carriage returns, with which text could overwrite earlier text."""
    return escape_controls(text).replace("\r", "")


def to_single_line(text: str, max_length: int = 1000) -> str:
    """Return `text` escaped, on one line, and truncated to `max_length` characters."""
    line = _LINE_CONTROL_CHARACTERS.sub(_escape_match, " ".join(text[: 2 * max_length].split()))
    return line if len(line) <= max_length and len(text) <= 2 * max_length else line[: max_length - 1] + "…"


def format_json(value: object, *, indent: bool = False) -> str:
    """Return JSON that contains no control character and decodes to exactly `value`."""
    data = msgspec.json.encode(value)
    text = (msgspec.json.format(data) if indent else data).decode()
    return _JSON_CONTROL_CHARACTERS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def print_notice(line: str, *, dim: bool = False) -> None:
    """Print `line` to standard error. It is never wrapped, so that a command in it can be copied."""
    line = _LINE_CONTROL_CHARACTERS.sub(_escape_match, line)
    click.echo(click.style(line, dim=True) if dim else line, err=True)


def _escape_match(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()
