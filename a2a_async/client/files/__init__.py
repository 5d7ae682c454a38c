"""Uploads and downloads of large files, in bounded memory."""

from collections.abc import Callable

type ProgressCallback = Callable[[int, int | None], object]
"""Receives the number of bytes transferred so far, and the file's size if it is known."""
