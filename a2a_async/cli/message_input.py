"""Builds the parts of a message from arguments, standard input, files and JSON."""

import json
import os
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from math import isfinite
from pathlib import Path
from stat import S_IFIFO, S_IFMT, S_IFREG
from typing import Any

import click

from a2a_async import Part
from a2a_async.cli.attachments import build_file_parts
from a2a_async.cli.connection import AgentConnection
from a2a_async.cli.output.escaping import print_notice
from a2a_async.cli.prompt import is_stdin_terminal


def build_message_parts(
    connection: AgentConnection,
    words: Sequence[str],
    file_names: Sequence[str],
    data_sources: Sequence[str],
    *,
    quiet: bool,
) -> list[Part]:
    """Return the parts for the TEXT, --file and --data arguments. Large files are uploaded over `connection`.

    Standard input is read only for `-`, or if there is no other content, because it might never end.

    Raises:
        click.UsageError: If there is no content, or an input is unreadable or invalid.
    """
    if not (words or file_names or data_sources or is_stdin_terminal()):
        words = ["-"]
    _check_stdin_usage([*words, *file_names, *data_sources].count("-"))
    text = _build_text(words)
    parts = [Part(text)] if text else []
    data_parts = [Part(data=_read_json("--data", source)) for source in data_sources]
    if file_names:
        other_size = len(json.dumps([text, *(part.data for part in data_parts)]))
        parts += build_file_parts(connection, file_names, other_size, quiet=quiet)
    parts += data_parts
    if not parts:
        raise click.UsageError("There is nothing to send. Give text, standard input, --file or --data")
    return parts


def read_metadata(source: str) -> dict[str, Any]:
    """Return the JSON object that `source` holds or names, or raise click.UsageError."""
    metadata = _read_json("--metadata", source)
    if not isinstance(metadata, dict):
        raise click.UsageError("--metadata must be a JSON object")
    return metadata


def _check_stdin_usage(dash_count: int) -> None:
    if dash_count > 1:
        raise click.UsageError("Standard input can be read only once, but - is given more than once")
    if not dash_count and _is_stdin_redirected():
        print_notice("Warning: standard input is not sent. Add - to send it.")


def _read_json(flag: str, source: str) -> Any:
    """Read JSON that is given inline, as a file name with or without `@`, or as `-`."""
    file_name = source.removeprefix("@")
    is_file = source == "-" or source != file_name or (Path(file_name).exists() and not _is_json(file_name))
    try:
        return json.loads(
            _read_bytes(file_name) if is_file else source,
            object_pairs_hook=_build_object,
            parse_float=_parse_finite_float,
            parse_constant=_parse_finite_float,
        )
    except json.JSONDecodeError as error:
        may_be_file_name = not (is_file or source.lstrip().startswith(("{", "[")))
        cause = f"is {'neither a file nor' if may_be_file_name else 'not'} JSON: {_describe_syntax_error(error)}"
    except UnicodeDecodeError as error:
        cause = f"is not Unicode (byte {error.start + 1}). Save it as UTF-8"
    except RecursionError:
        cause = "is nested too deeply"
    except ValueError as error:
        cause = f"cannot be sent: {error}"
    raise click.UsageError(f"{flag} {file_name if is_file else 'value'} {cause}")


def _describe_syntax_error(error: json.JSONDecodeError) -> str:
    description = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    excerpt = error.doc[error.pos :][:20].partition("\n")[0].strip()
    return f"{description}, before {excerpt!r}" if excerpt else description


def _build_text(words: Sequence[str]) -> str:
    if "-" not in words:
        return " ".join(words)
    try:
        stdin_text = _read_bytes("-").decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.UsageError("Standard input is not UTF-8 text. To send its bytes, use --file -") from None
    if "\n" not in stdin_text[:-1]:  # `echo yes` sends "yes"; a multi-line document is sent unchanged.
        stdin_text = stdin_text.rstrip("\r\n")
    dash_index = words.index("-")
    paragraphs = (" ".join(words[:dash_index]), stdin_text, " ".join(words[dash_index + 1 :]))
    return "\n\n".join(filter(None, paragraphs))


def _read_bytes(file_name: str) -> bytes:
    try:
        if file_name == "-":
            return sys.stdin.buffer.read() if sys.stdin else b""
        # Path.expanduser raises for a name such as Word's ~$report.docx.
        return Path(os.path.expanduser(file_name)).read_bytes()  # noqa: PTH111
    except OSError as error:
        raise click.UsageError(f"Cannot read {file_name}: {error.strerror}") from None


def _is_stdin_redirected() -> bool:
    with suppress(OSError):
        return bool(sys.stdin) and S_IFMT(os.fstat(sys.stdin.fileno()).st_mode) in (S_IFIFO, S_IFREG)
    return False


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def _build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    json_object = dict(pairs)
    if len(json_object) < len(pairs):
        [(duplicate_key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {duplicate_key!r} is given twice in one object")
    return json_object


def _parse_finite_float(text: str) -> float:
    number = float(text)
    if not isfinite(number):
        raise ValueError(f"{text} is not a number that JSON can represent")
    return number
