"""Runs a server in this process: the listening socket, the event loop and logging."""

import asyncio
import importlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager
from importlib.util import find_spec

lazy from aiohttp import web
lazy from aiohttp.log import access_logger
lazy from yarl import URL

from a2a_async.cli.output.escaping import escape_for_terminal, print_notice
from a2a_async.cli.serving.options import ServeOptions
lazy from a2a_async import UnavailableError
lazy from a2a_async.cli.serving.app import create_app, list_warnings
lazy from a2a_async.cli.serving.loader import load_server
lazy from a2a_async.stores import StoreFormatError

SHUTDOWN_TIMEOUT = 5  # seconds in which to finish sending responses, after the agent's own shutdown
_EXIT_TIMEOUT = 5  # seconds in which to exit, after the store is closed


def run_single_process(
    options: ServeOptions,
    host: str,
    port: int,
    start_inspector: Callable[..., AbstractAsyncContextManager[None]] | None = None,
) -> None:
    """Serve `options.target` until SIGINT or SIGTERM. `start_inspector` is called with its URL and its server.

    Raises:
        click.UsageError: If the target cannot be loaded.
        OSError: If the port or the store cannot be opened.
    """
    server, notices = load_server(options)
    configure_logging(options.verbose)
    with open_listener(host, port) as listener, translate_store_errors():
        address = listener.getsockname()[0]
        notices += list_warnings(server, address)
        app = create_app(server, address, options)
        app.on_cleanup.append(schedule_forced_exit)
        if start_inspector:
            url = _build_local_url(listener)
            endpoint = url if options.public_url else None
            app.cleanup_ctx.append(lambda _: start_inspector(url, server=server, endpoint=endpoint))
        web.run_app(
            app,
            sock=listener,
            loop=get_loop_factory()(),
            shutdown_timeout=SHUTDOWN_TIMEOUT,
            backlog=socket.SOMAXCONN,
            print=lambda _: announce_startup(server.agent.name, listener, notices),
            access_log=access_logger if options.verbose else None,
        )


async def schedule_forced_exit(_: web.Application) -> None:
    """Bound the exit. Python waits for a synchronous step's thread, and for a task that suppresses its cancellation."""

    def force_exit() -> None:
        print_notice(f"Exiting, although a thread or an asyncio task still runs {_EXIT_TIMEOUT} s after the shutdown.")
        os._exit(0)

    timer = threading.Timer(_EXIT_TIMEOUT, force_exit)
    timer.daemon = True
    timer.start()


def _build_local_url(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    return str(URL.build(scheme="http", host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address), port=port))


def open_listener(host: str, port: int) -> socket.socket:
    """Return a listening socket, preferring IPv4, or raise OSError with the cause."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except (OSError, UnicodeError) as error:  # UnicodeError is raised for a name such as a..b
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise OSError(f"Cannot listen on {host}, port {port}: {cause}") from None


def announce_startup(agent_name: str, listener: socket.socket, notices: list[str]) -> None:
    """Print `notices` to standard error, and the server's URL to standard output."""
    for notice in notices:
        print_notice(notice)
    address, port = listener.getsockname()[:2]
    print(f"Serving {agent_name} at {URL.build(scheme='http', host=address, port=port)}", flush=True)


@contextmanager
def translate_store_errors() -> Iterator[None]:
    """Raise a store's startup errors as OSError, which the command reports as a local error."""
    try:
        yield
    except (StoreFormatError, UnavailableError) as error:
        raise OSError(str(error)) from None


def get_loop_factory() -> Callable[[], asyncio.AbstractEventLoop]:
    """Return uvloop's event loop factory if it is installed, else asyncio's."""
    return importlib.import_module("uvloop").new_event_loop if find_spec("uvloop") else asyncio.new_event_loop


class _EscapingFormatter(logging.Formatter):
    """Escapes control characters, because a skill's exception may quote what a caller sent."""

    def format(self, record: logging.LogRecord) -> str:
        return escape_for_terminal(super().format(record))


def configure_logging(verbose: bool) -> None:
    """Log to standard error, unless the agent's module has already configured logging."""
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.INFO if verbose else logging.WARNING)
    if verbose:
        logging.getLogger("a2a_async").setLevel(logging.DEBUG)
