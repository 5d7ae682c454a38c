"""RemoteTool: a remote A2A agent as a tool for a model, in no particular framework."""

import asyncio
import re
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, TypedDict
from weakref import WeakKeyDictionary

import msgspec

from a2a_async import jsontext
from a2a_async.client.client import A2AClient
from a2a_async.client.options import SendOptions
from a2a_async.concurrency import run_cleanup
from a2a_async.errors import A2AError, TaskFailedError
from a2a_async.integrations.core.content import to_text
from a2a_async.integrations.core.publisher import current_publisher
from a2a_async.integrations.core.tool_schema import build_parameters_schema, describe_agent
from a2a_async.model import AgentSkill, Message, Part, Task, TaskState
from a2a_async.skills.context import TaskContext

_MAX_TOOL_NAME_LENGTH = 64  # the limit of the OpenAI and Anthropic APIs
_CANCEL_TIMEOUT = 5.0

_call_counts: WeakKeyDictionary[TaskContext, Counter[str]] = WeakKeyDictionary()


class ToolOptions(TypedDict, total=False):
    """The keyword arguments of each framework's `create_tool`.

    Attributes:
        client: The client to call with, for its credentials and settings. By default each call opens its own.
        skill: The id of the only skill to offer. By default the model chooses one.
        name: The tool's name. It defaults to that of the agent, or to `skill`.
        description: Replaces the description that is built from the agent's card.
    """

    client: A2AClient | None
    skill: str | None
    name: str | None
    description: str | None


class RemoteToolError(Exception):
    """A call failed. The message is for the model."""


class _Arguments(msgspec.Struct, forbid_unknown_fields=True):
    message: str | None = None
    data: Any = None
    skill: str | None = None
    task_id: str | None = None


@dataclass(frozen=True)
class RemoteTool:
    name: str
    description: str
    parameters_schema: dict[str, Any]
    url: str
    client: A2AClient | None
    skill_id: str | None

    async def call_agent(self, arguments: object, call_key: str | None = None) -> str:
        """Run a task on the agent, and return its result as text for the model.

        Args:
            arguments: The model's arguments, as decoded JSON.
            call_key: In a durable skill, identifies the call if it does not have a step of its own.

        Raises:
            RemoteToolError: If `arguments` are invalid, the agent is unreachable, or the task does not succeed.
        """
        try:
            parsed = msgspec.convert(arguments, _Arguments)
            options = SendOptions(skill=self.skill_id or parsed.skill, task_id=parsed.task_id)
            return _format_result(await self._run_task(Message(_build_parts(parsed)), options, call_key))
        except (A2AError, msgspec.ValidationError) as error:
            raise RemoteToolError(f"The call of {self.name} failed: {error}") from error

    async def _run_task(self, message: Message, options: SendOptions, call_key: str | None) -> Task:
        if publisher := current_publisher.get():
            parent = publisher.task
            if parent.durable and call_key:
                options["idempotency_key"] = _derive_idempotency_key(parent, call_key)
            return await parent.delegate(self.url, message, client=self.client, **options)
        async with nullcontext(self.client) if self.client else A2AClient() as client:
            return await _run_cancellable_task(client, self.url, message, options)


async def discover_tool(
    url: str,
    *,
    client: A2AClient | None = None,
    skill: str | None = None,
    name: str | None = None,
    description: str | None = None,
) -> RemoteTool:
    """Fetch the card of the agent at `url` and return its tool. ToolOptions describes the keyword arguments.

    Raises:
        A2AError: If the card cannot be fetched.
        ValueError: If the agent has no skill with the id `skill`.
    """
    async with nullcontext(client) if client else A2AClient() as discovery_client:
        card = await discovery_client.discover(url)
    skills = _select_skills(card.skills, skill)
    name = name or re.sub(r"[^a-z0-9_]+", "_", (skill or card.name).lower()).strip("_")[:_MAX_TOOL_NAME_LENGTH]
    description = description or describe_agent(card, skills)
    return RemoteTool(name or "remote_agent", description, build_parameters_schema(card, skills), url, client, skill)


def _derive_idempotency_key(parent: TaskContext, call_key: str) -> str:
    """Return a key that is equal after a recovery, and differs for each repetition of `call_key` in one attempt."""
    call_counts = _call_counts.setdefault(parent, Counter())
    call_counts[call_key] += 1
    return sha256(f"{parent.id}:{call_counts[call_key]}:{call_key}".encode()).hexdigest()


def _select_skills(skills: list[AgentSkill], skill_id: str | None) -> list[AgentSkill]:
    selected = [skill for skill in skills if skill_id in (None, skill.id)]
    if skill_id is not None and not selected:
        raise ValueError(f"The agent has no skill {skill_id!r}; it has {', '.join(skill.id for skill in skills)}")
    return selected


def _build_parts(arguments: _Arguments) -> list[Part]:
    parts = [Part(arguments.message)] if arguments.message else []
    if arguments.data is not None:
        parts.append(Part(data=arguments.data))
    if not parts:
        raise msgspec.ValidationError("`message` or `data` is required")
    return parts


async def _run_cancellable_task(client: A2AClient, url: str, message: Message, options: SendOptions) -> Task:
    async def cancel_remote_task() -> None:
        await first_event
        if not stream.task.state.terminal:
            await client.cancel_task(url, stream.task.id)

    async with client.stream_message(url, message, **options) as stream:
        first_event = asyncio.ensure_future(anext(stream))  # Shielded, because it has the id of the task to cancel.
        try:
            await asyncio.shield(first_event)
            async for _ in stream:
                pass
        except asyncio.CancelledError:
            with suppress(A2AError, TimeoutError):
                await run_cleanup(cancel_remote_task(), _CANCEL_TIMEOUT)
            raise
    if not (stream.task.state.paused or stream.task.state is TaskState.COMPLETED):
        raise TaskFailedError(stream.task)
    return stream.task


def _format_result(task: Task) -> str:
    status_parts = task.status.message.parts if task.status.message else []
    if task.state.paused:
        question = {"state": str(task.state), "question": task.status.text, "task_id": task.id}
        details = [part.data for part in status_parts if part.data is not msgspec.UNSET]
        return to_text({**question, "details": details} if details else question)
    parts = [part for artifact in task.artifacts for part in artifact.parts] or status_parts
    lines = [task.text, *(_describe_part(part) for part in parts if part.text is None)]
    return "\n".join(filter(None, lines)) or "The task completed with no output."


def _describe_part(part: Part) -> str:
    if part.data is not msgspec.UNSET:
        return jsontext.encode(part.data).decode()
    location = part.url or f"{len(part.raw or b'')} bytes"
    return f"[File {part.filename or 'without a name'}, {part.media_type or 'unknown type'}: {location}]"
