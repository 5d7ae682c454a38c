"""Follows one task until it ends or pauses. The follower sends the message; a strategy reads and resumes."""

from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing

from a2a_async.client.messages import OutgoingMessage
from a2a_async.client.options import Options
from a2a_async.client.retry import ProtocolSwitchedError, is_missing_route, is_transient, was_never_sent
from a2a_async.client.streaming.sender import MessageSender, get_first_event_timeout
from a2a_async.client.streaming.source import Source, Step
from a2a_async.client.streaming.strategies.base import Events, Strategy
from a2a_async.client.streaming.strategies.event_id import EventIdStrategy
from a2a_async.client.streaming.strategies.plain import PlainStrategy
from a2a_async.client.streaming.strategies.snapshot import SnapshotStrategy
from a2a_async.client.streaming.tracker import StreamEvent, Tracker
from a2a_async.client.tasks import fetch_task, mark_truncated, prepare_follow_up
from a2a_async.client.transports.contract import EmptyStream, EventConnection, StreamResult, Transport
from a2a_async.errors import (
    A2AError,
    MethodNotFoundError,
    ResponseTooLargeError,
    StreamInterruptedError,
    UnsupportedOperationError,
)
from a2a_async.model import Task


class Follower(Source[StreamEvent, EventConnection]):
    """The source of a TaskStream.

    Args:
        connect: Returns the transport to the agent.
        options: The options of the call.
        tracker: What has been yielded.
        message: The message to send first, if there is one.

    Attributes:
        message: The message, until a response shows that the agent has accepted it.
        has_connected: Whether a stream of the task has been open.
    """

    transport: Transport
    _strategy: Strategy

    def __init__(
        self,
        connect: Callable[[], Awaitable[Transport]],
        options: Options,
        tracker: Tracker,
        message: OutgoingMessage | None = None,
    ) -> None:
        super().__init__(options, self._select_first_step)
        self.tracker = tracker
        self.message = message
        self.has_connected = False
        self._connect = connect
        self._has_message = message is not None
        self._sender: MessageSender | None = None
        self._streaming_rejected = False

    def build_interruption(
        self, reason: str, error_type: type[StreamInterruptedError] = StreamInterruptedError
    ) -> StreamInterruptedError:
        task_id = self.tracker.task.id
        subject = f"The stream of task {task_id!r}" if task_id else "The stream"
        return error_type(f"{subject} stopped before the task did: {reason}", task_id, self.tracker.resume_token)

    def close(self) -> None:
        self._close_sender()
        if self.next_step:
            self.tracker.finalize_task()
        super().close()

    def get_read_timeout(self) -> float:
        return get_first_event_timeout(self.transport) if self.message else self.options.idle_timeout

    def handle_stream_result(self, result: StreamResult) -> Events:
        """Continue with the response to a streaming call, and change the strategy if the response requires it."""
        if isinstance(result, EmptyStream):
            self._strategy.handle_empty_stream(result)
        elif isinstance(result, EventConnection):
            if not result.resume_confirmed and isinstance(self._strategy, EventIdStrategy):
                self.use_snapshots(can_subscribe=True)
            self.set_connection(result)
            self.has_connected = True
            self._strategy.attach_connection(result, is_subscription=self.message is None)
        else:
            self.message = None
            return self.use_snapshots(can_subscribe=False).apply_response(result)
        return None

    def use_snapshots(self, *, can_subscribe: bool) -> SnapshotStrategy:
        """Switch to the strategy for servers without the resume extension. Unless `can_subscribe`, it polls."""
        endpoint = self.transport.endpoint
        # a2a-sdk 0.3 stores each chunk once more for every subscriber, so a subscription would corrupt the task.
        is_safe = endpoint.version != "0.3" or endpoint.declares_resume
        strategy_type = PlainStrategy if endpoint.protocol == "plain" else SnapshotStrategy
        self._strategy = strategy_type(self, can_subscribe=can_subscribe and is_safe and self._can_stream())
        self.tracker.resumes_by_event_id = False
        return self._strategy

    async def finish_stream(self) -> Iterator[StreamEvent] | None:
        """The last step: complete `tracker.task`, and close the stream."""
        tracker = self.tracker
        if tracker.task.id and not tracker.task_yielded:
            return iter([tracker.synthesize_task()])
        if tracker.is_partial:
            try:
                tracker.restore_content(await self._fetch_whole_task())
            except A2AError as error:  # Every event has been yielded, even if the task has expired since.
                if is_transient(error):
                    raise
                mark_truncated(tracker.task)
        self.close()
        return None

    async def _fetch_whole_task(self) -> Task:
        """Fetch the task. If it exceeds `max_response_size`, assemble it from a second stream."""
        try:
            return await fetch_task(self.transport, self.tracker.task.id)
        except ResponseTooLargeError:
            if not self._can_resume_by_event_id():
                raise
        tracker = Tracker(self.tracker.max_task_size, self.tracker.task.id)
        with closing(Follower(self._connect, self.options, tracker)) as follower:
            while (events := await follower.read_batch()) is not None:
                deque(events, maxlen=0)
        return tracker.task

    async def _select_first_step(self) -> None:
        self.transport = await self._connect()
        if self.message is None:
            self._select_strategy()
            self._strategy.start_following()
            return
        if not self._can_resume_by_event_id() and (
            paused_task := await prepare_follow_up(self.transport, self.message)
        ):
            self.tracker.record_paused_task(paused_task)
        self.schedule_step(self._send_message)

    async def _send_message(self) -> Events:
        assert self.message is not None
        if self._sender is None:
            self._select_strategy()
            resume = isinstance(self._strategy, EventIdStrategy)
            self._sender = MessageSender(self.message, self.transport, streaming=self._sends_streaming(), resume=resume)
        result = await self._sender.wait_for_response()
        self._close_sender()
        if isinstance(result, Task) and self._is_plain_with_stream() and not result.state.inactive:
            self.message = None
            self.tracker.record_accepted_task(result)
            self._strategy.start_following()
            return None
        return self.handle_stream_result(result)

    def _select_strategy(self) -> None:
        if self.transport.endpoint.supports_resume and self._can_stream():
            self._strategy = EventIdStrategy(self)
        else:
            self.use_snapshots(can_subscribe=True)

    def _can_stream(self) -> bool:
        return self.transport.endpoint.supports_streaming and not self._streaming_rejected

    def _can_resume_by_event_id(self) -> bool:
        return self.transport.endpoint.declares_resume and self._can_stream()

    def _is_plain_with_stream(self) -> bool:
        return self._can_stream() and self.transport.endpoint.protocol == "plain"

    def _sends_streaming(self) -> bool:
        return self._can_stream() and self.transport.endpoint.protocol != "plain"

    def _close_sender(self) -> None:
        if self._sender:
            self._sender.close()
        self._sender = None

    def _recover_from_error(self, step: Step[StreamEvent], error: A2AError) -> None:
        if isinstance(error, StreamInterruptedError):
            raise error
        if self.message and step != self._select_first_step:
            self._recover_send(self.message, error)
        elif isinstance(error, ProtocolSwitchedError):
            self.schedule_step(self._select_first_step)
        elif step in (self._select_first_step, self.finish_stream):
            self.retry_step(step, error)
        else:
            self._strategy.handle_step_error(step, error)

    def retry_step(self, step: Step[StreamEvent], error: A2AError) -> None:
        """Repeat `step`, which has no side effects, after a backoff delay, or raise."""
        self.disconnect(error)
        has_sent = self.message is None and self._has_message
        self.schedule_retry(step, error, in_progress=self.has_connected or self.tracker.task_yielded or has_sent)

    def _recover_send(self, message: OutgoingMessage, error: A2AError) -> None:
        self._close_sender()
        self.disconnect(error)
        self.has_connected = False
        message.record_failure(error)
        if isinstance(error, ProtocolSwitchedError):
            self.schedule_step(self._select_first_step)
        elif self._is_oversized_snapshot(error):
            self.message = None
            self._strategy.start_following()
        elif self._is_streaming_rejection(error) and not message.may_have_arrived:
            self._streaming_rejected = True
            self.schedule_step(self._send_message)
        else:
            self._schedule_resend(message, error)

    def _schedule_resend(self, message: OutgoingMessage, error: A2AError) -> None:
        try:
            if not (self.transport.endpoint.supports_idempotency or was_never_sent(error)):
                raise error
            self.schedule_retry(self._send_message, error, in_progress=False)
        except A2AError:
            message.annotate_error(error)
            raise

    def _is_oversized_snapshot(self, error: A2AError) -> bool:
        """The agent accepted a follow-up to a large task, and a subscription gets that task in pieces."""
        can_subscribe = isinstance(self._strategy, EventIdStrategy) and bool(self.tracker.task.id)
        return can_subscribe and isinstance(error, ResponseTooLargeError)

    def _is_streaming_rejection(self, error: A2AError) -> bool:
        """Some cards declare streaming that the server does not implement."""
        is_unsupported = is_missing_route(error) or isinstance(error, UnsupportedOperationError | MethodNotFoundError)
        return is_unsupported and self._sends_streaming() and not self.transport.endpoint.declares_resume
