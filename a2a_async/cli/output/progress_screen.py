"""A screen that shows a progress bar under the answer."""

import logging
import sys
from time import monotonic

import click
from rich.cells import chop_cells
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.table import Column, Table
from rich.text import Text

from a2a_async.cli.output.escaping import to_single_line
from a2a_async.cli.output.screen import Screen

_IDLE_FRAME_INTERVAL = 0.1  # seconds between frames in which only the spinner changes
_RECONNECT_NOTICE_DURATION = 6  # seconds; slightly more than the client's longest backoff delay

_client_logger = logging.getLogger("a2a_async.client")


class ProgressScreen(Screen):
    """Prints each line once it is terminated, so that the terminal wraps it and it can be copied unchanged.

    The unterminated line is redrawn in each frame, above the progress bar.
    """

    def __init__(self, *, raw: bool) -> None:
        super().__init__(raw=raw)
        self._console = Console(file=sys.stdout if self.is_terminal else sys.stderr)
        self._spinner = Spinner("dots", style="cyan")
        self._start_time = monotonic()
        self._last_draw_time = 0.0
        self._unterminated_line = ""
        self._label = "connecting"
        self._percent: float | None = None
        self._reconnect_monitor = _ReconnectMonitor()
        _client_logger.setLevel(logging.INFO)
        _client_logger.addHandler(self._reconnect_monitor)
        self._start_live_display()

    def write_caption(self, text: str) -> None:
        if self.is_terminal:
            self.end_line()
            self._pending_chunks.append(click.style(to_single_line(text), dim=True) + "\n")
        else:
            self._console.print(Text(to_single_line(text), "dim"), soft_wrap=True)

    def set_progress(self, label: str, percent: float | None = None) -> None:
        self._label = label
        self._reconnect_monitor.reset()
        if percent is not None:
            self._percent = min(max(percent, 0), 100)

    def flush(self) -> None:
        if self._pending_chunks:
            self._reconnect_monitor.reset()
        if self._pending_chunks and self.is_terminal:
            text = self._unterminated_line + self._take_pending_text()
            terminated_lines, line_feed, self._unterminated_line = text.rpartition("\n")
            self._draw_frame(terminated_lines + line_feed)
            return
        super().flush()
        if monotonic() - self._last_draw_time >= _IDLE_FRAME_INTERVAL:
            self._draw_frame("")

    def close(self) -> None:
        _client_logger.removeHandler(self._reconnect_monitor)
        try:
            super().close()
        finally:
            self._live.stop()

    def _start_live_display(self) -> None:
        self._live_rows = Group()
        self._live = Live(
            self._live_rows,
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def _print_warning(self, line: str) -> None:
        self._console.print(Text(to_single_line(line), "yellow"), soft_wrap=True)

    def _erase_rows(self, terminated_row_count: int, unterminated_row_count: int) -> None:
        self._live.stop()  # This erases the unterminated line and the progress bar.
        self._unterminated_line = ""
        super()._erase_rows(terminated_row_count, 1)
        self._start_live_display()

    def _draw_frame(self, terminated_lines: str) -> None:
        self._last_draw_time = monotonic()
        self._live_rows.renderables[:] = [self._render_unterminated_line(), self._render_progress_bar()]
        self._console.print(Segments([Segment(terminated_lines)]), crop=False)  # The live rows are redrawn after it.

    def _render_unterminated_line(self) -> RenderableType:
        """Render as much of the line's end as fits, because rows that scroll off the screen cannot be erased."""
        width, height = self._console.size
        max_row_count = max(height - 2, 1)
        start_index = max(len(self._unterminated_line) // width - max_row_count, 0) * width
        rows = chop_cells(self._unterminated_line[start_index:].expandtabs(), width)[-max_row_count:]
        return Segments([Segment(row + "\n") for row in rows])

    def _render_progress_bar(self) -> RenderableType:
        width = self._console.width
        minutes, seconds = divmod(int(monotonic() - self._start_time), 60)
        cells: list[RenderableType] = [self._spinner.render(monotonic())]
        if self._percent is not None:
            cells.append(ProgressBar(completed=self._percent, width=min(30, width // 4)))
            cells.append(Text(f"{self._percent:3.0f}%"))
        cells.append(Text(f"{minutes}:{seconds:02}", "dim"))
        columns = [Column(no_wrap=True) for _ in cells]
        row = Table.grid(*columns, Column(no_wrap=True, ratio=1), padding=(0, 1), expand=True)
        row.width = max(width - 3, 1)  # The terminal's echo of ^C must not wrap onto another row.
        row.add_row(*cells, self._render_label())
        return row

    def _render_label(self) -> Text:
        if self._reconnect_monitor.is_reconnecting:
            return Text("connection lost; reconnecting", "yellow")
        return Text(to_single_line(self._label, 300))


class _ReconnectMonitor(logging.Handler):
    """Detects the client's automatic reconnections, which it reports only to its logger."""

    _expiry_time = 0.0

    @property
    def is_reconnecting(self) -> bool:
        return monotonic() < self._expiry_time

    def reset(self) -> None:
        self._expiry_time = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self._expiry_time = monotonic() + _RECONNECT_NOTICE_DURATION
