"""Run one server: python -m tests.benchmarks.servers NAME PORT

It replies to each line of stdin with its CPU time and asyncio task count, and exits when stdin closes.
"""

import asyncio
import os
import sys
from importlib import import_module
from threading import Thread
from time import process_time

from aiohttp import web

from tests.benchmarks.processes import run_event_loop


def report_usage(loop):
    for _ in sys.stdin:
        task_count = len(asyncio.all_tasks(loop))
        print(f'{{"cpu_seconds": {process_time()}, "asyncio_task_count": {task_count}}}', flush=True)
    os._exit(0)


async def main(library, port):
    module = import_module(f"tests.benchmarks.servers.{library}")
    Thread(target=report_usage, args=[asyncio.get_running_loop()], daemon=True).start()
    if library.endswith("_grpc"):
        _server = await module.start_server(f"127.0.0.1:{port}")  # It stops when it is garbage-collected.
        await asyncio.Future()
    elif isinstance(app := module.create_app(), web.Application):
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, backlog=2048).start()
        await asyncio.Future()
    else:
        import uvicorn

        settings = {"http": "httptools", "log_level": "error", "access_log": False, "timeout_keep_alive": 600}
        await uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, **settings)).serve()


run_event_loop(main(sys.argv[1], int(sys.argv[2])))
