"""Owns a client's connections, and creates the transport for each call."""

from typing import Any

from a2a_async.client.discovery import Discovery
from a2a_async.client.options import Options
from a2a_async.client.transports.contract import Transport
from a2a_async.client.transports.http import HttpTransport
from a2a_async.client.transports.session import HttpSession
from a2a_async.errors import A2AError
from a2a_async.model import AgentCard
from a2a_async.wire import GRPC_PROTOCOLS
lazy from a2a_async.client.transports.grpc import GrpcTransport
lazy from a2a_async.client.transports.grpc_channels import ChannelPool

type AgentRef = str | AgentCard
"""An agent's URL, the URL of its card, or the card itself."""


class Connector:
    """Discovers agents through `session`. `card_keys` and `grpc_credentials` are those of A2AClient."""

    def __init__(self, session: HttpSession, card_keys: dict[str, Any] | None, grpc_credentials: Any = None) -> None:
        self.session = session
        self.discovery = Discovery(session, card_keys)
        self._grpc_credentials = grpc_credentials
        self._channels: ChannelPool | None = None
        self._is_closed = False

    async def create_transport(self, agent: AgentRef, options: Options) -> Transport:
        """Return the transport for the interface of `agent` that `options` select."""
        endpoint = await self.discovery.get_endpoint(agent, options)
        if endpoint.protocol not in GRPC_PROTOCOLS:
            return HttpTransport(self.session, endpoint, options)
        if self._is_closed:
            raise A2AError("The client is closed")
        self._channels = self._channels or ChannelPool(self._grpc_credentials, self.session.max_response_size)
        return GrpcTransport(self.session, self._channels, endpoint, options)

    async def aclose(self) -> None:
        self._is_closed = True
        await self.session.aclose()
        if self._channels:
            await self._channels.aclose()
