"""Click parameter types and environment variables that several commands use."""

import os
from contextlib import suppress
from math import isfinite

import click
lazy from yarl import URL


def get_auth_token() -> str | None:
    """Return A2A_TOKEN without surrounding whitespace, or None if it is unset or blank."""
    return os.environ.get("A2A_TOKEN", "").strip() or None


def parse_http_url(text: str) -> str:
    """Return `text` without surrounding whitespace, or raise BadParameter if it is not an HTTP URL."""
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host:
            return text.strip()
    raise click.BadParameter("give an http or https URL, such as http://localhost:8000")


def parse_seconds(text: str) -> float:
    """Return `text` as a float, or raise BadParameter if it is not positive and finite."""
    with suppress(ValueError):
        seconds = float(text)
        if isfinite(seconds) and seconds > 0:
            return seconds
    raise click.BadParameter("give a positive number of seconds")


def parse_id(text: str) -> str:
    """Return `text`, or raise BadParameter if it is blank: an unset shell variable must not start a new task."""
    if not text.strip():
        raise click.BadParameter("it is empty")
    return text
