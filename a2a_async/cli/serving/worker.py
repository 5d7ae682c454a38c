"""One worker process of `a2a-async serve --workers`. Its arguments are two inherited file descriptors."""

import asyncio
import signal
import socket
import sys
from contextlib import suppress

import click
import msgspec
from aiohttp import web
from aiohttp.log import access_logger

from a2a_async.cli.serving.app import create_app, list_warnings
from a2a_async.cli.serving.control import StartupReport, encode_line
from a2a_async.cli.serving.loader import load_server
from a2a_async.cli.serving.options import ServeOptions
from a2a_async.cli.serving.runner import (
    SHUTDOWN_TIMEOUT,
    configure_logging,
    get_loop_factory,
    schedule_forced_exit,
    translate_store_errors,
)

_DRAIN_TIMEOUT = 2  # seconds for which open connections are still served after the worker stops accepting
_DRAIN_POLL_INTERVAL = 0.05
_RESPONSES_PER_RECONNECT = 25
_CLEANUP_TIMEOUT = 10  # seconds for closing the store and exiting


def run_worker(listener: socket.socket, control_socket: socket.socket) -> None:
    """Serve on `listener` until SIGTERM, or until the supervisor closes `control_socket`."""
    with control_socket.makefile("rb") as control_file:
        options = msgspec.json.decode(control_file.readline(), type=ServeOptions)
    try:
        server, notices = load_server(options)
        configure_logging(options.verbose)
        address = listener.getsockname()[0]
        stop_timeout = _DRAIN_TIMEOUT + server.limits.shutdown_grace + 2 * SHUTDOWN_TIMEOUT + _CLEANUP_TIMEOUT
        report = StartupReport(server.agent.name, notices + list_warnings(server, address), stop_timeout)
        worker = _Worker(create_app(server, address, options), control_socket, options)
        with translate_store_errors():
            asyncio.run(worker.serve(listener, report), loop_factory=get_loop_factory())
    except click.UsageError as error:
        _send_report(control_socket, StartupReport(usage_error=error.format_message()))
    except OSError as error:
        _send_report(control_socket, StartupReport(local_error=str(error)))


def _send_report(control_socket: socket.socket, report: StartupReport) -> None:
    with suppress(ConnectionError):  # The supervisor stopped this worker during startup.
        control_socket.sendall(encode_line(report))


class _Worker:
    def __init__(self, app: web.Application, control_socket: socket.socket, options: ServeOptions) -> None:
        self._app = app
        self._control_socket = control_socket
        self._access_logger = access_logger if options.verbose else None
        self._has_siblings = options.worker_count != 1
        self._response_count = 0
        self._stop_requested = asyncio.Event()
        app.on_response_prepare.append(self._disable_keep_alive)
        app.on_cleanup.append(schedule_forced_exit)

    async def serve(self, listener: socket.socket, report: StartupReport) -> None:
        runner = web.AppRunner(self._app, shutdown_timeout=SHUTDOWN_TIMEOUT, access_log=self._access_logger)
        await runner.setup()
        try:
            site = web.SockSite(runner, listener, backlog=socket.SOMAXCONN)
            await site.start()
            _send_report(self._control_socket, report)
            await self._wait_for_stop_request()
            await site.stop()
            await _drain_connections(runner)
        finally:
            await runner.cleanup()

    async def _wait_for_stop_request(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTERM, self._stop_requested.set)
        loop.add_reader(self._control_socket, self._stop_requested.set)
        await self._stop_requested.wait()
        loop.remove_reader(self._control_socket)

    async def _disable_keep_alive(self, _request: web.Request, response: web.StreamResponse) -> None:
        """Make the client reconnect after this response if the worker is stopping, and otherwise now and then.

        One worker may accept most of a connection pool. An idle worker is the first to accept a new connection, so
        reconnecting spreads the load.
        """
        self._response_count += 1
        is_rebalancing = self._has_siblings and self._response_count % _RESPONSES_PER_RECONNECT == 0
        if is_rebalancing or self._stop_requested.is_set():
            response.force_close()
            response.headers["Connection"] = "close"


async def _drain_connections(runner: web.AppRunner) -> None:
    """Wait for clients to close their connections: closing one under a request in transit would fail it."""
    assert runner.server
    with suppress(TimeoutError):
        async with asyncio.timeout(_DRAIN_TIMEOUT):
            await asyncio.sleep(_DRAIN_POLL_INTERVAL)  # A connection that was just accepted is not yet listed.
            while runner.server.connections:
                await asyncio.sleep(_DRAIN_POLL_INTERVAL)


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as listener, socket.socket(fileno=int(sys.argv[2])) as control_socket:
        # A subprocess of a skill must not keep the port open.
        listener.set_inheritable(False)
        control_socket.set_inheritable(False)
        run_worker(listener, control_socket)
