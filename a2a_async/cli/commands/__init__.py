"""The commands. Each is a Click command that returns its exit code, or None for 0.

To add one, define it in a module here and list it in `COMMANDS`. `--help` imports every such module, so
import the library with `lazy`.
"""

import click

from a2a_async.cli.commands.card import show_card
from a2a_async.cli.commands.chat import run_chat
from a2a_async.cli.commands.inspect import inspect_agent
from a2a_async.cli.commands.mcp import serve_mcp
from a2a_async.cli.commands.send import send_message, watch_task
from a2a_async.cli.commands.serve import serve_agent
from a2a_async.cli.commands.tasks import cancel_task, list_tasks, show_status

COMMANDS = [
    cancel_task,
    inspect_agent,
    list_tasks,
    run_chat,
    send_message,
    serve_agent,
    serve_mcp,
    show_card,
    show_status,
    watch_task,
]  # fmt: skip


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="a2a-async", message="%(prog)s %(version)s")
def command_group() -> None:
    """Call any A2A agent, or serve your own. A bearer token is read from A2A_TOKEN.

    \b
      a2a-async serve my_module:agent
      a2a-async send http://127.0.0.1:8000 "Hello"

    Exit codes: 0 completed, 1 failed, 2 bad usage, 3 waiting for input, 4 unreachable, 5 rejected request,
    6 still running, 7 local error, 8 replaced text, 130 detached, 141 broken pipe, 143 terminated.
    """
