"""Records gRPC calls in a traffic log, with their messages as ProtoJSON. Requires the extra `grpc`."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

from a2a_async.client.transports.grpc_hook import GrpcRequest
from a2a_async.errors import require_extra
from a2a_async.inspector.exchange import GRPC_METHOD
from a2a_async.inspector.settings import ConnectionSettings
from a2a_async.wire.grpc.codec import unpack_events
lazy from a2a_async.inspector.traffic import TrafficLog

with require_extra("grpc"):
    import grpc
    from google.protobuf import json_format
    from google.protobuf.message import DecodeError


class RecordingCall:
    """A proxy for a `grpc.aio` call. The client awaits a unary call, and uses `read` on a streaming one."""

    def __init__(self, log: TrafficLog, settings: ConnectionSettings, request: GrpcRequest, call: Any) -> None:
        self._log = log
        self._call = call
        self._response_class = request.rpc.response_class
        url = request.url.with_path(request.rpc.path)
        body = _format_message(request.rpc.request_class, request.data)
        self._exchange = log.start_exchange(settings, GRPC_METHOD, url, list(request.metadata), body)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    def __await__(self) -> Generator[Any, None, Any]:
        return self._read_unary_response().__await__()

    async def initial_metadata(self) -> Any:
        metadata = await self._call.initial_metadata()
        if metadata:  # A call that failed to connect has none.
            self._log.record_response(self._exchange, 200, [(key, str(value)) for key, value in metadata], True)
        return metadata

    async def read(self) -> Any:
        with self._record_failure():
            data = await self._call.read()
        if data is not grpc.aio.EOF:
            for event_data in unpack_events(data):
                self._record_message(event_data)
        return data

    async def _read_unary_response(self) -> Any:
        with self._record_failure():
            data = await self._call
        await self.initial_metadata()
        self._record_message(data)
        return data

    def _record_message(self, data: bytes) -> None:
        if self._exchange.status is None:
            self._log.record_response(self._exchange, 200, [], True)
        if not self._exchange.is_truncated:
            self._log.record_chunk(self._exchange, _format_message(self._response_class, data) + b"\n\n")

    @contextmanager
    def _record_failure(self) -> Iterator[None]:
        try:
            yield
        except grpc.aio.AioRpcError as error:
            code = error.code()
            self._log.record_error(self._exchange, code.name, is_network_error=code is grpc.StatusCode.UNAVAILABLE)
            raise


def _format_message(message_class: Any, data: bytes) -> bytes:
    try:
        return json_format.MessageToJson(message_class.FromString(data), indent=None, ensure_ascii=False).encode()
    except DecodeError, json_format.Error, ValueError:
        return f"A message with no JSON form: {data.hex()}".encode()
