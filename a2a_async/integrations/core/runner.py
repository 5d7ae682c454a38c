"""run_driver: one framework's run as the body of a skill, with its pauses, memory and output."""

from contextlib import nullcontext
from typing import Any

import msgspec

from a2a_async.concurrency import call_guarded
from a2a_async.integrations.core.driver import Completion, Driver, RunResult
from a2a_async.integrations.core.memory import Memory, merge_memory, trim_memory
from a2a_async.integrations.core.pauses import Pause
from a2a_async.integrations.core.publisher import current_publisher
from a2a_async.model import Message
from a2a_async.model.stored_values import encode_mapping
from a2a_async.pipeline.relay import ERROR_EVENT, OnFailure
from a2a_async.skills.conversations import Conversation
from a2a_async.skills.outcomes import InputRequired
from a2a_async.sse.frames import Event

_NO_ANSWER = object()
_CONVERSATION_SIZE_MARGIN = 1024  # bytes, for the memory's key and revision


async def run_driver(driver: Driver, *, memory: bool, on_failure: OnFailure | None) -> Any:
    """Run `driver` until it completes or, in an ordinary skill, pauses. Return the result for the skill to return.

    Args:
        driver: The framework's run.
        memory: Whether the run continues from the conversation's earlier tasks, and is remembered.
        on_failure: Receives an exception of the framework before it is raised.
    """
    publisher = driver.publisher
    try:
        with current_publisher.set(publisher):
            return await _Runner(driver, memory, on_failure).run_until_inactive()
    except Exception:
        await call_guarded(publisher.publish_event, ERROR_EVENT, "Sending ERROR")
        raise
    finally:
        await publisher.close()


class _Runner:
    """A run consists of segments, which pauses separate. The conversation is held only during a segment."""

    def __init__(self, driver: Driver, uses_memory: bool, on_failure: OnFailure | None) -> None:
        self._driver = driver
        self._task = driver.task
        self._publisher = driver.publisher
        self._uses_memory = uses_memory
        self._on_failure = on_failure
        self._memory_key = f"{driver.framework}:{driver.agent_name}"
        self._revision_key = f"{driver.framework}:revision"
        self._base_revision: str = self._task.saved.get(self._revision_key, "")

    async def run_until_inactive(self) -> object:
        answer = _NO_ANSWER
        if self._driver.framework in self._task.saved:
            pause = await self._driver.load_state(self._task.saved[self._driver.framework])
            try:
                answer = _parse_message(pause, self._task.message)
            except ValueError as error:
                return InputRequired(pause.build_parts(error))
            del self._task.saved[self._driver.framework]
        while isinstance(result := await self._run_segment(answer), Pause):
            await self._publish_lifecycle_event(result.build_event())
            if not self._task.durable:
                return self._save_pause(result)
            answer = await self._request_answer(result)
        return await self._publish_completion(result) if isinstance(result, Completion) else result

    async def _run_segment(self, answer: object) -> RunResult:
        async with self._task.open_conversation() if self._uses_memory else nullcontext() as conversation:
            if conversation is None:
                return await self._call_driver(answer, Memory())
            self._driver.session_id = conversation.key
            stored = msgspec.convert(conversation.saved.get(self._memory_key, {}), Memory)
            result = await self._call_driver(answer, stored)
            if isinstance(result, Completion):
                self._save_memory(conversation, stored, result.memory)
            return result

    async def _call_driver(self, answer: object, stored: Memory) -> RunResult:
        try:
            if answer is not _NO_ANSWER:
                return await self._driver.resume_run(answer)
            self._base_revision = stored.revision
            start_event = Event("REPLY_START", {"replyId": self._task.id, "name": self._driver.agent_name})
            await self._publish_lifecycle_event(start_event)
            return await self._driver.start_run(stored)
        except Exception as error:
            if self._on_failure and error is not self._publisher.error:
                await call_guarded(self._on_failure, error, "on_failure")
            raise

    def _save_memory(self, conversation: Conversation, stored: Memory, updated: Memory) -> None:
        if stored.revision != self._base_revision:
            updated = merge_memory(stored, updated, self._driver.starts_turn)
        conversation.saved.pop(self._memory_key, None)
        other_values_size = len(encode_mapping(conversation.saved, "conversation.saved"))
        max_size = conversation.max_size - other_values_size - _CONVERSATION_SIZE_MARGIN
        updated = trim_memory(updated, self._driver.starts_turn, max_size)
        updated.revision = self._task.id
        conversation.saved[self._memory_key] = msgspec.to_builtins(updated)

    def _save_pause(self, pause: Pause) -> InputRequired:
        self._task.saved[self._driver.framework] = self._driver.dump_state()
        self._task.saved[self._revision_key] = self._base_revision
        return InputRequired(pause.build_parts())

    async def _request_answer(self, pause: Pause) -> Any:
        self._publisher.has_open_paragraph = False  # Each turn has its own artifact.
        question = pause.build_parts()
        while True:
            message = await self._task.request_input(question)
            try:
                return _parse_message(pause, message)
            except ValueError as error:
                question = pause.build_parts(error)

    async def _publish_completion(self, completion: Completion) -> object:
        await self._publisher.retract_text(completion.superseded_text)
        if isinstance(completion.output, str):
            await self._publisher.write_text(completion.output)
        for part in completion.files:
            await self._task.add_artifact(part)
        await self._publish_lifecycle_event(Event("DONE", {"replyId": self._task.id}))
        return None if isinstance(completion.output, str) else completion.output

    async def _publish_lifecycle_event(self, event: Event) -> None:
        if not self._driver.has_lifecycle_events:
            await self._publisher.publish_event(event)


def _parse_message(pause: Pause, message: Message) -> Any:
    return pause.parse_answer(message.text if message.data is None else message.data)
