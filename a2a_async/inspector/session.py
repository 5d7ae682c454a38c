"""One task as the inspector follows it, over all its turns and reconnections."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

from a2a_async.client.streaming.stream import TaskStream
from a2a_async.errors import A2AError, InvalidParamsError, StreamInterruptedError
from a2a_async.inspector.activity import Activity
from a2a_async.inspector.blocks import Block, truncate_text
from a2a_async.inspector.changes import ChangeFeed, FeedItem, Json
from a2a_async.inspector.connection import AgentConnection
from a2a_async.inspector.limits import InspectorLimits
from a2a_async.inspector.resume_check import ReceivedOutput, ResumeCheck
from a2a_async.inspector.timeline import Annotation, Timeline
from a2a_async.inspector.traffic import TrafficLog, record_traffic
from a2a_async.inspector.transcript import Transcript
from a2a_async.model import Message, Role, Task, TaskArtifactUpdateEvent, TaskEvent, TaskState, generate_id
from a2a_async.sse import Event

logger = logging.getLogger(__name__)

MAX_TITLE_LENGTH = 80
_FINAL_STATUS_TIMEOUT = 1  # seconds


class TaskSession(FeedItem):
    """Sends a task's messages, consumes its stream in the background, and holds all that has arrived.

    Attributes:
        conversation_id: Groups sessions in the chat before the agent has assigned `context_id`.
        task_id: Empty until the agent accepts the first message, and for a direct reply.
    """

    def __init__(
        self, feed: ChangeFeed, connection: AgentConnection, limits: InspectorLimits, conversation_id: str
    ) -> None:
        super().__init__(feed)
        self.id = generate_id()
        self.connection = connection
        self.conversation_id = conversation_id
        self.context_id = ""
        self.task_id = ""
        self.title = ""
        self.state = TaskState.UNSPECIFIED
        self.transcript = Transcript(feed, self.id, limits.max_blocks)
        self.timeline = Timeline(limits.max_events)
        self.traffic = TrafficLog(limits, self.publish_change)
        self._limits = limits
        self._activity = Activity(self.transcript)
        self._output = ReceivedOutput()
        self._resume_check: ResumeCheck | None = None
        self._resume_token: str | None = None
        self._consumer: asyncio.Task[None] | None = None
        self._delivery: asyncio.Future[str | None] | None = None
        self._sent_block: Block | None = None
        self._user_message_ids: set[str] = set()
        self._error: str | None = None

    @property
    def is_streaming(self) -> bool:
        """Whether the task's stream is being consumed, or is about to be resumed."""
        return self._consumer is not None and not self._consumer.done()

    @property
    def is_sending(self) -> bool:
        """Whether the agent has yet to accept the message that starts the turn."""
        return self._delivery is not None and not self._delivery.done()

    def send_message(self, message: Message) -> asyncio.Future[str | None]:
        """Start a turn with `message`, or steer the running turn with it.

        Returns:
            A future for None when the agent has accepted the message, or for the cause if it has not.

        Raises:
            InvalidParamsError: The previous message is still pending.
        """
        if self.is_sending:
            raise InvalidParamsError("The agent has not responded to the previous message yet. Wait, or cancel it")
        message.task_id = self.task_id or None
        message.context_id = self.context_id or None
        self.timeline.add_entry(message)
        block = self._add_user_message(message)
        if self.is_streaming and not self.state.inactive:
            return asyncio.create_task(self._steer_task(message, block))
        self.timeline.start_turn()
        self._sent_block = block
        self._delivery = asyncio.get_running_loop().create_future()
        self._start_consumer(self._consume_stream(self.connection.client.stream_message(self.connection.url, message)))
        return self._delivery

    def resume_stream(self, delay: float = 0) -> None:
        """Close the current stream, if any, and after `delay` seconds subscribe from the last event received."""
        self._start_consumer(self._resume_stream(self._consumer, delay))

    def disconnect_stream(self) -> None:
        """Abort the connection, resume after `disconnect_duration`, and verify the output when the turn ends."""
        self._resume_check = ResumeCheck(self._output, self.timeline.entry_count)
        self.timeline.add_entry(Annotation("cut", "You aborted the connection"))
        self.resume_stream(self._limits.disconnect_duration)

    async def cancel_task(self) -> None:
        """Cancel the task, or stop waiting for a message that the agent has not accepted.

        Raises:
            A2AError: The agent rejected the cancellation, or cannot be reached.
        """
        if not self.task_id:
            await self.stop_consumer()
            self._report_error("The request was aborted before the agent responded")
            return
        with record_traffic(self.traffic, self.connection.settings):
            await self.connection.client.cancel_task(self.connection.url, self.task_id)
        if self._consumer:
            await asyncio.wait([self._consumer], timeout=_FINAL_STATUS_TIMEOUT)
        if not self.state.terminal:  # The task was paused, or the agent does not report a cancel on its stream.
            self.resume_stream()

    async def stop_consumer(self) -> None:
        """Close the stream, and leave the task as it is."""
        if self._consumer:
            self._consumer.cancel()
            await asyncio.wait([self._consumer])

    async def to_json(self, since: int) -> Json:
        prompt = self._activity.prompt | {"turn": self._activity.turn_count}
        return {
            "type": "session",
            "id": self.id,
            "conversationId": self.conversation_id,
            "contextId": self.context_id,
            "taskId": self.task_id,
            "title": self.title,
            "state": self.state.label,
            "isSending": self.is_sending,
            "isStreaming": self.is_streaming,
            "isReconnecting": self.is_streaming and self.traffic.is_failing,
            "error": self._error,
            "progress": self._activity.progress,
            "prompt": prompt if self.state.paused and not self.is_sending else None,
            "resumeCheck": self._resume_check and self._resume_check.to_json(),
            "metrics": self.timeline.get_metrics(),
        }

    def _start_consumer(self, coroutine: Coroutine[Any, Any, None]) -> None:
        if self._consumer:
            self._consumer.cancel()
        self._error = None
        with record_traffic(self.traffic, self.connection.settings):
            self._consumer = asyncio.create_task(coroutine)
        self._consumer.add_done_callback(lambda _: self.publish_change())
        self.publish_change()

    async def _steer_task(self, message: Message, block: Block) -> str | None:
        try:
            with record_traffic(self.traffic, self.connection.settings):
                await self.connection.client.submit_task(self.connection.url, message)
        except A2AError as error:
            block.update(isUndelivered=True)
            return self.connection.format_error(error)
        return None

    async def _resume_stream(self, previous_consumer: asyncio.Task[None] | None, delay: float) -> None:
        if previous_consumer:
            await asyncio.wait([previous_consumer])  # It stores the resume token as it ends.
        await asyncio.sleep(delay)
        if self._resume_check and self._resume_check.is_pending:
            self._resume_check.outcome = "resubscribed"
            self.publish_change()
        connection = self.connection
        await self._consume_stream(
            connection.client.stream_task(connection.url, self.task_id, resume_token=self._resume_token)
        )

    async def _consume_stream(self, stream: TaskStream) -> None:
        try:
            await self._read_events(stream)
            has_answer = self.transcript.has_output or any(artifact.text for artifact in stream.task.artifacts)
            if self.state is TaskState.COMPLETED and not has_answer and stream.task.text:
                self.transcript.add_text("answer", "history", stream.task.text)
            if self._resume_check and self._resume_check.is_pending:
                await self._verify_output(self._resume_check)
        except A2AError as error:
            cause = error.__cause__ if isinstance(error, StreamInterruptedError) else None
            self._report_error(self.connection.format_error(cause if isinstance(cause, A2AError) else error))
        except Exception as error:
            logger.exception("The inspector failed on an event of task %r", self.task_id)
            self._report_error(f"The inspector failed with {type(error).__name__}; its log has the traceback")

    async def _read_events(self, stream: TaskStream) -> None:
        async with stream:
            try:
                async for event in stream:
                    self._apply_event(event, stream.task)
            finally:
                self._resume_token = stream.resume_token or self._resume_token

    async def _verify_output(self, resume_check: ResumeCheck) -> None:
        stored_task = await self.connection.client.get_task_status(self.connection.url, self.task_id)
        resume_check.compare_output(stored_task, replays_events=self.connection.replays_events)

    def _apply_event(self, event: TaskEvent | Event, task: Task) -> None:
        if self._delivery and self.is_sending:
            self._delivery.set_result(None)
            self._activity.start_turn()
        elif self.state.paused and not task.state.inactive:  # Another client answered, or a timeout expired.
            self._activity.start_turn()
        self.task_id = task.id
        self.context_id = task.context_id
        self.state = task.state
        self.timeline.add_entry(event)
        if self._resume_check:
            self._resume_check.count_event()
        self._reduce_event(event)
        self.publish_change()

    def _reduce_event(self, event: TaskEvent | Event) -> None:
        match event:
            case TaskArtifactUpdateEvent():
                self._output.apply_update(event)
                self.transcript.add_artifact_update(event)
            case Event():
                self._activity.apply_event(event)
            case Message():
                self.transcript.add_parts("reply", event.parts)
            case Task():
                if not self.transcript.blocks:
                    self._load_history(event.history)
            case _ if (message := event.status.message) and message.role is Role.USER:
                if message.message_id not in self._user_message_ids:
                    self.transcript.add_user_message(message)
            case _:
                self._activity.apply_status(event)

    def _load_history(self, history: list[Message]) -> None:
        """Show the messages up to the user's last. What follows it arrives as events."""
        last_index = max((index for index, message in enumerate(history) if message.role is Role.USER), default=-1)
        for message in history[: last_index + 1]:
            if message.role is Role.USER:
                self._add_user_message(message)
            else:
                self.transcript.add_agent_message(message)

    def _add_user_message(self, message: Message) -> Block:
        self.title = self.title or message.text[:MAX_TITLE_LENGTH]
        self._user_message_ids.add(message.message_id)
        return self.transcript.add_user_message(message)

    def _report_error(self, text: str) -> None:
        self.timeline.add_entry(Annotation("error", text))
        if self._resume_check and self._resume_check.is_pending:
            self._resume_check.outcome = "failed"
        if self._delivery and self._sent_block and self.is_sending:
            self._delivery.set_result(text)
            self._sent_block.update(isUndelivered=True)
        self._error = truncate_text(text)
        self.publish_change()
