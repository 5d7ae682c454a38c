"""`a2a-async status`, `cancel` and `list`."""

import sys
from functools import partial

import click

from a2a_async.cli.connection import AgentConnection, add_json_option, agent_command
from a2a_async.cli.exit_codes import ExitCode, get_exit_code
from a2a_async.cli.output.escaping import format_json, print_notice
from a2a_async.cli.parameters import parse_id
from a2a_async.errors import Hint, InvalidParamsError
lazy from a2a_async import A2AClient, Task, TaskState
lazy from a2a_async.cli.output.tables import format_task_row, print_task, print_task_table
lazy from a2a_async.model import STATES_BY_LABEL

_MAX_PAGE_SIZE = 100  # the protocol's limit


def _parse_state(text: str) -> TaskState:
    if text not in STATES_BY_LABEL:
        raise click.BadParameter(f"give one of {', '.join(STATES_BY_LABEL)}")
    return STATES_BY_LABEL[text]


@agent_command("status")
@click.argument("task_id", metavar="TASK", type=parse_id)
@add_json_option
def show_status(connection: AgentConnection, task_id: str, as_json: bool) -> ExitCode:
    """Show a task's status. Piped, print only its state."""
    task = connection.run_with_client(lambda client: client.get_task_status(connection.url, task_id))
    if sys.stdout.isatty() and not as_json:
        print_task(task)
    else:
        print(format_json(task) if as_json else task.state)
    return get_exit_code(task.state)


@agent_command("cancel")
@click.argument("task_id", metavar="TASK", type=parse_id)
@add_json_option
def cancel_task(connection: AgentConnection, task_id: str, as_json: bool) -> None:
    """Cancel a task, and print its state."""
    task = connection.run_with_client(lambda client: client.cancel_task(connection.url, task_id))
    print(format_json(task) if as_json else task.state)


@agent_command("list")
@click.option("--state", type=_parse_state, metavar="STATE", help="Only tasks in this state, such as input-required.")
@click.option("-c", "--context", "context_id", type=parse_id, metavar="ID", help="Only this conversation's tasks.")
@click.option("-n", "--limit", type=click.IntRange(0), metavar="N", default=50, help="At most N; 0 for all.")
@add_json_option
def list_tasks(
    connection: AgentConnection, state: TaskState | None, context_id: str | None, limit: int, as_json: bool
) -> None:
    """List your tasks, the most recently updated first."""
    try:
        tasks = connection.run_with_client(partial(_fetch_tasks, connection.url, context_id, state, limit))
    except InvalidParamsError as error:
        if context_id is None:  # A server without authentication lists only one conversation.
            error.hint = Hint("context_id", condition="To list one conversation")
        raise
    if as_json or not sys.stdout.isatty():
        for task in tasks:
            print(format_json(task) if as_json else format_task_row(task))
    elif tasks:
        print_task_table(tasks)
    else:
        print_notice("No tasks.")


async def _fetch_tasks(
    url: str, context_id: str | None, state: TaskState | None, limit: int, client: A2AClient
) -> list[Task]:
    page_size = min(limit + 1, _MAX_PAGE_SIZE) if limit else _MAX_PAGE_SIZE
    tasks: list[Task] = []
    async for task in client.list_tasks(url, context_id=context_id, state=state, history_length=1, page_size=page_size):
        if limit and len(tasks) == limit:
            print_notice(f"There are more than {limit} tasks. --limit 0 lists them all.")
            break
        tasks.append(task)
    return tasks
