"""Selects an interface from a card: the protocol to use and the URL to call. No I/O."""

from contextlib import suppress
from dataclasses import dataclass

from yarl import URL

from a2a_async.client.options import Options
from a2a_async.client.urls import get_origin, parse_grpc_address, parse_url
from a2a_async.errors import DiscoveryError
from a2a_async.model import IDEMPOTENCY_EXTENSION, RESUME_EXTENSION, AgentCard, AgentInterface
from a2a_async.wire import GRPC_PROTOCOLS, normalize_version

# The protocol for each binding, in upper case and without punctuation, and major version.
_PROTOCOLS = {
    ("JSONRPC", "1"): "1.0",
    ("JSONRPC", "0"): "0.3",
    ("HTTPJSON", "1"): "rest",
    ("HTTPJSON", "0"): "rest-0.3",
    ("REST", "1"): "rest",
    ("REST", "0"): "rest-0.3",
    ("GRPC", "1"): "grpc",
    ("GRPC", "0"): "grpc-0.3",
}
_JSONRPC_PROTOCOLS = ("1.0", "0.3")


@dataclass(slots=True)
class Endpoint:
    """Where and how to call an agent, including what the client has learned from its responses.

    Attributes:
        protocol: A value of the `protocol` option.
        url: The URL to call.
        agent_url: The URL that the caller named, which decides where credentials may go.
        missing_card_reason: Why `card` is None, if it was searched for.
        supports_resume: Whether the card declares the resume extension, or there is no card to rule it out.
        store_id: The latest id of the server's volatile store, whose idempotency keys are lost on a restart.
        jsonrpc_url: For a card without a version, the URL at which the agent may serve A2A 0.2 or 0.3 instead.
        subscribes_with_post: Whether an HTTP+JSON subscription needs POST instead of GET.
    """

    protocol: str
    url: URL
    agent_url: URL | None
    card: AgentCard | None
    tenant: str | None = None
    missing_card_reason: str = ""
    supports_streaming: bool = True
    supports_resume: bool = True
    supports_idempotency: bool = False
    store_id: str | None = None
    jsonrpc_url: URL | None = None
    subscribes_with_post: bool = False

    @property
    def version(self) -> str:
        """The A2A version, "1.0" or "0.3", or "plain"."""
        if self.protocol == "plain":
            return "plain"
        return "0.3" if self.protocol.endswith("0.3") else "1.0"

    @property
    def declares_resume(self) -> bool:
        """Whether a card promises the resume extension."""
        return self.supports_resume and self.card is not None

    @property
    def is_cross_origin(self) -> bool:
        """Whether `url` comes from the card and is not on the origin that the caller named."""
        return self.agent_url is None or get_origin(self.url) != get_origin(self.agent_url)

    @property
    def credential_url(self) -> URL:
        """The URL whose credentials a gRPC call carries.

        gRPC needs a port of its own, so another port on the host of `agent_url` counts as the same origin, unless it
        lacks the TLS that `agent_url` has.
        """
        agent_url = self.agent_url
        if agent_url and agent_url.raw_host == self.url.raw_host and self.url.scheme in ("https", agent_url.scheme):
            return agent_url
        return self.url

    def switch_to_jsonrpc(self) -> None:
        """Use A2A 0.3 at `jsonrpc_url` from now on."""
        if self.jsonrpc_url and self.card:
            self.protocol = "0.3"
            self.url = self.jsonrpc_url
            self.supports_streaming = bool(self.card.capabilities.streaming)
            self.jsonrpc_url = None


def select_endpoint(
    card: AgentCard | None, agent_url: URL | None, options: Options, missing_card_reason: str = ""
) -> Endpoint:
    """Return the endpoint for the options `protocol` and `endpoint`.

    Args:
        card: The agent's card, if it has one.
        agent_url: The URL that the caller named, or None if the caller passed a card.
        options: The options of the call.
        missing_card_reason: Why `card` is None.

    Raises:
        DiscoveryError: If the card lists no matching interface, or an invalid URL.
    """
    protocol, interface = _select_interface(card, options)
    if protocol in GRPC_PROTOCOLS:
        address = options.endpoint or _get_advertised_url(card, interface, protocol, agent_url)
        url = parse_grpc_address(address or str(agent_url), agent_url)
        agent_url = url if options.endpoint else agent_url
    elif options.endpoint:
        url = parse_url(options.endpoint)
        agent_url = url
    else:
        url = _resolve_url(_get_advertised_url(card, interface, protocol, agent_url), agent_url)
    endpoint = Endpoint(protocol, url, agent_url, card, interface.tenant if interface else None, missing_card_reason)
    if card:
        _read_capabilities(endpoint, card)
    if card and protocol == "plain" and not (options.protocol or endpoint.supports_resume):
        with suppress(DiscoveryError):
            endpoint.jsonrpc_url = url if options.endpoint else _resolve_url(card.url or "", agent_url)
    return endpoint


def _read_capabilities(endpoint: Endpoint, card: AgentCard) -> None:
    streaming = card.capabilities.streaming
    endpoint.supports_streaming = streaming is not False if endpoint.protocol == "plain" else bool(streaming)
    endpoint.supports_resume = card.has_extension(RESUME_EXTENSION)
    for extension in card.capabilities.extensions:
        if extension.uri == IDEMPOTENCY_EXTENSION:
            endpoint.supports_idempotency = True
            store_id = (extension.params or {}).get("storeId")
            endpoint.store_id = store_id if isinstance(store_id, str) else None


def _select_interface(card: AgentCard | None, options: Options) -> tuple[str, AgentInterface | None]:
    forced_protocol = options.protocol
    if forced_protocol == "plain" or not card or not card.supported_interfaces:
        return forced_protocol or "plain", None
    if forced_protocol and options.endpoint:
        return forced_protocol, None
    candidates = [(name, interface) for interface in card.supported_interfaces if (name := _get_protocol(interface))]
    if forced_protocol:
        candidates = _filter_candidates(candidates, forced_protocol)
    if not candidates:
        raise _build_no_interface_error(card, forced_protocol)
    return min(candidates, key=_rank_candidate)


def _filter_candidates(candidates: list[tuple[str, AgentInterface]], protocol: str) -> list[tuple[str, AgentInterface]]:
    matches = [(name, interface) for name, interface in candidates if name == protocol]
    if matches or protocol not in _JSONRPC_PROTOCOLS:
        return matches
    # A JSON-RPC endpoint often serves a version that its card does not list.
    return [(protocol, interface) for name, interface in candidates if name in _JSONRPC_PROTOCOLS]


def _rank_candidate(candidate: tuple[str, AgentInterface]) -> tuple[bool, int, bool]:
    """Prefer HTTP, which needs no extra, then the versions that this client implements, newest first.

    In 0.3, JSON-RPC has fields that HTTP+JSON lacks. Otherwise the card's order decides.
    """
    protocol, interface = candidate
    version = _get_version(interface)
    version_rank = 0 if version == "1.0" else 1 if version.startswith("0.") else 2
    return protocol in GRPC_PROTOCOLS, version_rank, protocol == "rest-0.3"


def _get_version(interface: AgentInterface) -> str:
    return normalize_version(interface.protocol_version or "1.0")


def _get_protocol(interface: AgentInterface) -> str | None:
    binding = "".join(filter(str.isalpha, interface.protocol_binding.upper())) or "JSONRPC"
    return _PROTOCOLS.get((binding, _get_version(interface).partition(".")[0]))


def _get_advertised_url(
    card: AgentCard | None, interface: AgentInterface | None, protocol: str, agent_url: URL | None
) -> str:
    """Return the card's URL for `protocol`, or "" if `agent_url` is to be called."""
    if interface:
        return interface.url
    if card is None or (protocol == "plain" and agent_url):
        return ""
    return card.url or next((interface.url for interface in card.supported_interfaces), "")


def _resolve_url(advertised_url: str, agent_url: URL | None) -> URL:
    if agent_url and not advertised_url:
        return agent_url
    url = parse_url(advertised_url, agent_url if advertised_url.startswith("/") else None)
    if agent_url and agent_url.raw_user and get_origin(url) == get_origin(agent_url):
        return url.with_user(agent_url.user).with_password(agent_url.password)
    return url


def _build_no_interface_error(card: AgentCard, forced_protocol: str | None) -> DiscoveryError:
    offered = ", ".join(f"{item.protocol_binding} {item.protocol_version}" for item in card.supported_interfaces)
    expected = f"protocol {forced_protocol}" if forced_protocol else "a protocol that this client supports"
    return DiscoveryError(f"The agent offers {offered!r:.300}, but not {expected}")
