"""`a2a-async serve`."""

import os
from functools import partial
from typing import Any

import click

from a2a_async.cli.commands.inspect import add_open_option, check_inspector_extra, launch_inspector
from a2a_async.cli.parameters import parse_http_url
from a2a_async.cli.serving.options import DEFAULT_STORE, ServeOptions
lazy from a2a_async.cli.serving.runner import open_listener, run_single_process
lazy from a2a_async.cli.serving.supervisor import run_supervisor


@click.command("serve")
@click.argument("target", metavar="MODULE:NAME")
@click.option("--host", default="127.0.0.1", metavar="ADDRESS", show_default=True, help="Listen on this address.")
@click.option(
    "-p",
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    metavar="PORT",
    help="0 selects a free port. [default: 8000]",
)
@click.option(
    "--store",
    envvar="A2A_STORE",
    metavar="URL",
    help=f"A SQLite, Redis, PostgreSQL or MySQL URL, or memory. Also A2A_STORE. [default: {DEFAULT_STORE}]",
)
@click.option(
    "--files", envvar="A2A_FILES", metavar="URL", help="A directory or s3:// URL for large files. Also A2A_FILES."
)
@click.option(
    "-w",
    "--workers",
    "worker_count",
    type=click.IntRange(0),
    metavar="N",
    help="Run N supervised processes; 0 for one per core. SIGHUP restarts them one at a time.",
)
@click.option("--require-token", is_flag=True, help="Accept only callers who send the token in A2A_TOKEN.")
@click.option("--public-url", type=parse_http_url, metavar="URL", help="The URL in the card, behind a proxy.")
@click.option("--allow-host", "allowed_hosts", multiple=True, metavar="NAME", help="On loopback, accept this Host too.")
@click.option("--ag-ui", is_flag=True, help="Serve the AG-UI protocol too, at /ag-ui.")
@click.option("-v", "--verbose", is_flag=True, help="Log every request and turn.")
@click.option("--inspect", "should_inspect", is_flag=True, help="Open the web inspector on the agent.")
@add_open_option
def serve_agent(
    host: str, port: int, worker_count: int | None, should_inspect: bool, should_open: bool, **values: Any
) -> None:
    """Serve an Agent, a configured A2AServer, a LangGraph graph or another framework's agent.

    MODULE is a module name or a file path. NAME defaults to `agent`.
    """
    if should_inspect:
        if worker_count is not None:
            raise click.UsageError("--inspect runs in the agent's process, so it cannot be used with --workers")
        check_inspector_extra()
    if worker_count == 0:
        worker_count = os.process_cpu_count() or 1
    options = ServeOptions(worker_count=worker_count, **values)
    if worker_count is None:
        start_inspector = partial(launch_inspector, should_open=should_open) if should_inspect else None
        run_single_process(options, host, port, start_inspector)
        return
    with open_listener(host, port) as listener:
        run_supervisor(options, listener)
