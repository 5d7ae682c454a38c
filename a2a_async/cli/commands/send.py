"""`a2a-async send` and `watch`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click

from a2a_async.cli.connection import AgentConnection, add_json_option, agent_command
from a2a_async.cli.exit_codes import ExitCode, get_exit_code
from a2a_async.cli.output.escaping import format_json, to_single_line
from a2a_async.cli.parameters import parse_id
lazy from a2a_async import SendOptions
lazy from a2a_async.cli.message_input import build_message_parts, read_metadata
lazy from a2a_async.cli.output.resume_token import split_resume_token
lazy from a2a_async.cli.task_watcher import OutputOptions, TaskWatcher

add_output_directory_option = click.option(
    "-o",
    "--output",
    "output_directory",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    metavar="DIR",
    help="Save the agent's files in this directory.",
)


def _add_output_options[F: Callable[..., Any]](function: F) -> F:
    """Add the options that make up `OutputOptions`."""
    for add_option in (
        add_json_option,
        click.option("-q", "--quiet", is_flag=True, help="Show no progress."),
        click.option("--no-input", is_flag=True, help="Exit with 3 if the agent asks, instead of prompting."),
        click.option(
            "--stream/--no-stream",
            default=None,
            help="Print text as it arrives, or once it is final. [default: stream, except a durable agent to a pipe]",
        ),
        click.option("--raw", is_flag=True, help="Print text exactly, including control characters."),
        add_output_directory_option,
    ):
        function = add_option(function)
    return function


@agent_command("send")
@click.argument("words", nargs=-1, metavar="[TEXT]...")
@click.option("-f", "--file", "file_names", multiple=True, metavar="PATH", help="Attach a file.")
@click.option("-d", "--data", "data_sources", multiple=True, metavar="JSON", help="Attach JSON, inline or as @PATH.")
@click.option("--metadata", "metadata_source", metavar="JSON", help="The request's metadata, inline or as @PATH.")
@click.option("-s", "--skill", type=parse_id, metavar="ID", help="Call this skill.")
@click.option("-t", "--task", "task_id", type=parse_id, metavar="ID", help="Send the message to this task.")
@click.option("-c", "--context", "context_id", type=parse_id, metavar="ID", help="Continue this conversation.")
@click.option("--detach", is_flag=True, help="Print the task's id, and do not wait.")
@_add_output_options
def send_message(
    connection: AgentConnection,
    words: tuple[str, ...],
    file_names: tuple[str, ...],
    data_sources: tuple[str, ...],
    metadata_source: str | None,
    skill: str | None,
    task_id: str | None,
    context_id: str | None,
    detach: bool,
    **output_values: Any,
) -> ExitCode:
    """Send a message, and print the answer.

    Standard input is sent where TEXT, --file or --data is -, or if none of them is given.
    """
    output_options = OutputOptions(**output_values)
    if detach and output_options.output_directory:
        raise click.UsageError("--detach does not wait for files. Give --output to `watch`")
    send_options = SendOptions(skill=skill, task_id=task_id, context_id=context_id)
    if metadata_source is not None:
        send_options["metadata"] = read_metadata(metadata_source)
    parts = build_message_parts(connection, words, file_names, data_sources, quiet=output_options.quiet)
    watcher = TaskWatcher(connection, output_options)
    if not detach:
        return watcher.watch_turns(partial(watcher.open_message_stream, parts, send_options))
    task = connection.run_with_client(lambda client: client.submit_task(connection.url, parts, **send_options))
    if not task.id:  # A direct reply has no task to watch later, so it is printed now.
        return watcher.print_reply(task)
    print(format_json({"task": task}) if output_options.as_json else to_single_line(task.id))
    return get_exit_code(task.state) if task.state.terminal else ExitCode.OK


@agent_command("watch")
@click.argument("task_id", metavar="TASK", type=parse_id)
@click.option("--resume", type=parse_id, metavar="TOKEN", help="Print only what an earlier command did not.")
@_add_output_options
def watch_task(connection: AgentConnection, task_id: str, resume: str | None, **output_values: Any) -> ExitCode:
    """Print a task's answer, from its start."""
    watcher = TaskWatcher(connection, OutputOptions(**output_values))
    position, stream_token = split_resume_token(resume) if resume else (None, None)
    return watcher.watch_turns(partial(watcher.open_task_stream, task_id, stream_token), position)
