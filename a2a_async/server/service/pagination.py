"""ListTasks: filters, and keyset pagination that stays stable while tasks are added."""

import asyncio
from base64 import urlsafe_b64decode, urlsafe_b64encode
from typing import Annotated

import msgspec
from msgspec.structs import replace

from a2a_async import jsontext
from a2a_async.errors import InvalidParamsError, TaskNotFoundError
from a2a_async.model import ListTasksRequest, ListTasksResponse, Snapshot, Task, TaskState
from a2a_async.server.context_ids import is_unguessable
from a2a_async.server.event_log.buffer import to_microseconds
from a2a_async.server.event_log.checkpoints import MIN_SUMMARIZED_SIZE, SUMMARY_VALUES, decode_summary
from a2a_async.server.event_log.log import EventLog
from a2a_async.server.request import CallContext
from a2a_async.stores import Head, Query
from a2a_async.stores.format1 import has_format1_context

_DEFAULT_PAGE_SIZE = 50
_MAX_PAGE_SIZE = 100
_PREFETCH_SIZE = 64 * 1024  # bytes; the smaller tasks of a page are loaded together, so that they share round trips
_PageKey = tuple[Annotated[int, msgspec.Meta(ge=0, le=2**62)], str]


async def list_tasks(event_log: EventLog, call: CallContext, request: ListTasksRequest) -> ListTasksResponse:
    """Return one page. It ends early, with a token for the rest, rather than exceed what a client accepts."""
    page_size = _DEFAULT_PAGE_SIZE if request.page_size is None else request.page_size
    if not 1 <= page_size <= _MAX_PAGE_SIZE:
        raise InvalidParamsError(f"`pageSize` must be from 1 to {_MAX_PAGE_SIZE}, not {page_size}")
    check_history_length(request.history_length)
    state = None if request.status is TaskState.UNSPECIFIED else request.status
    updated_from = to_microseconds(request.status_timestamp_after)
    before = _decode_page_token(request.page_token)
    query = Query(
        call.get_scope(request.tenant), page_size + 1, request.context_id or None, state, updated_from, before
    )
    if call.caller is None:
        await _check_context_id(event_log, query)
    heads, total = await event_log.store.list_heads(query)
    tasks, head_count = await _load_page(event_log, heads[:page_size], request)
    next_page_token = _encode_page_token(heads[head_count - 1]) if head_count < len(heads) else ""
    return ListTasksResponse(tasks, next_page_token, page_size, total)


def check_history_length(length: int | None) -> None:
    if length is not None and length < 0:
        raise InvalidParamsError(f"`historyLength` must not be negative, but is {length}")


def limit_history(snapshot: Snapshot, length: int | None) -> Snapshot:
    """Return `snapshot` with only its newest `length` messages."""
    if length is None:
        return snapshot
    history = snapshot.task.history
    return replace(snapshot, task=replace(snapshot.task, history=history[max(len(history) - length, 0) :]))


async def _check_context_id(event_log: EventLog, query: Query) -> None:
    if query.context_id:
        if is_unguessable(query.context_id):
            return
        heads, _ = await event_log.store.list_heads(Query(query.scope, _MAX_PAGE_SIZE, query.context_id))
        if any(map(has_format1_context, heads)):
            return
    raise InvalidParamsError(
        "This agent has no authentication, so listing requires a `contextId` that the agent issued or that "
        "contains a random UUID: another caller could guess any other"
    )


async def _load_page(event_log: EventLog, heads: list[Head], request: ListTasksRequest) -> tuple[list[Task], int]:
    """Return the tasks that fit one page, and the number of `heads` that they cover."""
    small_heads = [head for head in heads if head.size <= _PREFETCH_SIZE]
    small_tasks = await asyncio.gather(*(_load_task(event_log, head, request) for head in small_heads))
    prefetched = {task.id: task for task in small_tasks if task}
    tasks: list[Task] = []
    capacity = event_log.limits.max_event_size
    for index, head in enumerate(heads):
        if task := prefetched.get(head.id) or await _load_task(event_log, head, request):
            size = len(jsontext.encode(task))
            if size > capacity and tasks:
                return tasks, index
            capacity -= size
            tasks.append(task)
    return tasks, len(heads)


async def _load_task(event_log: EventLog, head: Head, request: ListTasksRequest) -> Task | None:
    """Return the task as `request` asks for it, or None if it has expired meanwhile."""
    if head.size > MIN_SUMMARIZED_SIZE and not request.include_artifacts:
        stored = await event_log.store.load_task(head.id, SUMMARY_VALUES)
        if stored and (task := decode_summary(stored, request.history_length)):
            return limit_history(Snapshot(task), request.history_length).task
    try:
        snapshot, _ = await event_log.load_snapshot(head.id, None)
    except TaskNotFoundError:
        return None
    if not request.include_artifacts:
        snapshot.task.artifacts = []
    return limit_history(snapshot, request.history_length).task


def _encode_page_token(head: Head) -> str:
    return urlsafe_b64encode(jsontext.encode((head.updated, head.id))).decode()


def _decode_page_token(token: str | None) -> tuple[int, str] | None:
    try:
        return msgspec.json.decode(urlsafe_b64decode(token), type=_PageKey) if token else None
    except ValueError, msgspec.DecodeError:
        raise InvalidParamsError("`pageToken` was not issued by this agent") from None
