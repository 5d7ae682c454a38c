"""Starts a peer's gRPC servers on the event loop of `hosting`."""

import grpc
from hosting import EVENT_LOOP

_servers = []  # grpc.aio stops a server that is garbage-collected.


class BearerTokenInterceptor(grpc.aio.ServerInterceptor):
    """Requires the bearer token `secret`."""

    async def intercept_service(self, continuation, details):
        if ("authorization", "Bearer secret") in details.invocation_metadata:
            return await continuation(details)
        return grpc.unary_unary_rpc_method_handler(reject_call)


async def reject_call(request, context):
    await context.abort(grpc.StatusCode.UNAUTHENTICATED, "Unauthorized")


def create_grpc_server(requires_token):
    """Return a server that is not started yet, and its address."""
    server = grpc.aio.server(interceptors=[BearerTokenInterceptor()] if requires_token else [])
    _servers.append(server)
    return server, f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"


def start_grpc_server(server):
    EVENT_LOOP.run_until_complete(server.start())
