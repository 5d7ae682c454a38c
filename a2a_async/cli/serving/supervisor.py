"""The supervisor of `a2a-async serve --workers`: starts workers, restarts dead ones, and reloads on SIGHUP.

All workers accept from one inherited socket, so stopping a worker drops no pending connection. The supervisor
never imports the agent: each worker is a new interpreter, and so loads the current code.
"""

import asyncio
import os
import signal
import socket
import sys
from contextlib import suppress
from time import monotonic

import click
import msgspec

from a2a_async.cli.output.escaping import print_notice, to_single_line
from a2a_async.cli.serving.control import StartupReport, encode_line
from a2a_async.cli.serving.options import ServeOptions
from a2a_async.cli.serving.runner import announce_startup

_MIN_RESTART_DELAY = 0.1  # seconds; doubled for each consecutive failure
_MAX_RESTART_DELAY = 10
_FAILED_WORKER_EXIT_TIMEOUT = 10  # seconds in which a worker that failed to start can print its traceback


def run_supervisor(options: ServeOptions, listener: socket.socket) -> None:
    """Run `options.worker_count` workers on `listener` until SIGINT or SIGTERM.

    Raises:
        click.UsageError: If the platform is not POSIX, or a worker cannot load the target at startup.
        OSError: If a worker fails at startup for another reason.
    """
    if os.name != "posix":
        raise click.UsageError("--workers needs a POSIX system")
    asyncio.run(_Supervisor(options, listener).run())


class _WorkerProcess:
    def __init__(self, process: asyncio.subprocess.Process, control_writer: asyncio.StreamWriter) -> None:
        self.process = process
        self.report = StartupReport()
        self._control_writer = control_writer

    async def stop(self) -> None:
        """Request a graceful shutdown, and kill the process after its `stop_timeout`, which is 0 during startup."""
        self._control_writer.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.process.wait(), self.report.stop_timeout)
        self.kill()
        await self.process.wait()

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self.process.kill()


class _Supervisor:
    def __init__(self, options: ServeOptions, listener: socket.socket) -> None:
        self._options = options
        self._listener = listener
        self._processes: set[_WorkerProcess] = set()  # including those that are starting or stopping
        self._active_workers: list[_WorkerProcess] = []
        self._reload_requested = asyncio.Event()
        self._is_stopping = False

    async def run(self) -> None:
        supervision = asyncio.create_task(self._supervise_workers())
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._reload_requested.set)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._handle_stop_signal, number, supervision)
        try:
            with suppress(asyncio.CancelledError):
                await supervision
        finally:
            self._listener.close()
            await asyncio.gather(*(worker.stop() for worker in self._processes))

    def _handle_stop_signal(self, number: int, supervision: asyncio.Task[None]) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            supervision.cancel()
        elif number == signal.SIGINT:  # A second Ctrl-C skips the grace period.
            for worker in self._processes:
                worker.kill()

    async def _supervise_workers(self) -> None:
        await self._start_all_workers()
        report = self._active_workers[0].report
        announce_startup(report.agent_name, self._listener, report.notices)
        async with asyncio.TaskGroup() as group:
            for index in range(len(self._active_workers)):
                group.create_task(self._restart_on_exit(index))
            while await self._reload_requested.wait():
                self._reload_requested.clear()
                await self._reload_workers()

    async def _start_all_workers(self) -> None:
        """Start the first worker alone, so that it alone creates or migrates the store."""
        self._active_workers.append(await self._start_worker())
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._start_worker()) for _ in range(1, self._options.worker_count or 1)]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        self._active_workers += [task.result() for task in tasks]

    async def _restart_on_exit(self, index: int) -> None:
        """Replace the worker at `index` whenever it exits, with exponential backoff if that keeps happening."""
        delay = _MIN_RESTART_DELAY
        while True:
            worker = self._active_workers[index]
            start_time = monotonic()
            exit_status = await worker.process.wait()
            if self._active_workers[index] is not worker:  # A reload replaced it.
                continue
            has_run_stably = monotonic() - start_time > _MAX_RESTART_DELAY
            delay = _MIN_RESTART_DELAY if has_run_stably else min(2 * delay, _MAX_RESTART_DELAY)
            print_notice(f"Worker {worker.process.pid} exited with status {exit_status}. Restarting in {delay:g} s.")
            await asyncio.sleep(delay)
            await self._replace_worker(index)

    async def _reload_workers(self) -> None:
        print_notice("Reloading the workers.")
        for index in range(len(self._active_workers)):
            if not await self._replace_worker(index):
                print_notice("The reload was aborted. The running workers continue to serve.")
                return
        print_notice("Reloaded the workers.")

    async def _replace_worker(self, index: int) -> bool:
        """Start a new worker, then stop the one at `index`. Return False if the new one fails to start."""
        try:
            new_worker = await self._start_worker()
        except (click.UsageError, OSError) as error:
            print_notice(f"Error: {to_single_line(str(error))}")
            return False
        old_worker = self._active_workers[index]
        self._active_workers[index] = new_worker
        print_notice(f"Worker {new_worker.process.pid} replaces worker {old_worker.process.pid}.")
        await self._stop_worker(old_worker)
        return True

    async def _start_worker(self) -> _WorkerProcess:
        """Return a worker that is serving, or raise its startup error."""
        supervisor_socket, worker_socket = socket.socketpair()
        with worker_socket:
            reader, writer = await asyncio.open_connection(sock=supervisor_socket)
            writer.write(encode_line(self._options))
            worker = _WorkerProcess(await self._spawn_process(worker_socket), writer)
        self._processes.add(worker)
        worker.report = await _read_report(reader)
        if worker.report.usage_error or worker.report.local_error:
            worker.report.stop_timeout = _FAILED_WORKER_EXIT_TIMEOUT
            await self._stop_worker(worker)
            worker.report.raise_for_error()
        return worker

    async def _spawn_process(self, worker_socket: socket.socket) -> asyncio.subprocess.Process:
        descriptors = [self._listener.fileno(), worker_socket.fileno()]
        command = [sys.executable, "-P", "-m", "a2a_async.cli.serving.worker", *map(str, descriptors)]
        # In its own session a worker does not receive the terminal's Ctrl-C or hangup.
        return await asyncio.create_subprocess_exec(
            *command, stdin=asyncio.subprocess.DEVNULL, pass_fds=descriptors, start_new_session=True
        )

    async def _stop_worker(self, worker: _WorkerProcess) -> None:
        await worker.stop()
        self._processes.discard(worker)


async def _read_report(reader: asyncio.StreamReader) -> StartupReport:
    with suppress(ConnectionError):
        if line := await reader.readline():
            return msgspec.json.decode(line, type=StartupReport)
    return StartupReport(local_error="A worker process exited during startup")
