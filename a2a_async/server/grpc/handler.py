"""Translates gRPC calls into calls of the service, and its results and errors back."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import Any
from urllib.parse import unquote

from multidict import CIMultiDict

from a2a_async import jsontext
from a2a_async.errors import EncodingError, InvalidRequestError, UnsupportedOperationError, require_extra
from a2a_async.model import RESUME_EXTENSION, Request
from a2a_async.server.grpc.reply_budget import ReplyBudget
from a2a_async.server.grpc.stream import ResponseStream
from a2a_async.server.limits import Limits
from a2a_async.server.request import CallContext, RequestInfo, check_version
from a2a_async.server.service.service import EventSource, Service
from a2a_async.server.service.subscription import Subscription
from a2a_async.wire import LATEST_ID_HEADER
from a2a_async.wire.grpc import GrpcCodec, values
from a2a_async.wire.grpc.codec import EMPTY_STREAM_KEY, write_event_id
from a2a_async.wire.grpc.status import DETAILS_KEY, encode_error
from a2a_async.wire.operations import Operation

with require_extra("grpc"):
    import grpc


class GrpcRequest(RequestInfo):
    """A gRPC call, as an `auth=` function receives it.

    Attributes:
        headers: The call's metadata.
        context: Its `grpc.aio.ServicerContext`, which has the client's certificate under mutual TLS.
    """

    __slots__ = ("context",)

    def __init__(self, context: Any) -> None:
        metadata = [(key, value) for key, value in context.invocation_metadata() if isinstance(value, str)]
        super().__init__(CIMultiDict(metadata), _parse_peer_address(context.peer()))
        self.context = context


class GrpcHandler:
    """Serves the version of A2A that `codec` encodes. `close_counts` counts streams that end early, by reason."""

    def __init__(
        self, codec: GrpcCodec, service: Service, limits: Limits, budget: ReplyBudget, close_counts: Counter[Any]
    ) -> None:
        self._codec = codec
        self._service = service
        self._limits = limits
        self._budget = budget
        self._close_counts = close_counts

    def build_method_handlers(self) -> dict[str, grpc.RpcMethodHandler[bytes, bytes]]:
        """Return the handler of each RPC, by its name. They exchange serialized messages."""
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
        for operation, rpc in self._codec.rpcs.items():
            wrap = (
                grpc.unary_stream_rpc_method_handler if operation.is_streaming else grpc.unary_unary_rpc_method_handler
            )
            handlers[rpc.path.rpartition("/")[2]] = wrap(partial(self._handle_call, operation))
        return handlers

    async def _handle_call(self, operation: Operation[Any], data: bytes, context: Any) -> bytes | None:
        try:
            call = await self._service.authorize_request(GrpcRequest(context))
            call.version = self._codec.version
            check_version(call.request.headers.get("A2A-Version"), [call.version])
            params = self._read_params(operation, data)
            if operation.is_streaming:
                async with self._service.open_stream(operation, call, params) as source:
                    await self._stream_events(context, call, source)
                return None
            reply = await self._service.call_operation(operation, call, params)
            if call.extensions or call.idempotency_key:  # Other callers have no use for it, and metadata is costly.
                context.set_trailing_metadata(_to_metadata(self._service.get_response_headers(call)))
            return self._serialize_reply(context, operation, reply)
        except Exception as error:
            await self._abort_call(context, error)
            return None

    def _read_params(self, operation: Operation[Any], data: bytes) -> Request:
        max_depth = self._limits.max_depth
        params = self._codec.read_request(operation, data, self._limits.max_request_values)
        # protobuf's parser enforces a depth that is below the default limit.
        if max_depth < 2 * values.MAX_DEPTH and jsontext.exceeds_depth(jsontext.encode(params), max_depth):
            raise InvalidRequestError(f"The request is nested deeper than max_depth ({max_depth})")
        return params

    def _serialize_reply(self, context: Any, operation: Operation[Any], reply: object) -> bytes:
        data = self._codec.write_reply(operation, reply)
        self._budget.reserve_bytes(context, len(data), is_repeatable=operation.is_repeatable)
        return data

    async def _stream_events(self, context: Any, call: CallContext, source: EventSource) -> None:
        headers = dict(self._service.get_response_headers(call))
        if source is None:
            headers[EMPTY_STREAM_KEY] = "true"
        elif isinstance(source, Subscription) and source.latest_id:
            headers[LATEST_ID_HEADER] = source.latest_id
        is_resumable = RESUME_EXTENSION in call.extensions
        stream = ResponseStream(context, self._limits, is_resumable=is_resumable)
        try:
            await context.send_initial_metadata(_to_metadata(headers))
            if isinstance(source, Subscription):
                await self._write_subscription(stream, source, include_ids=is_resumable)
            elif source:
                await stream.write_events([self._codec.write_event(await source())])
        except asyncio.CancelledError, grpc.aio.BaseError:
            self._close_counts["disconnected"] += 1
            raise
        finally:
            stream.close()
            self._close_counts["stalled"] += stream.is_stalled

    async def _write_subscription(self, stream: ResponseStream, source: Subscription, *, include_ids: bool) -> None:
        """Serialize each batch once, however many readers it has."""
        codec = self._codec
        cache_key = (codec, include_ids)
        async with aclosing(source.iterate_batches(lambda snapshot: len(codec.write_event(snapshot)))) as batches:
            async for batch in batches:
                if cache_key not in batch.cache:
                    batch.cache[cache_key] = [
                        codec.write_event(event) + (write_event_id(event_id) if include_ids else b"")
                        for event_id, event in batch.decode_events()
                    ]
                await stream.write_events(batch.cache[cache_key])
                del batch  # An idle reader should not hold a snapshot.

    async def _abort_call(self, context: Any, error: Exception) -> None:
        if isinstance(error, grpc.aio.BaseError):  # A write failed, so the caller has disconnected.
            raise asyncio.CancelledError from error
        if isinstance(error, EncodingError):
            error = UnsupportedOperationError(f"{error}. Use JSON-RPC or HTTP+JSON for this task")
        status = encode_error(self._service.to_public_error(error))
        await context.abort(status.code, status.message, ((DETAILS_KEY, status.details),))


def _to_metadata(headers: Mapping[str, str]) -> tuple[tuple[str, str], ...]:
    return tuple((name.lower(), value) for name, value in headers.items())


def _parse_peer_address(peer: str) -> str | None:
    """Return the IP address in `peer`, such as "ipv4:192.0.2.1:5000" or "ipv6:%5B::1%5D:5000"."""
    scheme, _, address = peer.partition(":")
    return unquote(address.rpartition(":")[0]).strip("[]") if scheme in ("ipv4", "ipv6") else None
