"""The destination of an answer. Writes are buffered per frame, so a chunk costs no system call."""

import os
import shutil
import stat
import sys
from collections.abc import Callable
from itertools import takewhile

import click
lazy from rich.cells import chop_cells

from a2a_async.cli.output.escaping import escape_controls, escape_for_terminal, print_notice, to_single_line

_RESERVED_ROWS = 2  # for the progress bar and the cursor


class Screen:
    """Standard output without a progress bar. Control characters are escaped unless `raw` is true.

    Attributes:
        is_file: Whether it is a regular file, which is erased by truncating it.
        can_erase: Whether `rewrite_answer` may be called.
    """

    def __init__(self, *, raw: bool) -> None:
        self.is_terminal = sys.stdout.isatty()
        self.is_mid_line = False
        self._file_start = _get_file_size()
        self.is_file = self._file_start is not None
        self.can_erase = self.is_file or (self.is_terminal and not raw and not _is_dumb_terminal())
        self._raw = raw
        self._pending_chunks: list[str] = []
        self._printed_chunks: list[str] = []  # kept only if `can_erase`

    def write_text(self, text: str) -> None:
        """Buffer `text` for the next frame."""
        if not text:
            return
        self.is_mid_line = text[-1] != "\n"
        if not self._raw:
            text = escape_for_terminal(text) if self.is_terminal else escape_controls(text)
        self._pending_chunks.append(text)

    def end_line(self) -> None:
        """Write a line feed unless the cursor is at the start of a line."""
        if self.is_mid_line:
            self.write_text("\n")

    def end_answer(self) -> None:
        """Write the final line feed, except in raw mode."""
        if not self._raw:
            self.end_line()

    def write_caption(self, text: str) -> None:
        """Show a dim line that is not part of the answer, if there is a progress display."""

    def set_progress(self, label: str, percent: float | None = None) -> None:
        """Update the progress bar, if there is one."""

    def print_warning(self, line: str) -> None:
        """Print `line` between the lines of the answer. The text before it can no longer be erased."""
        self._flush_lines()
        self._print_warning(line)
        self.can_erase = False

    def rewrite_answer(self, write_answer: Callable[[], None]) -> bool:
        """Erase the printed answer from its first changed line, and buffer the new text from that line on.

        Args:
            write_answer: Writes the whole new answer to this screen.

        Returns:
            False, without changing anything, if the first changed line has scrolled off the screen, or if another
            writer has changed the file.
        """
        self.flush()
        was_mid_line = self.is_mid_line
        self.is_mid_line = False
        write_answer()
        new_lines = "".join(self._pending_chunks).split("\n")
        old_lines = "".join(self._printed_chunks).split("\n")
        line_pairs = zip(old_lines[:-1], new_lines[:-1], strict=False)
        common_lines = [old + "\n" for old, _ in takewhile(lambda pair: pair[0] == pair[1], line_pairs)]
        erase_lines = self._truncate_file if self.is_file else self._erase_lines
        if not erase_lines(old_lines[len(common_lines) :]):
            self._pending_chunks = []
            self.is_mid_line = was_mid_line
            return False
        self._printed_chunks = common_lines
        self._pending_chunks = ["\n".join(new_lines[len(common_lines) :])]
        return True

    def flush(self) -> None:
        """Print the buffered text."""
        if self._pending_chunks:
            sys.stdout.write(self._take_pending_text())
            sys.stdout.flush()

    def close(self) -> None:
        """Print the buffered text, and leave a terminal's cursor at the start of a line."""
        self._flush_lines()

    def _print_warning(self, line: str) -> None:
        print_notice(to_single_line(line))

    def _flush_lines(self) -> None:
        if self.is_terminal:
            self.end_line()
        self.flush()

    def _take_pending_text(self) -> str:
        text = "".join(self._pending_chunks)
        self._pending_chunks.clear()
        if self.can_erase:
            self._printed_chunks.append(text)
        return text

    def _truncate_file(self, lines: list[str]) -> bool:
        """Erase the last `lines`, if the file has grown by exactly the printed answer. It may be a shared log."""
        file_size = (self._file_start or 0) + _count_bytes("".join(self._printed_chunks))
        if _get_file_size() != file_size:
            return False
        new_size = file_size - _count_bytes("\n".join(lines))
        try:
            os.ftruncate(sys.stdout.fileno(), new_size)
        except PermissionError:  # The file is append-only.
            return False
        sys.stdout.seek(new_size)
        return True

    def _erase_lines(self, lines: list[str]) -> bool:
        """Erase the last `lines`, of which the final one is unterminated, if they are all still on the screen."""
        width, height = shutil.get_terminal_size()
        row_counts = [len(chop_cells(click.unstyle(line).expandtabs(), width)) or 1 for line in lines[-height:]]
        if sum(row_counts) + _RESERVED_ROWS > height:
            return False
        self._erase_rows(sum(row_counts[:-1]), row_counts[-1])
        return True

    def _erase_rows(self, terminated_row_count: int, unterminated_row_count: int) -> None:
        rows_above_cursor = terminated_row_count + unterminated_row_count - 1
        sys.stdout.write("\r\x1b[K" + "\x1b[A\x1b[K" * rows_above_cursor)
        sys.stdout.flush()


def open_screen(*, raw: bool, quiet: bool) -> Screen:
    """Return a screen with a progress bar, unless the output is a pipe, whose reader may use the same terminal."""
    shows_progress = sys.stderr.isatty() and not _is_dumb_terminal() and not quiet
    if shows_progress and (_get_file_size() is not None or (sys.stdout.isatty() and not raw)):
        from a2a_async.cli.output.progress_screen import ProgressScreen  # It imports this module.

        return ProgressScreen(raw=raw)
    return Screen(raw=raw)


def _get_file_size() -> int | None:
    """Return the size of standard output if it is a seekable regular file."""
    if not sys.stdout.seekable():
        return None
    status = os.fstat(sys.stdout.fileno())
    return status.st_size if stat.S_ISREG(status.st_mode) else None


def _count_bytes(text: str) -> int:
    return len(text.encode(errors="backslashreplace"))


def _is_dumb_terminal() -> bool:
    return os.environ.get("TERM") == "dumb"
