"""The handler of `POST /ag-ui`."""

from contextlib import aclosing, suppress
from typing import cast

from a2a_async.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError, UnavailableError
from a2a_async.model import CancelTaskRequest, GetTaskRequest, Message, Part, SendMessageRequest, Snapshot
from a2a_async.server.context_ids import is_unguessable
from a2a_async.server.event_log.feed import Batch
from a2a_async.server.http.ag_ui.interrupts import parse_resume_entries
from a2a_async.server.http.ag_ui.run_input import RunInput, decode_run_input
from a2a_async.server.http.ag_ui.translator import RunTranslator
from a2a_async.server.http.handler import OperationHandler
from a2a_async.server.http.messages import HttpRequest, Route
from a2a_async.server.request import CallContext
from a2a_async.server.service.subscription import SnapshotBatch, Subscription
from a2a_async.sse.stream import SSEStream
from a2a_async.wire import PLAIN
from a2a_async.wire.errors import get_error_codes
from a2a_async.wire.operations import CANCEL, GET, SEND_STREAMING


class AgUiHandler:
    """Serves AG-UI runs as A2A operations. An error before the run starts is an HTTP error response."""

    def __init__(self, operations: OperationHandler) -> None:
        self._operations = operations
        self._service = operations.service
        self._transfers = operations.transfers

    def build_routes(self) -> list[Route]:
        """Return the endpoint's route."""
        return [Route("POST", "/ag-ui", self._handle_run)]

    async def _handle_run(self, request: HttpRequest) -> None:
        call = await self._operations.authorize_request(request)
        run_input = decode_run_input(await self._transfers.read_json_body(request))
        _prepare_call(call, run_input)
        user_parts = run_input.read_user_parts()
        resumption = parse_resume_entries(run_input.resume) if run_input.resume else None
        if resumption and not resumption.is_abandoned:
            call.pause_position = resumption.pause.position
            answer = resumption.build_answer() or user_parts or [Part("")]
            params = run_input.build_request(answer, resumption.pause.task_id)
            return await self._stream_run(request, call, params, RunTranslator(run_input, resumption.pause))
        if resumption:
            history = await self._cancel_paused_task(call, resumption.pause.task_id, run_input.thread_id)
            if run_input.derive_user_message_id() in [message.message_id for message in history]:
                user_parts = None  # It is the message that started the cancelled task.
        if user_parts is not None:
            return await self._stream_run(request, call, run_input.build_request(user_parts), RunTranslator(run_input))
        if resumption:
            return await self._stream_cancellation(request, RunTranslator(run_input))
        raise InvalidParamsError("`messages` must end with a user message, unless `resume` answers an interrupt")

    async def _cancel_paused_task(self, call: CallContext, task_id: str, thread_id: str) -> list[Message]:
        """Cancel the task if it is paused, and return its history.

        This is a client's only way past an interrupt, so it also succeeds if the task has moved on or expired.
        """
        history: list[Message] = []
        with suppress(TaskNotFoundError, TaskNotCancelableError):
            params = GetTaskRequest(id=task_id)
            task = cast("Snapshot", await self._service.call_operation(GET, call, params)).task
            history = task.history
            if task.state.paused and task.context_id == thread_id:
                await self._service.call_operation(CANCEL, call, CancelTaskRequest(id=task_id))
        return history

    async def _stream_cancellation(self, request: HttpRequest, translator: RunTranslator) -> None:
        translator.start_run(None)
        translator.cancel_run()
        async with await self._transfers.start_event_stream(request) as stream:
            await stream.send_frames(translator.take_frames())

    async def _stream_run(
        self, request: HttpRequest, call: CallContext, params: SendMessageRequest, translator: RunTranslator
    ) -> None:
        async with (
            self._service.open_stream(SEND_STREAMING, call, params) as source,
            await self._transfers.start_event_stream(request) as stream,
        ):
            try:
                if isinstance(source, Subscription):
                    await _write_subscription(stream, translator, source)
                elif source:
                    translator.start_run(None)
                    await stream.send_frames(translator.take_frames())
                    translator.complete_run(await source())
            except Exception as error:
                public_error = self._service.to_public_error(error)
                translator.fail_run(str(public_error), get_error_codes(public_error).reason)
            if frames := translator.take_frames():
                await stream.send_frames(frames)


def _prepare_call(call: CallContext, run_input: RunInput) -> None:
    if call.caller is None and not is_unguessable(run_input.thread_id):
        raise InvalidParamsError(
            "This agent has no authentication, so `threadId` must contain a random UUID: another caller could "
            "guess any other"
        )
    call.version = PLAIN.version  # As in that protocol, an artifact's last chunk must not repeat its text.
    call.idempotency_key = run_input.derive_run_key()
    call.has_volatile_metadata = True  # It has the client's state, which the run itself may have changed.


async def _write_subscription(stream: SSEStream, translator: RunTranslator, subscription: Subscription) -> None:
    stream.on("close", subscription.close)
    # The snapshot is not sent, so it has no size.
    async with aclosing(subscription.iterate_batches(lambda _: 0)) as batches:
        async for batch in batches:
            _translate_batch(translator, batch)
            del batch  # An idle reader should not hold a snapshot.
            frames = translator.take_frames()
            if (frames and not await stream.send_frames(frames)) or translator.is_finished:
                return
    # An AG-UI client takes the end of the stream for success.
    raise UnavailableError("The stream ended before the run did; send the same runId again to continue")


def _translate_batch(translator: RunTranslator, batch: Batch | SnapshotBatch) -> None:
    if isinstance(batch, SnapshotBatch):
        [(_, snapshot)] = batch.events
        translator.start_run(cast("Snapshot", snapshot).task)
        return
    position = batch.after
    for event_count, event in batch.decoder.decode_merged(batch.events):
        position += event_count
        if event.artifact_update:
            translator.translate_artifact(event.artifact_update)
        elif event.status_update:
            translator.translate_status(event.status_update, position)
