"""`a2a-async chat`."""

from pathlib import Path

import click

from a2a_async.cli.commands.send import add_output_directory_option
from a2a_async.cli.connection import AgentConnection, agent_command
from a2a_async.cli.exit_codes import ExitCode
from a2a_async.cli.parameters import parse_id
lazy from a2a_async.cli.chat_session import ChatSession


@agent_command("chat")
@click.option("-s", "--skill", type=parse_id, metavar="ID", help="Call this skill.")
@click.option("-c", "--context", "context_id", type=parse_id, metavar="ID", help="Continue this conversation.")
@add_output_directory_option
def run_chat(
    connection: AgentConnection, skill: str | None, context_id: str | None, output_directory: Path | None
) -> ExitCode:
    """Hold a multi-turn conversation, one message per line.

    Ctrl-C cancels the running task, /new starts another conversation, and Ctrl-D or /exit leaves.
    """
    return ChatSession(connection, skill, context_id, output_directory).run()
