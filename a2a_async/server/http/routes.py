"""The route table of the A2A protocols."""

from collections.abc import Iterator, Sequence
from functools import partial

from a2a_async.server.http.handler import OperationHandler
from a2a_async.server.http.jsonrpc import JsonRpcHandler
from a2a_async.server.http.messages import Route
from a2a_async.server.limits import Limits
from a2a_async.wire import CODECS, JSONRPC, PLAIN, REST, REST_03, JsonRpc, Rest
from a2a_async.wire.operations import GET_EXTENDED_CARD, LIST, OPERATIONS, SUBSCRIBE


def build_protocol_routes(operations: OperationHandler, protocols: Sequence[str], limits: Limits) -> list[Route]:
    """Return the routes of the HTTP protocols among `protocols`."""
    routes: list[Route] = []
    if codecs := [codec for name in protocols if isinstance(codec := CODECS.get(name), JsonRpc)]:
        handler = JsonRpcHandler(operations, codecs, limits.max_batch_size).handle_request
        routes += [Route("POST", path, handler, JSONRPC) for path in ("", "/")]
    if "rest" in protocols:
        routes += _build_ambiguous_tenant_routes(operations)
        routes += _build_operation_routes(operations, REST, "/rest")
        routes += _build_operation_routes(operations, REST, "/rest/{tenant}")
    if "rest-0.3" in protocols:
        routes += _build_operation_routes(operations, REST_03, "/rest-0.3")
    if "plain" in protocols:
        routes += _build_operation_routes(operations, PLAIN, "")
    return routes


def _build_operation_routes(operations: OperationHandler, codec: Rest, base_path: str) -> Iterator[Route]:
    for operation in OPERATIONS:
        if template := codec.get_route(operation):
            method, path = template.split()
            handler = partial(operations.handle_request, codec, operation)
            yield Route(method, base_path + path, handler, codec)
            if operation is SUBSCRIBE and codec is not PLAIN:  # It is GET in the proto and POST in the prose.
                yield Route("POST", base_path + path, handler, codec)


def _build_ambiguous_tenant_routes(operations: OperationHandler) -> Iterator[Route]:
    """Yield the routes of the tenant `tasks` that `/rest/tasks/{id}` also matches. No task has such an id."""
    for operation in (LIST, GET_EXTENDED_CARD):
        method, path = operation.rest_route.split()
        yield Route(method, f"/rest/tasks{path}", partial(operations.handle_request, REST, operation, tenant="tasks"))
