"""A2A over HTTP: JSON-RPC, HTTP+JSON and the plain protocol."""

from dataclasses import replace
from typing import Any

from aiohttp import ClientResponse

from a2a_async.client.endpoint import Endpoint
from a2a_async.client.messages import unwrap_send_response
from a2a_async.client.options import Options
from a2a_async.client.retry import ProtocolSwitchedError, is_missing_route
from a2a_async.client.transports.contract import (
    NO_HEADERS,
    EmptyStream,
    Headers,
    StreamResult,
    Transport,
    is_resume_confirmed,
)
from a2a_async.client.transports.json_lines import is_json_lines
from a2a_async.client.transports.session import HttpRequest, HttpSession
from a2a_async.client.transports.sse import STREAM_HEADERS, HttpEventConnection
from a2a_async.client.transports.surrogates import SurrogateJoiner
from a2a_async.client.urls import append_path
from a2a_async.errors import A2AError, InvalidAgentResponseError, MethodNotFoundError, ProtocolError, TaskNotFoundError
from a2a_async.model import AgentCard, GetTaskRequest, Request, generate_id
from a2a_async.wire import CODECS, decoding
from a2a_async.wire.codec import build_decode_error
from a2a_async.wire.operations import GET, GET_EXTENDED_CARD, SEND, Operation

_GET_EXTENDED_CARD_DOCUMENT: Operation[Any] = replace(GET_EXTENDED_CARD, reply_type=dict)  # type: ignore[arg-type]


class HttpTransport(Transport):
    """Encodes operations with the codec of the endpoint's protocol, and sends them through `session`."""

    def __init__(self, session: HttpSession, endpoint: Endpoint, options: Options) -> None:
        super().__init__(endpoint, options)
        self._session = session

    async def call_operation[Reply](
        self, operation: Operation[Reply], request: Request, timeout: float | None, headers: Headers = NO_HEADERS
    ) -> Reply:
        http_request = self._build_request(operation, request, self.build_headers(headers))
        _, body = await self._send_request(http_request, timeout, stream=False)
        return CODECS[self.endpoint.protocol].read_reply(operation, SurrogateJoiner().repair_json(body or b""))

    async def open_stream(
        self, operation: Operation[Any], request: Request, timeout: float | None, headers: Headers, *, resume: bool
    ) -> StreamResult:
        http_request = self._build_request(operation, request, self.build_headers(headers, resume=resume))
        http_request.headers.update(STREAM_HEADERS)
        if http_request.method == "GET" and self.endpoint.protocol != "plain" and not self.endpoint.declares_resume:
            response, body = await self._subscribe_with_either_method(http_request, timeout)
        else:
            response, body = await self._send_request(http_request, timeout, stream=True)
        if response.status == 204:
            return EmptyStream(is_resume_confirmed(response.headers))
        return self._decode_stream_response(response, body)

    async def fetch_extended_card(self) -> tuple[AgentCard, dict[str, Any]]:
        document = await self.call_operation(_GET_EXTENDED_CARD_DOCUMENT, Request(), self.options.timeout)
        try:
            return decoding.convert_document(document, AgentCard), document
        except ValueError as error:
            raise InvalidAgentResponseError(f"The extended card is invalid: {error}") from None

    def _build_request(self, operation: Operation[Any], request: Request, headers: dict[str, str]) -> HttpRequest:
        endpoint = self.endpoint
        self.set_tenant(request)
        method, path, body = CODECS[endpoint.protocol].write_request(operation, request)
        headers["Accept"] = "application/json"
        if body is not None:
            headers["Content-Type"] = "application/json"
        return HttpRequest(method, append_path(endpoint.url, path), body, headers, endpoint.agent_url, self.options)

    async def _send_request(
        self, request: HttpRequest, timeout: float | None, *, stream: bool
    ) -> tuple[ClientResponse, bytes | None]:
        protocol = self.endpoint.protocol
        send = self._session.open_stream if stream else self._session.fetch_response
        try:
            response, body = await send(request, timeout)
        except A2AError as error:
            if protocol == "plain" and is_missing_route(error):
                await self._detect_jsonrpc(error)
            refined_error = CODECS[protocol].refine_error(error)
            self.annotate_error(refined_error)
            if refined_error is not error:
                raise refined_error from None
            raise
        self.record_response(response.headers)
        return response, body

    async def _subscribe_with_either_method(
        self, get_request: HttpRequest, timeout: float | None
    ) -> tuple[ClientResponse, bytes | None]:
        """The specification's schema subscribes with GET and its prose with POST. Some servers take only POST."""
        if not self.endpoint.subscribes_with_post:
            try:
                return await self._send_request(get_request, timeout, stream=True)
            except A2AError as error:
                # The route `GET /tasks/{id}` may have matched, with ":subscribe" as part of the id.
                if not (is_missing_route(error) or isinstance(error, TaskNotFoundError | MethodNotFoundError)):
                    raise
        headers = {**get_request.headers, "Content-Type": "application/json"}
        post_request = get_request._replace(method="POST", body=b"{}", headers=headers)
        result = await self._send_request(post_request, timeout, stream=True)
        self.endpoint.subscribes_with_post = True
        return result

    def _decode_stream_response(self, response: ClientResponse, body: bytes | None) -> StreamResult:
        codec = CODECS[self.endpoint.protocol]
        if body is None or is_json_lines(body):
            return HttpEventConnection(self._session, response, codec, body)
        unary_response = codec.read_reply(SEND, SurrogateJoiner().repair_json(body))
        try:
            return unwrap_send_response(unary_response)
        except InvalidAgentResponseError:
            raise build_decode_error(body, "it is neither a stream, a task nor a message") from None

    async def _detect_jsonrpc(self, plain_error: A2AError) -> None:
        """Raise ProtocolSwitchedError if the agent serves JSON-RPC. Early A2A 0.2 cards name no version."""
        if self.endpoint.jsonrpc_url and await self._probe_jsonrpc(plain_error):
            self.endpoint.switch_to_jsonrpc()
        if self.endpoint.protocol != "plain":
            raise ProtocolSwitchedError("The agent uses JSON-RPC", sent=False)

    async def _probe_jsonrpc(self, plain_error: A2AError) -> bool:
        """Request a task that does not exist. Only a JSON-RPC server responds with a JSON-RPC error."""
        probe = HttpTransport(self._session, replace(self.endpoint), self.options)
        probe.endpoint.switch_to_jsonrpc()
        request = probe._build_request(GET, GetTaskRequest(id=generate_id()), probe.build_headers(NO_HEADERS))
        try:
            _, body = await probe._send_request(request, self.options.timeout, stream=False)
        except ProtocolError:
            return True
        except A2AError as error:
            if not is_missing_route(error):
                plain_error.add_detail(f"JSON-RPC at the card's url failed too: {error.format_message(lambda _: None)}")
                plain_error.hint = error.hint
            return False
        return b'"jsonrpc"' in (body or b"")
