"""Turns `--file` arguments into parts. A file is uploaded only if it does not fit in the request."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

import click

from a2a_async import A2AClient, DiscoveryError, Part
from a2a_async.cli.connection import AgentConnection
from a2a_async.file_source import guess_media_type
from a2a_async.wire.files import FILES_EXTENSION
lazy from a2a_async.cli.output.transfer_progress import show_transfer_progress

_ENVELOPE_SIZE = 16 * 1024  # the JSON around the parts of a request


class _Attachment(NamedTuple):
    path: Path
    filename: str | None
    size: int


def build_file_parts(
    connection: AgentConnection, file_names: Sequence[str], other_size: int, *, quiet: bool
) -> list[Part]:
    """Return a part for each of `file_names`, in a request whose other content has `other_size` bytes.

    Raises:
        click.UsageError: If a file cannot be read.
        A2AError: If an upload fails.
    """
    with ExitStack() as stack:
        attachments = [_open_attachment(file_name, stack) for file_name in file_names]
        uploads: dict[_Attachment, Part] = {}
        if sum(attachment.size for attachment in attachments) > _ENVELOPE_SIZE:
            uploads = connection.run_with_client(partial(_upload_excess, connection, attachments, other_size, quiet))
        return [uploads.get(attachment) or _build_inline_part(attachment) for attachment in attachments]


def _open_attachment(file_name: str, stack: ExitStack) -> _Attachment:
    """Standard input and pipes are copied to a temporary file, because their size is unknown until they end."""
    path = Path(os.path.expanduser(file_name))  # noqa: PTH111 (Path.expanduser raises for Word's ~$report.docx)
    is_stdin = file_name == "-"
    try:
        if is_stdin:
            path = _copy_stream(sys.stdin.buffer if sys.stdin else BytesIO(), stack)
        else:
            with path.open("rb") as source:
                path = path if path.is_file() else _copy_stream(source, stack)
        size = path.stat().st_size
    except OSError as error:
        raise click.UsageError(f"Cannot read {file_name}: {error.strerror}") from None
    return _Attachment(path, None if is_stdin else click.format_filename(file_name, shorten=True), size)


def _copy_stream(source: BinaryIO, stack: ExitStack) -> Path:
    path = Path(stack.enter_context(TemporaryDirectory())) / "content"
    with path.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return path


def _build_inline_part(attachment: _Attachment) -> Part:
    media_type = guess_media_type(attachment.filename)
    return Part(raw=attachment.path.read_bytes(), filename=attachment.filename, media_type=media_type)


async def _upload_excess(
    connection: AgentConnection, attachments: list[_Attachment], other_size: int, quiet: bool, client: A2AClient
) -> dict[_Attachment, Part]:
    """Upload the largest files until the rest fits. A skill that reads only `part.raw` thus gets all that it can."""
    uploads: dict[_Attachment, Part] = {}
    max_request_size = await _fetch_max_request_size(client, connection.url)
    request_size = other_size + _ENVELOPE_SIZE + sum(attachment.size * 4 / 3 for attachment in attachments)
    for attachment in sorted(attachments, key=lambda attachment: attachment.size, reverse=True):
        if max_request_size is None or request_size <= max_request_size:
            break
        filename = attachment.filename or "stdin"
        with show_transfer_progress(f"Uploading {filename}", quiet=quiet) as on_progress:
            uploads[attachment] = await client.upload_file(
                connection.url, attachment.path, filename=filename, on_progress=on_progress
            )
        request_size -= attachment.size * 4 / 3
    return uploads


async def _fetch_max_request_size(client: A2AClient, url: str) -> float | None:
    """Return the request limit of an agent that takes uploads, or None."""
    try:
        card = await client.discover(url)
    except DiscoveryError:
        return None
    params = next((item.params for item in card.capabilities.extensions if item.uri == FILES_EXTENSION), None)
    limit = (params or {}).get("maxRequestSize")
    return limit if isinstance(limit, int | float) else None
