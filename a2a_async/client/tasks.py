"""Unary operations on a task, including their fallbacks for a task that exceeds `max_response_size`."""

from contextlib import suppress

from a2a_async.client.messages import OutgoingMessage, unwrap_send_response
from a2a_async.client.retry import is_transient
from a2a_async.client.transports.contract import Transport
from a2a_async.errors import (
    A2AError,
    AuthTokenError,
    DiscoveryError,
    InvalidParamsError,
    ResponseTooLargeError,
    TaskNotFoundError,
)
from a2a_async.model import CancelTaskRequest, GetTaskRequest, Message, Task, TaskState, TaskStatus
from a2a_async.wire.operations import CANCEL, GET, SEND

TRUNCATED = "truncated"
"""The key in a task's metadata that is true if the client received the task without its artifacts or history."""


async def fetch_task(transport: Transport, task_id: str, history_length: int | None = None) -> Task:
    request = GetTaskRequest(id=task_id, history_length=history_length)
    return await transport.call_operation(GET, request, transport.options.timeout)


async def prepare_follow_up(
    transport: Transport, message: OutgoingMessage, history_length: int | None = None
) -> Task | None:
    """Name the task's context in a follow-up `message`. Return that task if it is paused and can be fetched.

    Without the context, some agents reject the message or open a new context. Errors that the send would share
    are raised.
    """
    task_id = message.request.message.task_id
    if not task_id:
        return None
    try:
        task = await fetch_task(transport, task_id, history_length)
    except A2AError as error:
        if is_transient(error) or isinstance(error, TaskNotFoundError | AuthTokenError | DiscoveryError):
            raise
        return None
    message.set_default_context_id(task.context_id)
    return task if task.state.paused else None


async def send_message(transport: Transport, message: OutgoingMessage) -> Task:
    """Make one attempt to send `message`, and return its task. A direct reply becomes a completed task."""
    headers = message.begin_attempt(transport.endpoint)
    try:
        response = await transport.call_operation(SEND, message.request, transport.options.timeout, headers)
    except A2AError as error:
        message.record_failure(error)
        if isinstance(error, ResponseTooLargeError) and (task_id := message.request.message.task_id):
            return await _fetch_summary(transport, task_id, TaskState.WORKING)
        raise
    result = unwrap_send_response(response)
    return Task.from_message(result) if isinstance(result, Message) else result


async def request_cancellation(transport: Transport, task_id: str) -> Task:
    try:
        return await transport.call_operation(CANCEL, CancelTaskRequest(id=task_id), transport.options.timeout)
    except ResponseTooLargeError:  # Only a successful response contains the task, so the cancellation was accepted.
        return await _fetch_summary(transport, task_id, TaskState.CANCELED)


def get_task_id(task: Task | str) -> str:
    """Return the id of `task`, which is a Task or an id, or raise InvalidParamsError."""
    task_id = task.id if isinstance(task, Task) else task
    if not isinstance(task_id, str) or not task_id:
        raise InvalidParamsError(f"A task id must be a non-empty string, not {task_id!r}")
    return task_id


def set_default_id(task: Task, task_id: str) -> Task:
    task.id = task.id or task_id  # A plain agent may respond with as little as "ok".
    return task


def is_truncated(task: Task) -> bool:
    return task.metadata is not None and task.metadata.get(TRUNCATED) is True


def mark_truncated(task: Task) -> Task:
    task.metadata = {**(task.metadata or {}), TRUNCATED: True}
    return task


async def _fetch_summary(transport: Transport, task_id: str, expected_state: TaskState) -> Task:
    """Return as much of an oversized task as fits: the task without its history, else only its id and state."""
    with suppress(A2AError):
        return mark_truncated(await fetch_task(transport, task_id, history_length=0))
    return mark_truncated(Task(id=task_id, status=TaskStatus(expected_state)))
