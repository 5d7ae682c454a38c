"""The tasks that a task has delegated to. They are stored with it, so that any replica can cancel them."""

import logging
from collections import OrderedDict
from typing import Any, NamedTuple

import msgspec

from a2a_async import jsontext
from a2a_async.errors import A2AError, TaskNotCancelableError, UnsupportedOperationError
from a2a_async.model import IDEMPOTENCY_EXTENSION, AgentCard
from a2a_async.skills.steps import DelegateCall
from a2a_async.wire import STORE_ID_HEADER
lazy from a2a_async.client.client import A2AClient
lazy from a2a_async.client.retry import is_transient

logger = logging.getLogger(__name__)

CHILDREN = "children"
"""The name of the task's value that lists its unfinished children."""

_MAX_REMEMBERED_TASKS = 10_000


class Child(msgspec.Struct, array_like=True):
    """An unfinished child. The field order is stored.

    `key` is the idempotency key of its latest message. `task_id` is empty while the first one is unanswered.
    """

    agent_url: str
    task_id: str
    key: str
    routing_options: dict[str, str]  # the call options that are no credentials


class ChildClient(NamedTuple):
    """A way to call the agent at `agent_url`. It may hold credentials, so it is never stored."""

    agent_url: str
    agent: str | AgentCard
    client: "A2AClient"  # noqa: UP037 - NamedTuple evaluates annotations, which would resolve the lazy import.
    options: dict[str, Any]
    call: DelegateCall | None = None

    async def supports_idempotency(self) -> bool:
        agent = self.agent
        card = agent if isinstance(agent, AgentCard) else await self.client.discover(agent, **self.options)
        return card.has_extension(IDEMPOTENCY_EXTENSION)


def encode_children(children: list[Child]) -> bytes:
    return jsontext.encode(children) if children else b""


def decode_children(data: bytes) -> list[Child]:
    return msgspec.json.decode(data, type=list[Child]) if data else []


class ChildClients:
    """The clients that this process's recent tasks have delegated with, and the default client."""

    def __init__(self) -> None:
        self._by_parent: OrderedDict[str, dict[str, ChildClient]] = OrderedDict()
        self._default_client: A2AClient | None = None

    def get_default_client(self) -> A2AClient:
        self._default_client = self._default_client or A2AClient()
        return self._default_client

    def remember_client(self, parent_id: str, client: ChildClient) -> None:
        self._by_parent.setdefault(parent_id, {})[client.agent_url] = client
        if len(self._by_parent) > _MAX_REMEMBERED_TASKS:
            self._by_parent.popitem(last=False)

    def get_clients(self, parent_id: str) -> list[ChildClient]:
        return list(self._by_parent.get(parent_id, {}).values())

    def forget_clients(self, parent_id: str) -> None:
        self._by_parent.pop(parent_id, None)

    async def close(self) -> None:
        client = self._default_client
        self._default_client = None
        self._by_parent.clear()
        if client:
            await client.aclose()


class ChildCanceller:
    """Cancels the children of a task that has ended.

    Attributes:
        remaining: The children that may still be running.
        may_retry: Whether an attempt failed for a reason that may pass.
    """

    def __init__(self, children: list[Child]) -> None:
        self.remaining = children
        self.may_retry = False

    async def cancel_with_client(self, client: ChildClient) -> None:
        for child in [child for child in self.remaining if child.agent_url == client.agent_url]:
            await self._cancel_child(child, client)

    async def cancel_without_credentials(self, default_client: A2AClient) -> None:
        for child in self.remaining.copy():
            client = ChildClient(child.agent_url, child.agent_url, default_client, child.routing_options)
            await self._cancel_child(child, client)

    async def _cancel_child(self, child: Child, client: ChildClient) -> None:
        try:
            if not (child.task_id or await _find_child_id(child, client)):
                return
            await client.client.cancel_task(client.agent, child.task_id, **client.options)
        except TaskNotCancelableError, UnsupportedOperationError:  # It has ended, or its message never arrived.
            pass
        except (A2AError, RuntimeError) as error:  # A client that is closed raises RuntimeError.
            self.may_retry |= isinstance(error, A2AError) and is_transient(error)
            logger.info("The child task %r could not be canceled: %s", child.task_id, error)
            return
        if child in self.remaining:
            self.remaining.remove(child)


async def _find_child_id(child: Child, client: ChildClient) -> bool:
    """Set the id of a child whose parent crashed before it had the response, by repeating the message."""
    if client.call is None or not await client.supports_idempotency():
        return False
    options = {**client.call.options, "idempotency_key": child.key}
    # With a store id that is not its own, a server rejects an unknown key instead of starting a task.
    options["headers"] = {**options.get("headers", {}), STORE_ID_HEADER: "lookup"}
    child.task_id = (await client.client.submit_task(client.agent, client.call.content, **options)).id
    return True
