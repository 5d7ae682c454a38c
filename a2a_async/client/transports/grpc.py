"""A2A over gRPC. Requires the extra `grpc`."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from multidict import CIMultiDict

from a2a_async import telemetry
from a2a_async.client.endpoint import Endpoint
from a2a_async.client.options import Options
from a2a_async.client.transports.contract import (
    NO_HEADERS,
    EmptyStream,
    Headers,
    StreamResult,
    Transport,
    is_resume_confirmed,
)
from a2a_async.client.transports.grpc_channels import ChannelPool, format_target
from a2a_async.client.transports.grpc_hook import GrpcRequest, grpc_call_hook
from a2a_async.client.transports.grpc_stream import GrpcConnection
from a2a_async.client.transports.session import HttpSession
from a2a_async.concurrency import is_being_cancelled
from a2a_async.errors import (
    A2AConnectionError,
    A2AError,
    A2ATimeoutError,
    AuthTokenError,
    EncodingError,
    HTTPStatusError,
    require_extra,
)
from a2a_async.model import AgentCard, Request
from a2a_async.wire.grpc import GRPC_CODECS
from a2a_async.wire.grpc.codec import EMPTY_STREAM_KEY, Rpc
from a2a_async.wire.operations import GET_EXTENDED_CARD, Operation

with require_extra("grpc"):
    import grpc

type _Metadata = tuple[tuple[str, str], ...]
type _Attempt[T] = Callable[[grpc.aio.Channel, _Metadata], Awaitable[T]]

_METADATA_KEY = re.compile(r"[0-9a-z_.-]+(?<!-bin)")


class GrpcTransport(Transport):
    """Sends operations through `channels`. `session` provides the credentials, under the same rules as for HTTP."""

    def __init__(self, session: HttpSession, channels: ChannelPool, endpoint: Endpoint, options: Options) -> None:
        super().__init__(endpoint, options)
        self._session = session
        self._channels = channels
        self._codec = GRPC_CODECS[endpoint.protocol]

    async def call_operation[Reply](
        self, operation: Operation[Reply], request: Request, timeout: float | None, headers: Headers = NO_HEADERS
    ) -> Reply:
        return self._codec.read_reply(operation, await self._fetch_response(operation, request, timeout, headers))

    async def open_stream(
        self, operation: Operation[Any], request: Request, timeout: float | None, headers: Headers, *, resume: bool
    ) -> StreamResult:
        data = self._encode_request(operation, request)
        attempt = partial(self._start_stream, self._codec.rpcs[operation], data, timeout)
        return await self._run_authorized(attempt, self.build_headers(headers, resume=resume), timeout)

    async def fetch_extended_card(self) -> tuple[AgentCard, dict[str, Any]]:
        data = await self._fetch_response(GET_EXTENDED_CARD, Request(), self.options.timeout, NO_HEADERS)
        return self._codec.read_reply(GET_EXTENDED_CARD, data), self._codec.read_card_document(data)

    def _encode_request(self, operation: Operation[Any], request: Request) -> bytes:
        self.set_tenant(request)
        return self._codec.write_request(operation, request)

    async def _fetch_response(
        self, operation: Operation[Any], request: Request, timeout: float | None, headers: Headers
    ) -> bytes:
        data = self._encode_request(operation, request)
        attempt = partial(self._call_unary, self._codec.rpcs[operation], data, timeout)
        return await self._run_authorized(attempt, self.build_headers(headers), timeout)

    async def _call_unary(
        self, rpc: Rpc, data: bytes, timeout: float | None, channel: grpc.aio.Channel, metadata: _Metadata
    ) -> bytes:
        method: Any = channel.unary_unary(rpc.path)
        call = self._apply_hook(method(data, timeout=timeout, metadata=metadata), rpc, data, metadata)
        response = self._channels.check_size(await call)
        self.record_response(_to_headers(await call.trailing_metadata()))
        return response

    async def _start_stream(
        self, rpc: Rpc, data: bytes, timeout: float | None, channel: grpc.aio.Channel, metadata: _Metadata
    ) -> StreamResult:
        """`timeout` limits only the start of the response, so it cannot be the call's gRPC deadline."""
        method: Any = channel.unary_stream(rpc.path)
        call = self._apply_hook(method(data, metadata=metadata), rpc, data, metadata)
        connection = None
        try:
            async with asyncio.timeout(timeout):
                headers = _to_headers(await call.initial_metadata())
                if EMPTY_STREAM_KEY in headers:
                    call.cancel()
                    return EmptyStream(is_resume_confirmed(headers))
                convert_error = partial(self._convert_error, channel)
                connection = GrpcConnection(call, headers, self._codec, convert_error, self._channels.check_size)
                if not connection.resume_confirmed:  # A rejected call has initial metadata too.
                    await connection.wait_for_first_message()
        except BaseException:
            call.cancel()
            if connection:
                connection.close()
            raise
        self.record_response(headers)
        return connection

    def _apply_hook(self, call: Any, rpc: Rpc, data: bytes, metadata: _Metadata) -> Any:
        hook = grpc_call_hook.get()
        return hook(GrpcRequest(self.endpoint.url, rpc, data, metadata), call) if hook else call

    async def _run_authorized[T](self, attempt: _Attempt[T], headers: dict[str, str], timeout: float | None) -> T:
        """Run `attempt` with the credentials, and once more with a new token if the first is rejected."""
        endpoint = self.endpoint
        telemetry.inject_context(headers)
        may_refresh = True
        while True:
            credential_headers = await self._get_credential_headers(timeout)
            try:
                return await self._run_attempt(attempt, _to_metadata({**headers, **credential_headers}), timeout)
            except A2AError as error:
                is_rejected = may_refresh and isinstance(error, HTTPStatusError) and error.status == 401
                invalidate_token = self._session.credentials.invalidate_token
                if not (
                    is_rejected and invalidate_token(endpoint.credential_url, endpoint.agent_url, credential_headers)
                ):
                    self.annotate_error(error)
                    raise
            may_refresh = False

    async def _get_credential_headers(self, timeout: float | None) -> Headers:
        endpoint = self.endpoint
        try:
            async with asyncio.timeout(timeout):
                return await self._session.get_credential_headers(
                    endpoint.credential_url, endpoint.agent_url, self.options
                )
        except TimeoutError:
            raise AuthTokenError("auth_token gave no token within the call's timeout", retryable=True) from None

    async def _run_attempt[T](self, attempt: _Attempt[T], metadata: _Metadata, timeout: float | None) -> T:
        channel = self._channels.get_channel(self.endpoint.url, self.options.connect_timeout)
        try:
            return await attempt(channel, metadata)
        except grpc.aio.AioRpcError as error:
            raise self._convert_error(channel, error) from None
        except A2AError:
            raise
        except TimeoutError:
            raise A2ATimeoutError(f"{format_target(self.endpoint.url)} did not respond within {timeout} s") from None
        except asyncio.CancelledError:
            if self._channels.is_closed and not is_being_cancelled():
                raise A2AError("The client was closed during the call") from None
            raise

    def _convert_error(self, channel: grpc.aio.Channel, rpc_error: grpc.aio.AioRpcError) -> A2AError:
        error = self._channels.convert_error(rpc_error, self.endpoint.url)
        if isinstance(error, A2AConnectionError):
            self._channels.evict_channel(channel)
        return error


def _to_metadata(headers: Headers) -> _Metadata:
    for name, value in headers.items():
        is_ascii_text = isinstance(value, str) and value.isascii() and value.isprintable()
        if not (is_ascii_text and _METADATA_KEY.fullmatch(name.lower())):
            raise EncodingError(f"The {name} header cannot be sent as gRPC metadata, which must be printable ASCII")
    return tuple((name.lower(), value) for name, value in headers.items())


def _to_headers(metadata: Iterable[tuple[str, str | bytes]] | None) -> Headers:
    return CIMultiDict((key, value) for key, value in metadata or () if isinstance(value, str))
