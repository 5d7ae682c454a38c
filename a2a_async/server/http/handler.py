"""Runs an A2A operation for an HTTP request, and writes its reply or its events in the request's protocol."""

from collections.abc import Sequence
from typing import Any

from a2a_async.model import Request
from a2a_async.server.http.event_writer import EventWriter
from a2a_async.server.http.messages import HttpRequest, HttpResponse
from a2a_async.server.http.replies import ReplyPiece, ReplyPool, build_json_response
from a2a_async.server.http.transfers import Transfers
from a2a_async.server.limits import Limits
from a2a_async.server.request import CallContext, check_version
from a2a_async.server.service.messages import DirectReply
from a2a_async.server.service.service import Service
from a2a_async.server.service.subscription import Subscription
from a2a_async.sse.stream import SSEStream
from a2a_async.wire import LATEST_ID_HEADER, PLAIN, Codec, Rest
from a2a_async.wire.operations import Operation

NULL_ID = b"null"


class OperationHandler:
    """The steps that all HTTP protocols share, and the handler of the protocols with one route per operation."""

    def __init__(self, service: Service, transfers: Transfers, limits: Limits) -> None:
        self.service = service
        self.transfers = transfers
        self._replies = ReplyPool(limits.max_reply_bytes)

    async def handle_request(
        self, codec: Rest, operation: Operation[Any], request: HttpRequest, **fixed_params: str
    ) -> HttpResponse | None:
        """Handle a request on the route of `operation`. `fixed_params` are the parameters that its path spells out."""
        call = await self.authorize_request(request)
        if codec is not PLAIN:
            check_version(get_requested_version(request), [codec.version])
        fields = {**request.get_query_params(), **request.path_params, **fixed_params}
        params = codec.read_request(operation, fields, await self.transfers.read_json_body(request))
        call.version = codec.version
        if operation.is_streaming:
            return await self.stream_events(request, codec, NULL_ID, operation, call, params)
        reply = await self.encode_reply(codec, NULL_ID, operation, call, params)
        return build_json_response(request, 200, reply, codec)

    async def authorize_request(self, request: HttpRequest) -> CallContext:
        """Authorize `request`, and set the protocol's response headers."""
        call = await self.service.authorize_request(request)
        request.response_headers.update(self.service.get_response_headers(call))
        return call

    async def encode_reply(
        self, codec: Codec, call_id: bytes, operation: Operation[Any], call: CallContext, params: Request
    ) -> Sequence[ReplyPiece]:
        """Run a unary operation, and return its reply within the envelope for `call_id`."""
        data = codec.write_reply(operation, await self.service.call_operation(operation, call, params))
        prefix, suffix = codec.build_envelope(call_id)
        return prefix, self._replies.intern_reply(data, is_repeatable=operation.is_repeatable), suffix

    async def stream_events(
        self,
        request: HttpRequest,
        codec: Codec,
        call_id: bytes,
        operation: Operation[Any],
        call: CallContext,
        params: Request,
    ) -> HttpResponse | None:
        """Run a streaming operation. An error after the response has started is sent as an `error` event."""
        async with self.service.open_stream(operation, call, params) as source:
            if source is None:
                return HttpResponse(204)
            if isinstance(source, Subscription) and source.latest_id:
                request.response_headers[LATEST_ID_HEADER] = source.latest_id
            async with await self.transfers.start_event_stream(request) as stream:
                try:
                    await self._write_events(stream, codec, call_id, source)
                except Exception as error:
                    _, body = codec.write_error(self.service.to_public_error(error), call_id)
                    await stream.send_event("error", body.decode())
        return None

    async def _write_events(
        self, stream: SSEStream, codec: Codec, call_id: bytes, source: Subscription | DirectReply
    ) -> None:
        writer = EventWriter(stream, codec, call_id)
        if isinstance(source, Subscription):
            stream.on("close", source.close)
            await writer.write_subscription(source)
        else:
            await writer.write_event(await source())


def get_requested_version(request: HttpRequest) -> str | None:
    """Return the `A2A-Version` header or query parameter."""
    return request.headers.get("A2A-Version") or request.get_query_params().get("A2A-Version")
