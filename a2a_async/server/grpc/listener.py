"""The grpc.aio server: its socket, TLS and options, and the health and reflection services."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from a2a_async.errors import require_extra
from a2a_async.server.grpc.handler import GrpcHandler
from a2a_async.server.grpc.reply_budget import ReplyBudget
from a2a_async.server.grpc_settings import GrpcSettings
from a2a_async.server.limits import Limits
from a2a_async.server.service.service import Service
from a2a_async.wire.grpc import GRPC_CODECS
from a2a_async.wire.grpc.descriptors import POOL

with require_extra("grpc"):
    import grpc
    from grpc_health.v1 import health, health_pb2, health_pb2_grpc
    from grpc_reflection.v1alpha import reflection, reflection_pb2

type ReadinessCheck = Callable[[], Awaitable[bool]]

_MAX_INT32 = 2**31 - 1
_MAX_PENDING_CALLS = 50_000  # not yet accepted by the event loop. gRPC's default fails calls in a burst of 1,000.
_MIN_KEEPALIVE_MS = 1000
_MIN_CLIENT_PING_INTERVAL_MS = 5000

for _module in (health_pb2, reflection_pb2):  # Reflection describes these services too.
    POOL.AddSerializedFile(_module.DESCRIPTOR.serialized_pb)


class _HealthServicer(health.aio.HealthServicer):
    """Reports NOT_SERVING to `Check` while `is_ready` returns false."""

    def __init__(self, is_ready: ReadinessCheck) -> None:
        super().__init__()
        self._is_ready = is_ready

    async def Check(self, request: Any, context: Any) -> Any:
        response = await super().Check(request, context)
        if not await self._is_ready():
            response.status = health_pb2.HealthCheckResponse.NOT_SERVING
        return response


class GrpcListener:
    """Serves the gRPC protocols among `protocols`, between `start` and `stop`.

    Args:
        settings: The address and the TLS credentials.
        protocols: The names of the server's protocols.
        service: Runs the operations.
        limits: The server's limits.
        close_counts: Counts the streams that end early, by reason.
        is_ready: Decides the result of a health check.
    """

    def __init__(
        self,
        settings: GrpcSettings,
        protocols: Sequence[str],
        service: Service,
        limits: Limits,
        close_counts: Counter[Any],
        is_ready: ReadinessCheck,
    ) -> None:
        if not isinstance(settings.credentials, grpc.ServerCredentials | None):
            raise TypeError("grpc_credentials must be the result of grpc.ssl_server_credentials()")
        codecs = [codec for name, codec in GRPC_CODECS.items() if name in protocols]
        budget = ReplyBudget(limits.max_reply_bytes)
        self._handlers = {
            codec.service_name: GrpcHandler(codec, service, limits, budget, close_counts) for codec in codecs
        }
        self._settings = settings
        self._limits = limits
        self._is_ready = is_ready
        self._server: grpc.aio.Server | None = None
        self._health = _HealthServicer(is_ready)

    async def start(self, *, shares_port: bool) -> None:
        """Bind the address and accept calls. With `shares_port`, other processes may bind the same port.

        Raises:
            OSError: The address cannot be bound.
        """
        server = grpc.aio.server(options=self._build_options(shares_port))
        self._health = _HealthServicer(self._is_ready)
        for service_name, handler in self._handlers.items():
            generic_handler = grpc.method_handlers_generic_handler(service_name, handler.build_method_handlers())
            server.add_generic_rpc_handlers([generic_handler])
            await self._health.set(service_name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(self._health, server)
        service_names = [*self._handlers, health.SERVICE_NAME, reflection.SERVICE_NAME]
        reflection.enable_server_reflection(service_names, server, POOL)
        self._settings.bound_port = self._bind_address(server)
        await server.start()
        self._server = server

    async def report_shutdown(self) -> None:
        """Send NOT_SERVING to the watchers of the health service."""
        await self._health.enter_graceful_shutdown()

    async def stop(self, timeout: float) -> None:
        """Stop accepting calls, and cancel those that are still running after `timeout` seconds."""
        server = self._server
        self._server = None
        if server:
            await server.stop(timeout)

    def _build_options(self, shares_port: bool) -> list[tuple[str, int]]:
        # grpc.aio cannot abort a unary reply. A keepalive ping that is not acknowledged closes its connection.
        keepalive_ms = int(min(max(self._limits.write_timeout * 1000, _MIN_KEEPALIVE_MS), _MAX_INT32))
        return [
            ("grpc.so_reuseport", int(shares_port)),
            ("grpc.max_receive_message_length", min(int(self._limits.max_request_size), _MAX_INT32)),
            ("grpc.server.max_pending_requests", _MAX_PENDING_CALLS),
            ("grpc.server.max_pending_requests_hard_limit", _MAX_PENDING_CALLS),
            ("grpc.enable_channelz", 0),
            ("grpc.keepalive_time_ms", keepalive_ms),
            ("grpc.keepalive_timeout_ms", keepalive_ms),
            ("grpc.http2.ping_timeout_ms", keepalive_ms),
            ("grpc.keepalive_permit_without_calls", 1),
            ("grpc.http2.min_ping_interval_without_data_ms", _MIN_CLIENT_PING_INTERVAL_MS),
        ]

    def _bind_address(self, server: grpc.aio.Server) -> int:
        address = self._settings.address
        credentials = self._settings.credentials
        try:
            return server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        except RuntimeError:
            cause = "it is in use or not local" + (", or grpc_credentials is invalid" if credentials else "")
            raise OSError(f"grpc_address {address!r} cannot be bound: {cause}") from None
