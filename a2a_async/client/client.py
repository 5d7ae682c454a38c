"""A2AClient, the asyncio client."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self, Unpack
from weakref import WeakSet

import aiohttp

from a2a_async import telemetry
from a2a_async.client.connector import AgentRef, Connector
from a2a_async.client.credentials import AuthToken, Credentials
from a2a_async.client.files import ProgressCallback
from a2a_async.client.messages import OutgoingMessage, build_outgoing_message, build_webhook_config
from a2a_async.client.options import CallOptions, Options, SendOptions
from a2a_async.client.pagination import TaskPager, iterate_pages
from a2a_async.client.retry import call_with_retry
from a2a_async.client.streaming.event_source import EventSource
from a2a_async.client.streaming.follower import Follower
from a2a_async.client.streaming.stream import EventStream, TaskStream
from a2a_async.client.streaming.tracker import Tracker
from a2a_async.client.tasks import (
    fetch_task,
    get_task_id,
    is_truncated,
    prepare_follow_up,
    request_cancellation,
    send_message,
    set_default_id,
)
from a2a_async.client.transports.contract import Transport
from a2a_async.client.transports.pool import ConnectionPool
from a2a_async.client.transports.session import HttpSession
from a2a_async.client.turns import TurnBoundaries
from a2a_async.errors import A2AError, ResponseTooLargeError, TaskFailedError
from a2a_async.file_source import FileContent, FileSource
from a2a_async.model import (
    AgentCard,
    ListPushConfigsRequest,
    ListPushConfigsResponse,
    ListTasksRequest,
    Part,
    PushConfigRequest,
    Request,
    Task,
    TaskPushNotificationConfig,
    TaskState,
    generate_id,
)
from a2a_async.sse import Event
from a2a_async.wire import operations
lazy from a2a_async.client.files.transfers import FileTransfers


class A2AClient:
    """Calls any number of agents. A failure of an agent or the network is always raised as an A2AError.

    In every call, `agent` is the agent's URL, its card's URL or its card, and `task` is a Task or its id. `options`
    override the client's.

    Args:
        auth_token: A bearer token, an OAuthClientCredentials, a mapping of origin to either, or a function, plain or
            async, from an agent's URL to its token. A function is called again once after a 401.
        trusted_origins: Origins that may receive credentials, in addition to the one that a call names.
        card_keys: A JSON Web Key Set. Every card must be signed by one of its keys.
        grpc_credentials: A `grpc.ChannelCredentials`, for gRPC connections that use TLS.
        max_response_size: The limit for one response or event, in decoded bytes.
        max_task_size: The limit for the output that one stream assembles, in bytes.
        session: An aiohttp session to use, which is left open.
        middlewares: aiohttp client middlewares, which run inside those of `session`.
        trace_configs: aiohttp trace configs for the client's own session.
        **options: The defaults for every call. See `CallOptions`.
    """

    def __init__(
        self,
        *,
        auth_token: AuthToken = None,
        trusted_origins: Iterable[str] = (),
        card_keys: dict[str, Any] | None = None,
        max_response_size: int = 10 * 2**20,
        max_task_size: int = 256 * 2**20,
        session: aiohttp.ClientSession | None = None,
        middlewares: Sequence[aiohttp.ClientMiddlewareType] = (),
        trace_configs: Sequence[aiohttp.TraceConfig] = (),
        grpc_credentials: Any = None,
        **options: Unpack[CallOptions],
    ) -> None:
        pool = ConnectionPool(session, middlewares, trace_configs)
        credentials = Credentials(auth_token, trusted_origins, session_has_credentials=pool.has_credentials)
        self._connector = Connector(HttpSession(pool, credentials, max_response_size), card_keys, grpc_credentials)
        self._options = Options(**options)
        self._max_task_size = max_task_size
        self._turns = TurnBoundaries()
        self._streams: WeakSet[EventStream[Any]] = WeakSet()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Release every connection. A stream that is still being read raises StreamInterruptedError."""
        self._interrupt_streams()
        await self._connector.aclose()

    async def discover(self, url: str, *, refresh: bool = False, **options: Unpack[CallOptions]) -> AgentCard:
        """Return the card of the agent at `url`. Unless `refresh`, it comes from the cache while it is fresh.

        Raises:
            DiscoveryError: If there is no usable card.
        """
        merged = self._options.merge_call_options(options)
        return await call_with_retry(
            partial(self._connector.discovery.get_card, url, merged, refresh=refresh), merged.retry
        )

    async def submit_task(self, agent: AgentRef, content: object, **options: Unpack[SendOptions]) -> Task:
        """Send a message and return its task without waiting. A direct reply is a completed Task with an empty id.

        `content` is text, bytes, a JSON value, a typed value such as a dataclass, parts, or a Message.

        Raises:
            EncodingError: If `content` cannot be encoded.
        """
        message, call_options = build_outgoing_message(content, options)
        message.set_return_immediately(True)
        merged = self._options.merge_call_options(call_options)
        with telemetry.use_span(telemetry.start_span(operations.SEND.method, "CLIENT")):
            transport = await call_with_retry(partial(self._prepare_send, agent, merged, message), merged.retry)
            send = partial(send_message, transport, message)
            try:
                task = await call_with_retry(send, merged.retry, idempotent=transport.endpoint.supports_idempotency)
            except A2AError as error:
                message.annotate_error(error)
                raise
        return self._turns.mark_turns(task)

    async def get_task_status(
        self, agent: AgentRef, task: Task | str, *, history_length: int | None = None, **options: Unpack[CallOptions]
    ) -> Task:
        """Return the current snapshot of `task`, with at most `history_length` of its newest messages.

        Raises:
            TaskNotFoundError: If the agent does not have the task.
            ResponseTooLargeError: If the task exceeds `max_response_size`. `stream_task` can still read it.
        """
        task_id = get_task_id(task)
        fetch = partial(fetch_task, task_id=task_id, history_length=history_length)
        snapshot = await self._call_transport(agent, operations.GET, fetch, options)
        return self._turns.mark_turns(set_default_id(snapshot, task_id))

    async def cancel_task(self, agent: AgentRef, task: Task | str, **options: Unpack[CallOptions]) -> Task:
        """Cancel `task` and return it. One that exceeds `max_response_size` has `metadata["truncated"]` set.

        Raises:
            TaskNotCancelableError: If the task has already ended.
        """
        task_id = get_task_id(task)
        cancel = partial(request_cancellation, task_id=task_id)
        snapshot = await self._call_transport(agent, operations.CANCEL, cancel, options)
        return self._turns.mark_turns(set_default_id(snapshot, task_id))

    def stream_task(
        self, agent: AgentRef, task: Task | str, *, resume_token: str | None = None, **options: Unpack[CallOptions]
    ) -> TaskStream:
        """Yield a Task, then all its artifact content and every later event, once each.

        With another stream's `resume_token`, yield only what that stream had not. `timeout` is an overall limit.

        Raises:
            InvalidParamsError: If `resume_token` is not a token for `task`.
        """
        if isinstance(task, Task) and not task.id:  # a direct reply
            tracker = Tracker(self._max_task_size)
            return TaskStream(None, tracker, "", None, tracker.apply_snapshot(task))
        return self._follow_task(agent, get_task_id(task), options, resume_token=resume_token)

    def stream_message(self, agent: AgentRef, content: object, **options: Unpack[SendOptions]) -> TaskStream:
        """Send `content` when the stream is first read, and yield the events of the turn that it starts."""
        message, call_options = build_outgoing_message(content, options)
        return self._follow_task(agent, message.request.message.task_id or "", call_options, message=message)

    async def run_task(self, agent: AgentRef, content: object, **options: Unpack[SendOptions]) -> Task:
        """Send `content`, and wait until the task is completed or paused. `timeout` is an overall limit.

        Raises:
            TaskFailedError: If the task fails, is rejected or is canceled.
            StreamInterruptedError: If the task cannot be followed to its end. It may still be running.
        """
        task = await _consume_stream(self.stream_message(agent, content, **options))
        if task.state.terminal and task.state is not TaskState.COMPLETED:
            raise TaskFailedError(task)
        return task

    def stream_events(
        self, url: str, *, last_event_id: str | None = None, **options: Unpack[CallOptions]
    ) -> EventStream[Event]:
        """Yield the events of the SSE endpoint at `url`, after `last_event_id`.

        After a disconnect the stream resumes if its events have ids, and otherwise raises StreamInterruptedError.
        """
        merged, timeout = self._options.merge_stream_options(options)
        stream = EventStream(EventSource(self._connector.session, url, merged, last_event_id), "stream_events", timeout)
        self._streams.add(stream)
        return stream

    async def list_tasks(
        self,
        agent: AgentRef,
        *,
        context_id: str | None = None,
        state: TaskState | None = None,
        updated_after: datetime | None = None,
        history_length: int | None = None,
        include_artifacts: bool = False,
        page_size: int | None = None,
        **options: Unpack[CallOptions],
    ) -> AsyncIterator[Task]:
        """Yield the caller's tasks, the most recently updated first, fetching pages on demand.

        A task that exceeds `max_response_size` by itself has `metadata["truncated"]` set. It may lack its history
        and, while it is running, its artifacts.

        Args:
            agent: The agent to call.
            context_id: Only tasks in this context.
            state: Only tasks in this state.
            updated_after: Only tasks whose status is at least this recent.
            history_length: The maximum number of messages in each task.
            include_artifacts: Whether each task includes its artifacts.
            page_size: The maximum number of tasks in one response.
            **options: See `CallOptions`.
        """
        request = ListTasksRequest(
            context_id=context_id,
            status=state,
            status_timestamp_after=updated_after and updated_after.astimezone(UTC),
            page_size=page_size,
            history_length=history_length,
            include_artifacts=include_artifacts or None,
        )
        pager = TaskPager(partial(self._call_operation, agent, operations.LIST, options=options), request)
        async for page in iterate_pages(pager.fetch_page):
            for task in page.tasks:
                if include_artifacts and is_truncated(task) and task.state.inactive and not task.artifacts:
                    with suppress(ResponseTooLargeError):
                        task.artifacts = (await _consume_stream(self.stream_task(agent, task, **options))).artifacts
                yield self._turns.mark_turns(task)

    async def add_webhook(
        self,
        agent: AgentRef,
        task: Task | str,
        webhook: TaskPushNotificationConfig | str,
        **options: Unpack[CallOptions],
    ) -> TaskPushNotificationConfig:
        """Have the events of `task` posted to `webhook`, a URL or a config, and return the config with its id.

        Raises:
            PushNotificationNotSupportedError: If the agent sends no webhooks.
        """
        config = build_webhook_config(webhook)
        config.task_id = get_task_id(task)
        config.id = config.id or generate_id()  # An id makes the call idempotent.
        return await self._call_operation(agent, operations.CREATE_WEBHOOK, config, options)

    async def get_webhook(
        self, agent: AgentRef, task: Task | str, webhook_id: str, **options: Unpack[CallOptions]
    ) -> TaskPushNotificationConfig:
        """Return the webhook `webhook_id` of `task`.

        Raises:
            TaskNotFoundError: If the task or the webhook does not exist.
        """
        request = PushConfigRequest(task_id=get_task_id(task), id=webhook_id)
        return await self._call_operation(agent, operations.GET_WEBHOOK, request, options)

    async def list_webhooks(
        self, agent: AgentRef, task: Task | str, **options: Unpack[CallOptions]
    ) -> list[TaskPushNotificationConfig]:
        """Return the webhooks of `task`."""

        async def fetch_page(page_token: str | None) -> ListPushConfigsResponse:
            request = ListPushConfigsRequest(task_id=get_task_id(task), page_token=page_token)
            return await self._call_operation(agent, operations.LIST_WEBHOOKS, request, options)

        return [config async for page in iterate_pages(fetch_page) for config in page.configs]

    async def delete_webhook(
        self, agent: AgentRef, task: Task | str, webhook_id: str, **options: Unpack[CallOptions]
    ) -> None:
        """Remove the webhook `webhook_id` from `task`, if it exists."""
        request = PushConfigRequest(task_id=get_task_id(task), id=webhook_id)
        await self._call_operation(agent, operations.DELETE_WEBHOOK, request, options)

    async def get_extended_card(self, agent: AgentRef, **options: Unpack[CallOptions]) -> AgentCard:
        """Return the card that `agent` shows to authenticated callers.

        Raises:
            SignatureError: If there are `card_keys` and none of them signed the card.
        """
        card, document = await self._call_transport(
            agent, operations.GET_EXTENDED_CARD, lambda transport: transport.fetch_extended_card(), options
        )
        self._connector.discovery.verify_signature(card, document)
        return card

    async def upload_file(
        self,
        agent: AgentRef,
        content: FileContent,
        *,
        filename: str | None = None,
        media_type: str | None = None,
        on_progress: ProgressCallback | None = None,
        **options: Unpack[CallOptions],
    ) -> Part:
        """Upload `content`, a path, bytes or an async iterable of bytes, and return a URL part to send in a message.

        `filename` and `media_type` default to what a path suggests. `on_progress` receives the bytes sent and the
        total. `timeout` is an overall limit.

        Raises:
            UnsupportedOperationError: If the agent takes no uploads.
            HTTPStatusError: 413 if the file exceeds the agent's size limit or the caller's quota.
            OSError: If the path cannot be read.
        """
        transfers = FileTransfers(self._connector, agent, *self._options.merge_stream_options(options))
        return await transfers.upload_file(FileSource(content, filename, media_type), on_progress)

    async def download_file(
        self,
        agent: AgentRef,
        part: Part,
        path: str | os.PathLike[str],
        *,
        max_size: int = 16 * 2**30,
        on_progress: ProgressCallback | None = None,
        **options: Unpack[CallOptions],
    ) -> None:
        """Save the URL or inline `part` as `path`, which is replaced only by the complete and verified file.

        A download resumes after a disconnect. `on_progress` receives the bytes saved and the total. `timeout` is an
        overall limit.

        Raises:
            InvalidAgentResponseError: If the file does not match its announced size or digest.
            ResponseTooLargeError: If the file has more than `max_size` bytes.
            OSError: If `path` cannot be written.
        """
        transfers = FileTransfers(self._connector, agent, *self._options.merge_stream_options(options))
        await transfers.download_file(part, path, max_size, on_progress)

    def _interrupt_streams(self) -> None:
        for stream in list(self._streams):
            stream._interrupt_stream("the client was closed")

    async def _call_operation[Reply](
        self, agent: AgentRef, operation: operations.Operation[Reply], request: Request, options: CallOptions
    ) -> Reply:
        def call_operation(transport: Transport) -> Awaitable[Reply]:
            return transport.call_operation(operation, request, transport.options.timeout)

        return await self._call_transport(agent, operation, call_operation, options)

    async def _call_transport[T](
        self,
        agent: AgentRef,
        operation: operations.Operation[Any],
        call: Callable[[Transport], Awaitable[T]],
        options: CallOptions,
    ) -> T:
        """Run the idempotent `call` under the retry policy, in a span named after `operation`."""
        merged = self._options.merge_call_options(options)
        with telemetry.use_span(telemetry.start_span(operation.method, "CLIENT")):
            transport = await call_with_retry(partial(self._connector.create_transport, agent, merged), merged.retry)
            return await call_with_retry(partial(call, transport), merged.retry)

    async def _prepare_send(self, agent: AgentRef, options: Options, message: OutgoingMessage) -> Transport:
        transport = await self._connector.create_transport(agent, options)
        if not transport.endpoint.declares_resume and (paused_task := await prepare_follow_up(transport, message, 0)):
            self._turns.record_boundary(paused_task)
        return transport

    def _follow_task(
        self,
        agent: AgentRef,
        task_id: str,
        options: CallOptions,
        *,
        resume_token: str | None = None,
        message: OutgoingMessage | None = None,
    ) -> TaskStream:
        merged, timeout = self._options.merge_stream_options(options)
        tracker = Tracker(
            self._max_task_size,
            task_id,
            resume_token=resume_token,
            new_turn_only=bool(message and task_id),
            wait_for_auth=merged.wait_for_auth,
            turns=self._turns,
        )
        follower = Follower(partial(self._connector.create_transport, agent, merged), merged, tracker, message)
        operation = operations.SEND_STREAMING if message else operations.SUBSCRIBE
        stream = TaskStream(follower, tracker, operation.method, timeout)
        self._streams.add(stream)
        return stream


async def _consume_stream(stream: TaskStream) -> Task:
    async with stream:
        async for _ in stream:
            pass
    return stream.task
