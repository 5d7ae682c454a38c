"""`a2a-async inspect`, and the inspector of `a2a-async serve --inspect`."""

import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from threading import Thread
from typing import Any
lazy import asyncio
lazy import webbrowser

import click

from a2a_async.cli.connection import CONNECTION_OPTIONS
from a2a_async.cli.output.escaping import print_notice
from a2a_async.cli.parameters import get_auth_token, parse_http_url
from a2a_async.errors import require_extra
lazy from a2a_async import A2AServer, jsontext
lazy from a2a_async.inspector import ConnectionSettings, serve_inspector

add_open_option = click.option(
    "--no-open",
    "should_open",
    flag_value=False,
    default=True,
    help="Print the inspector's address, but open no browser.",
)


def _read_card_keys(_context: click.Context, _option: click.Parameter, path: Path | None) -> object:
    try:
        keys = jsontext.decode(path.read_bytes()) if path else None
    except ValueError as error:
        raise click.BadParameter(f"it is not JSON: {error}") from None
    if path and not isinstance(keys, dict):
        raise click.BadParameter("it must be a JSON Web Key Set")
    return keys


@click.command("inspect")
@click.argument("url", type=parse_http_url, required=False)
@click.option("-p", "--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="[default: a free port]")
@click.option(
    "--card-keys",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    callback=_read_card_keys,
    help="Verify the card with this JSON Web Key Set.",
)
@add_open_option
def inspect_agent(url: str | None, port: int, should_open: bool, **options: Any) -> None:
    """Chat with an agent in a browser, and see its events and raw traffic."""
    check_inspector_extra()
    if url is None and any(options.values()):
        print_notice("Without a URL the connection options are not used. Enter them in the page.")

    async def run_until_signal() -> None:
        stop_requested = asyncio.Event()
        loop = asyncio.get_running_loop()
        signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(stop_requested.set))
        async with launch_inspector(url, port=port, should_open=should_open, **options):
            await stop_requested.wait()

    asyncio.run(run_until_signal())


inspect_agent.params += [option for option in CONNECTION_OPTIONS if option.name != "timeout"]


def check_inspector_extra() -> None:
    """Raise click.UsageError if the extra `inspector` is not installed."""
    try:
        with require_extra("inspector"):
            import nh3  # noqa: F401
    except ModuleNotFoundError as error:
        raise click.UsageError(str(error)) from None


@asynccontextmanager
async def launch_inspector(
    url: str | None, *, should_open: bool, port: int = 0, server: A2AServer | None = None, **options: Any
) -> AsyncIterator[None]:
    """Serve the inspector for the agent at `url`, print its address and, if `should_open`, open it in a browser.

    `options` are fields of ConnectionSettings. The bearer token is read from A2A_TOKEN.
    """
    auth_token = get_auth_token()
    settings = ConnectionSettings(url=url, auth_token=auth_token, **options) if url else None
    async with serve_inspector(settings, port=port, server=server) as inspector_url:
        print(f"Inspector at {inspector_url}", flush=True)
        if should_open:
            Thread(target=webbrowser.open, args=[inspector_url], daemon=True).start()  # It may wait for the browser.
        yield
