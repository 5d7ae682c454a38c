"""`task.delegate`: runs a child task on another agent, and follows it to its end."""

import asyncio
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from a2a_async.client.options import CallOptions
from a2a_async.client.streaming.stream import TaskStream
from a2a_async.concurrency import run_cleanup
from a2a_async.errors import A2AError, StepInterruptedError, TaskFailedError
from a2a_async.model import AgentCard, Artifact, Message, Task, TaskArtifactUpdateEvent, TaskState, to_parts
from a2a_async.server.execution.children import Child, ChildCanceller, ChildClient
from a2a_async.server.execution.output import EventOutput
from a2a_async.skills.steps import DelegateCall
from a2a_async.stores import REVOKED

if TYPE_CHECKING:
    from a2a_async.server.execution.runtime import BaseRuntime
    from a2a_async.server.execution.turn import Turn

_ROUTING_OPTIONS = ("protocol", "endpoint", "tenant")
_CANCEL_TIMEOUT = 10.0


class Delegation:
    """One call of `delegate`. In a durable skill, each turn of the child is a step."""

    def __init__(self, runtime: BaseRuntime, call: DelegateCall) -> None:
        if call.forward_output and runtime.turn is None:
            raise RuntimeError("A direct skill has no task to forward output to; return the child's answer")
        self._runtime = runtime
        self._turn = runtime.turn
        self._call = call
        client = call.client or runtime.environment.child_clients.get_default_client()
        call_options = {name: value for name, value in call.options.items() if name in CallOptions.__optional_keys__}
        call_options.pop("timeout", None)  # It limits the child's turn, not each request.
        self._client = ChildClient(_get_agent_url(call.agent), call.agent, client, call_options, call)
        self._is_inside_step = runtime.step_key is not None
        self._child_id = ""
        self._key = ""  # the idempotency key of the latest message

    async def run_child(self) -> Task:
        try:
            if self._turn:
                await self._turn.register_client(self._client)
            child = await self._run_child_turns()
        except asyncio.CancelledError, TimeoutError:
            if self._child_id:
                with suppress(A2AError, TimeoutError):
                    await run_cleanup(self._cancel_child(), _CANCEL_TIMEOUT)
            raise
        if child.state.terminal and child.state is not TaskState.COMPLETED:
            self._runtime.record_child_failure(self._key)
            raise TaskFailedError(child)
        return child

    async def _run_child_turns(self) -> Task:
        runtime = self._runtime
        content = self._call.content
        options = self._call.options
        child = None
        while True:
            identity = _build_identity(content, options)
            follow = partial(self._follow_child, content, options, child)
            child = await runtime.record_call("delegate", identity, follow, interruptible=True)
            self._child_id = "" if child.state.terminal else child.id
            if not (child.state.paused and runtime.durable) or self._is_inside_step:
                return child
            question = child.status.message.parts if child.status.message else None
            content = Message((await runtime.request_answer(child.state, question, None, None)).parts)
            options = {**options, "task_id": child.id, "context_id": child.context_id or None, "idempotency_key": None}

    async def _follow_child(self, content: object, options: dict[str, Any], previous: Task | None) -> Task:
        """Send `content`, unless an earlier attempt has, and return the child when its turn is over."""
        runtime = self._runtime
        # Another attempt of a skill's step, such as a model's, may send the same content to another agent.
        identity = (*_build_identity(content, options), self._client.agent_url if self._is_inside_step else "")
        self._key = options.get("idempotency_key") or runtime.derive_call_key(*identity)
        async with AsyncExitStack() as stack:
            with runtime.defer_handover():  # Until the child's id is stored, a replay may be unable to reattach.
                stream = await stack.enter_async_context(await self._open_stream(content, options))
                await self._read_first_event(stream)
                if self._child_id:
                    runtime.record_send(self._key, self._child_id)
                    await self._store_child()
            forwarder = _Forwarder(self._turn.output, previous) if self._turn and self._call.forward_output else None
            async for event in stream:
                if forwarder and isinstance(event, TaskArtifactUpdateEvent):
                    await forwarder.forward_update(event)
        child = stream.task
        assert child is not None
        if forwarder:
            forwarder.finish_child(child)
        if self._turn and child.state.terminal:
            self._turn.set_children(self._list_other_children(self._turn))
        return child

    def _list_other_children(self, turn: Turn) -> list[Child]:
        return [
            child for child in turn.children if child.key != self._key and (child.task_id or None) != self._child_id
        ]

    async def _open_stream(self, content: object, options: dict[str, Any]) -> TaskStream:
        _, agent, client, call_options, _ = self._client
        if self._turn and self._runtime.durable:
            if child_id := self._runtime.get_sent_child(self._key):
                self._child_id = child_id
                return client.stream_task(agent, child_id, timeout=options.get("timeout"), **call_options)
            if child_id is not None:
                await self._check_idempotency()
            # A replay or a cancel must know that the message may have been sent.
            self._runtime.record_send(self._key, "")
            await (self._turn.writer.commit_changes() if options.get("task_id") else self._store_child())
        return client.stream_message(agent, content, **{**options, "idempotency_key": self._key})

    async def _check_idempotency(self) -> None:
        if not await self._client.supports_idempotency():
            raise StepInterruptedError(
                "The step 'delegate' was interrupted while it sent a message to an agent that does not support "
                "idempotency keys. Sending it again could start a second task",
                "delegate",
            )

    async def _read_first_event(self, stream: TaskStream) -> None:
        """Learn the child's id. A cancellation waits for it, since the child could not be canceled otherwise."""
        try:
            await anext(stream, None)
        except asyncio.CancelledError:
            with suppress(A2AError, TimeoutError):
                await run_cleanup(self._read_first_event_if_abandoned(stream), _CANCEL_TIMEOUT)
            raise
        finally:
            self._child_id = stream.task.id if stream.task else self._child_id

    async def _read_first_event_if_abandoned(self, stream: TaskStream) -> None:
        if await self._is_abandoned():
            await anext(stream, None)

    async def _store_child(self) -> None:
        if turn := self._turn:
            turn.output.check_open()
            options = self._client.options
            routing_options = {name: options[name] for name in _ROUTING_OPTIONS if options.get(name)}
            child = Child(self._client.agent_url, self._child_id, self._key, routing_options)
            turn.set_children([*self._list_other_children(turn), child])
            await turn.writer.commit_changes()

    async def _cancel_child(self) -> None:
        if await self._is_abandoned():
            self._runtime.record_child_failure(self._key)
            child = Child(self._client.agent_url, self._child_id, "", {})
            await ChildCanceller([child]).cancel_with_client(self._client)

    async def _is_abandoned(self) -> bool:
        """Return False if the parent is only suspended or handed over, so that a later turn follows the child."""
        turn = self._turn
        if turn is None or not self._runtime.durable or turn.output.is_open:
            return True
        if turn.is_dry_run or turn.buffer.releases_task or turn.buffer.task.state.paused:
            return False
        await turn.wait_for_result()
        head = await turn.environment.event_log.store.get_head(turn.task_id)
        return head is None or head.state.terminal or head.owner == REVOKED


class _Forwarder:
    """Streams a child's text through the parent. Any other artifact is forwarded whole."""

    def __init__(self, output: EventOutput, previous: Task | None) -> None:
        self._output = output
        self._earlier = {artifact.artifact_id: artifact for artifact in previous.artifacts} if previous else {}
        self._whole_ids: dict[str, bool] = {}  # whether the artifact has changed since it was forwarded

    async def forward_update(self, event: TaskArtifactUpdateEvent) -> None:
        artifact = event.artifact
        if artifact.artifact_id in self._earlier:
            return
        key = _build_text_key(event.task_id, artifact)
        if not _is_plain_text(artifact) or artifact.artifact_id in self._whole_ids:
            self._whole_ids[artifact.artifact_id] = event.append
            if not event.append:
                self._add_artifact(event.task_id, artifact)
        elif event.replaces:
            self._output.replace_text(event.text, artifact.name, key)
        else:
            self._output.write_text(event.text, artifact.name, key)
        if self._output.schedule_flush():
            await self._output.apply_backpressure()

    def finish_child(self, child: Task) -> None:
        for artifact in child.artifacts:
            key = _build_text_key(child.id, artifact)
            earlier = self._earlier.get(artifact.artifact_id)
            if earlier and _is_plain_text(artifact):  # This turn of the child may have extended or revised it.
                self._output.write_text(artifact.text.removeprefix(earlier.text), artifact.name, key)
            elif self._whole_ids.get(artifact.artifact_id) or (earlier and earlier.parts != artifact.parts):
                self._output.replace_text("", artifact.name, key)  # It may have begun as text.
                self._add_artifact(child.id, artifact)
        if not child.artifacts and child.state is TaskState.COMPLETED:  # The answer is a message.
            self._output.write_text(child.text, None, f"\0{child.id}")
        self._output.schedule_flush()

    def _add_artifact(self, child_id: str, artifact: Artifact) -> None:
        artifact_id = f"{child_id[:8]}/{artifact.artifact_id}"
        self._output.add_artifact(replace(artifact, artifact_id=artifact_id, index=None))


def _build_text_key(child_id: str, artifact: Artifact) -> str:
    return f"\0{child_id}/{artifact.artifact_id}"  # No artifact name starts with NUL.


def _is_plain_text(artifact: Artifact) -> bool:
    return all(part.text is not None and not part.filename and not part.is_thought for part in artifact.parts)


def _build_identity(content: object, options: dict[str, Any]) -> tuple[object, ...]:
    """Return what a replay compares. The agent's URL may change with a deploy."""
    return to_parts(content), options.get("skill"), options.get("task_id")


def _get_agent_url(agent: str | AgentCard) -> str:
    if not isinstance(agent, AgentCard):
        return str(agent)
    return agent.url or next((interface.url for interface in agent.supported_interfaces), "")
