"""SSRF protection: a caller chooses a webhook's URL, and must not reach the server's private network with it."""

import socket
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

lazy from aiohttp import AddrInfoType

type Network = IPv4Network | IPv6Network

_NAT64 = IPv6Network("64:ff9b::/96")
_GLOBAL_UNICAST = IPv6Network("2000::/3")
# `is_global` accepts some of these. The last is a cloud's internal service.
_NOT_PUBLIC = [IPv4Network(text) for text in ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")]


def is_allowed_address(text: str, networks: Sequence[Network] = ()) -> bool:
    """Return whether the IP address `text` is public, or in one of `networks`."""
    address = ip_address(text.partition("%")[0])
    if isinstance(address, IPv6Address):  # An IPv6 address may embed the IPv4 address that it reaches.
        translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if any(address in network for network in networks):
        return True
    if isinstance(address, IPv6Address):
        return address in _GLOBAL_UNICAST and address.is_global
    return address.is_global and not address.is_multicast and not any(address in network for network in _NOT_PUBLIC)


def create_checked_socket(networks: Sequence[Network], info: AddrInfoType) -> socket.socket:
    """Create the socket for one connection. Checking its address here prevents DNS rebinding."""
    family, socket_type, protocol, _, address = info
    if not is_allowed_address(str(address[0]), networks):
        raise PermissionError(0, f"{address[0]} is not a public address, and is not in webhook_networks")
    return socket.socket(family, socket_type, protocol)
