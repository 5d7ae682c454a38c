"""The task list: the agent's own listing, merged with the tasks that the inspector has followed."""

from contextlib import suppress
from datetime import UTC, datetime

from a2a_async.errors import A2AError
from a2a_async.inspector.changes import Json
from a2a_async.inspector.session import MAX_TITLE_LENGTH
from a2a_async.inspector.workspace import Workspace
from a2a_async.model import Role, Task, TaskState
lazy from a2a_async.server.request import CallContext
lazy from a2a_async.stores import Query


async def list_tasks(workspace: Workspace, state: TaskState | None, context_id: str | None) -> Json:
    """Return the tasks that match `state` and `context_id`, newest first.

    If the agent rejects the listing, `listingError` has the cause, and the known contexts are listed instead.
    """
    rows: dict[str, Json] = {}
    listing_error = None
    try:
        await _fetch_rows(workspace, rows, state, context_id)
    except A2AError as error:
        listing_error = workspace.connection.format_error(error)
        known_contexts = [session.context_id for session in reversed(workspace.sessions.values())]
        with suppress(A2AError):
            for known_context in () if context_id else dict.fromkeys(filter(None, known_contexts)):
                await _fetch_rows(workspace, rows, state, known_context)
    for session in reversed(workspace.sessions.values()):
        is_match = state in (None, session.state) and context_id in (None, session.context_id)
        if session.task_id in rows:
            rows[session.task_id]["title"] = session.title or rows[session.task_id]["title"]
        elif listing_error and session.task_id and is_match:
            rows[session.task_id] = _build_row(session.task_id, session.context_id, session.state, session.title)
    is_truncated = len(rows) >= workspace.limits.max_listed_tasks
    return {"tasks": list(rows.values()), "listingError": listing_error, "isTruncated": is_truncated}


async def _fetch_rows(
    workspace: Workspace, rows: dict[str, Json], state: TaskState | None, context_id: str | None
) -> None:
    connection = workspace.connection
    server = workspace.local_server
    if server and not server.auth:  # Without auth it rejects a listing over the network, so read its store.
        scope = CallContext().get_scope(connection.settings.tenant)
        heads, _ = await server.store.list_heads(Query(scope, workspace.limits.max_listed_tasks, context_id, state))
        for head in heads:
            row = _build_row(head.id, head.context_id, head.state, f"{head.skill} {head.id}")
            rows[head.id] = row | {"updated": datetime.fromtimestamp(head.updated / 1e6, UTC)}
        return
    async for task in connection.client.list_tasks(connection.url, state=state, context_id=context_id):
        if len(rows) >= workspace.limits.max_listed_tasks:
            return
        row = _build_row(task.id, task.context_id, task.state, _get_title(task))
        rows[task.id] = row | {"updated": task.status.timestamp}


def _build_row(task_id: str, context_id: str, state: TaskState, title: str) -> Json:
    return {"taskId": task_id, "contextId": context_id, "state": state.label, "title": title}


def _get_title(task: Task) -> str:
    return next((message.text for message in task.history if message.role is Role.USER), "")[:MAX_TITLE_LENGTH]
