"""The encoders and decoders of each protocol, for clients and servers. No I/O."""

from a2a_async.wire.codec import Codec, EncodedRequest, ServerEvent
from a2a_async.wire.jsonrpc import JsonRpc
from a2a_async.wire.jsonrpc_v03 import JsonRpcV03
from a2a_async.wire.plain import Plain
from a2a_async.wire.rest import Rest
from a2a_async.wire.rest_v03 import RestV03

JSONRPC = JsonRpc()
JSONRPC_03 = JsonRpcV03()
REST = Rest()
REST_03 = RestV03()
PLAIN = Plain()

CODECS: dict[str, Codec] = {"1.0": JSONRPC, "rest": REST, "0.3": JSONRPC_03, "rest-0.3": REST_03, "plain": PLAIN}
"""The codecs of the HTTP protocols, by the names that `protocol=` and `protocols=` accept."""

GRPC_PROTOCOLS = ("grpc", "grpc-0.3")
"""The keys of `wire.grpc.GRPC_CODECS`, which cannot be imported without the extra `grpc`."""

DEFAULT_PROTOCOLS = ("1.0", "rest", "0.3", "plain")
"""The protocols that a server offers unless `protocols=` is given."""

CARD_PATHS = ("/.well-known/agent-card.json", "/.well-known/agent.json")

LATEST_ID_HEADER = "A2A-Latest-Event-ID"
"""The id of the task's latest event when a stream opens. A pause before that event is no longer current."""

STORE_ID_HEADER = "A2A-Store-ID"
"""The id of a volatile store: in a response, the server's; in a resend, the one that the first attempt expected."""


def normalize_version(version: str) -> str:
    """Return `version` as "major.minor", such as "1.0" for "1" and "1.0.1". Negotiation ignores patch numbers."""
    return ".".join([*version.strip().removeprefix("v").split("."), "0"][:2])


__all__ = [
    "CARD_PATHS",
    "CODECS",
    "DEFAULT_PROTOCOLS",
    "GRPC_PROTOCOLS",
    "JSONRPC",
    "JSONRPC_03",
    "LATEST_ID_HEADER",
    "PLAIN",
    "REST",
    "REST_03",
    "STORE_ID_HEADER",
    "Codec",
    "EncodedRequest",
    "JsonRpc",
    "Rest",
    "ServerEvent",
    "normalize_version",
]
