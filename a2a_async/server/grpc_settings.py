"""The address of the gRPC front end, and how the card advertises it. Importing this does not import grpc."""

import re
from typing import Any
from urllib.parse import urlsplit

_ADDRESS = re.compile(r"(\[[\w:.%]+\]|[\w.-]+):([0-9]{1,5})", re.ASCII)
_WILDCARD_HOSTS = ("0.0.0.0", "[::]")


class GrpcSettings:
    """The `grpc_address`, `grpc_credentials` and `grpc_public_url` of `A2AServer`.

    Attributes:
        bound_port: The port of `address` or, once the server has started, the one that it has bound.

    Raises:
        ValueError: `address` is not "host:port".
    """

    def __init__(self, address: str, credentials: Any, public_url: str | None) -> None:
        match = _ADDRESS.fullmatch(address)
        if match is None or int(match[2]) >= 2**16:
            raise ValueError(f'grpc_address must be a host and a port, such as "127.0.0.1:50051", not {address!r}')
        self.address = address
        self.credentials = credentials
        self.bound_port = int(match[2])
        self._host = match[1]
        self._public_url = public_url

    def build_interface_url(self, agent_url: str | None) -> str | None:
        """Return the URL for the card at `agent_url`, or None if no usable host is known.

        The official SDKs pass this URL to gRPC as a target, so it is a bare "host:port". It has a scheme only if
        gRPC uses TLS and the card does not, or the reverse, because a client could not infer that.
        """
        if self._public_url:
            return self._public_url
        card_url = urlsplit(agent_url or "")
        host = self._host
        if host in _WILDCARD_HOSTS:
            if not card_url.hostname:
                return None
            host = f"[{card_url.hostname}]" if ":" in card_url.hostname else card_url.hostname
        scheme = "https" if self.credentials else "http"
        prefix = "" if card_url.scheme in (scheme, "") else f"{scheme}://"
        return f"{prefix}{host}:{self.bound_port}"


def build_grpc_settings(address: str | None, credentials: Any, public_url: str | None) -> GrpcSettings | None:
    """Return the settings, or None if `address` is None.

    Raises:
        ValueError: `address` is invalid, or is None although `credentials` or `public_url` is given.
    """
    if address is not None:
        return GrpcSettings(address, credentials, public_url)
    if credentials or public_url:
        raise ValueError("grpc_credentials and grpc_public_url require grpc_address")
    return None
