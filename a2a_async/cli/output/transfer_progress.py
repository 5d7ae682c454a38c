"""A progress bar for an upload or a download, on standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeRemainingColumn, TransferSpeedColumn

from a2a_async.cli.output.escaping import to_single_line
from a2a_async.client.files import ProgressCallback


@contextmanager
def show_transfer_progress(label: str, *, quiet: bool) -> Iterator[ProgressCallback | None]:
    """Yield the callback that advances the bar, or None if `quiet` or standard error is not a terminal."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    description = TextColumn("{task.description}", markup=False)
    with Progress(
        description, *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as progress:
        bar = progress.add_task(to_single_line(label, 40), total=None)
        yield lambda transferred_size, size: progress.update(bar, completed=transferred_size, total=size)
