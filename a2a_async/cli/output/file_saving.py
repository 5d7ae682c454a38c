"""Extracts the files of a task and saves them. File names come from the agent, so they are sanitized."""

import mimetypes
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from rich.filesize import decimal as format_size

from a2a_async import Part, Role, StreamEvent, Task, TaskArtifactUpdateEvent
from a2a_async.cli import downloads
from a2a_async.cli.connection import AgentConnection
from a2a_async.cli.output.escaping import print_notice, to_single_line

_UNSAFE_CHARACTERS = re.compile('[\0-\x1f\x7f-\x9f<>:"|?*\u2028-\u202e\u2066-\u2069]')
_WINDOWS_DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)
# With a numeric suffix added, a name stays below the usual limit of 255 bytes.
_MAX_STEM_BYTES = 180
_MAX_SUFFIX_BYTES = 40


@dataclass
class _File:
    name: str
    first_part: Part
    content: bytearray
    may_be_chunk: bool  # It directly follows a file of the same name in the same artifact.


class FileCollector:
    """Saves files from an inactive task, so that none is partial or a replaced version.

    Args:
        connection: The agent from which large files are downloaded.
        output_directory: Where to save, or None to save nothing. It is created now, to fail before any request.
        quiet: Whether to omit the notice for each saved file.
    """

    def __init__(self, connection: AgentConnection, output_directory: Path | None, *, quiet: bool) -> None:
        self._connection = connection
        self._output_directory = output_directory
        self._quiet = quiet
        self._chunked_ids: set[str] = set()
        self._finished_ids: set[str] = set()
        self._saved_paths: set[Path] = set()
        if output_directory:
            output_directory.mkdir(parents=True, exist_ok=True)

    def observe_event(self, event: StreamEvent) -> None:
        """Record which artifacts arrive in chunks."""
        if not isinstance(event, TaskArtifactUpdateEvent):
            return
        artifact_id = event.artifact.artifact_id
        if not event.append:
            self._finished_ids.discard(artifact_id)
        elif artifact_id not in self._finished_ids:
            self._chunked_ids.add(artifact_id)
        if event.last_chunk:
            self._finished_ids.add(artifact_id)

    def save_files(self, task: Task) -> None:
        """Save the files of `task`, or raise OSError or the A2AError of a download."""
        if not self._output_directory:
            return
        for file in self._extract_files(task):
            path = _save_file(file, self._output_directory)
            self._report_saved_file(path, len(file.content), may_be_chunk=file.may_be_chunk)
        for name, part in self._extract_stored_files(task):
            path = self._download_file(part, self._output_directory / name)
            self._report_saved_file(path, downloads.get_file_size(part), may_be_chunk=False)

    def describe_unsaved_files(self, task: Task) -> str:
        """Return the names and sizes of the binary files that are neither printed nor saved."""
        if self._output_directory:
            return ""
        sizes = [(file.name, len(file.content)) for file in self._extract_files(task) if file.first_part.text is None]
        sizes += [(name, downloads.get_file_size(part)) for name, part in self._extract_stored_files(task)]
        return to_single_line(", ".join(f"{name} ({format_size(size)})" for name, size in sizes), 200)

    def _download_file(self, part: Part, preferred_path: Path) -> Path:
        """Download `part` to an unused path, unless an identical file exists, and return that path."""
        for path in takewhile(os.path.lexists, _iter_paths(preferred_path)):
            if downloads.has_part_content(path, part):
                return path
        hidden_path = downloads.download_to_hidden_file(
            self._connection, part, preferred_path.parent, quiet=self._quiet
        )
        return hidden_path.replace(
            next(path for path in _iter_paths(preferred_path) if _create_file(path, bytearray()))
        )

    def _extract_stored_files(self, task: Task) -> Iterator[tuple[str, Part]]:
        for artifact in task.artifacts:
            for part in artifact.parts:
                if downloads.is_agent_file(self._connection, part):
                    yield _sanitize_name(part, artifact.name), part

    def _report_saved_file(self, path: Path, size: int, *, may_be_chunk: bool) -> None:
        if path in self._saved_paths:
            return
        self._saved_paths.add(path)
        if not self._quiet:
            print_notice(f"Saved {path} ({format_size(size)})")
        if may_be_chunk:
            print_notice(
                f"Warning: {path} has the same name as the part before it. If it is a chunk, concatenate them."
            )

    def _extract_files(self, task: Task) -> Iterator[_File]:
        for artifact in task.artifacts:
            yield from _group_parts(artifact.parts, artifact.name, artifact.artifact_id in self._chunked_ids)
        message = task.status.message
        if message and message.role is not Role.USER:
            yield from _group_parts(message.parts, None, False)


def is_file_continuation(first_part: Part, part: Part, is_chunked: bool) -> bool:
    """Return whether `part` continues the file that begins with `first_part`.

    Args:
        is_chunked: Whether the artifact arrived in chunks. Otherwise each part with a file name is a whole file.
    """
    if (first_part.text is None) != (part.text is None) or part.media_type not in (None, first_part.media_type):
        return False
    if part.filename:
        return is_chunked and part.filename == first_part.filename
    return is_chunked or bool(first_part.filename) or not part.media_type


def _group_parts(parts: list[Part], artifact_name: str | None, is_chunked: bool) -> list[_File]:
    files: list[_File] = []
    open_file = None
    for part in parts:
        content = part.raw if part.text is None else part.text.encode()
        if content is not None and open_file and is_file_continuation(open_file.first_part, part, is_chunked):
            open_file.content += content
        elif content is not None and (part.text is None or part.filename):
            may_be_chunk = bool(open_file and part.filename and part.filename == open_file.first_part.filename)
            open_file = _File(_sanitize_name(part, artifact_name), part, bytearray(content), may_be_chunk)
            files.append(open_file)
        else:
            open_file = None
    return files


def _save_file(file: _File, output_directory: Path) -> Path:
    """Save `file` under an unused name, unless an identical file exists, and return its path."""
    paths = _iter_paths(output_directory / file.name)
    return next(path for path in paths if _create_file(path, file.content) or _has_content(path, file.content))


def _iter_paths(preferred_path: Path) -> Iterator[Path]:
    yield preferred_path
    for number in count(2):
        yield preferred_path.with_name(f"{preferred_path.stem}-{number}{preferred_path.suffix}")


def _create_file(path: Path, content: bytearray) -> bool:
    """Return False if `path` exists. Exclusive creation follows no symbolic link and overwrites nothing."""
    try:
        output_file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with output_file:
            output_file.write(content)
    except BaseException:
        path.unlink()  # A partial file would be mistaken for a complete one.
        raise
    return True


def _has_content(path: Path, content: bytearray) -> bool:
    return path.is_file(follow_symlinks=False) and path.stat().st_size == len(content) and path.read_bytes() == content


def _sanitize_name(part: Part, artifact_name: str | None) -> str:
    base_name = re.split(r"[/\\]", part.filename or artifact_name or "")[-1]
    # A leading dot would create a hidden or configuration file, and a leading dash would read as an option.
    name = Path(_UNSAFE_CHARACTERS.sub("_", base_name).lstrip(". -~").rstrip(". ") or "file")
    suffix = name.suffix or ("" if part.filename else _guess_suffix(part.media_type))
    prefix = "_" if _WINDOWS_DEVICE_NAME.match(name.name) else ""
    return prefix + _truncate_utf8(name.stem, _MAX_STEM_BYTES) + _truncate_utf8(suffix, _MAX_SUFFIX_BYTES)


def _guess_suffix(media_type: str | None) -> str:
    return mimetypes.guess_extension((media_type or "").partition(";")[0].strip()) or ""


def _truncate_utf8(text: str, max_bytes: int) -> str:
    return text.encode()[:max_bytes].decode(errors="ignore")
