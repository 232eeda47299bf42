"""Which network addresses a model may reach."""

import socket
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from dsray.agent.tools.tool import ToolError

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some versions of Python call these global. The last is Azure's service for a machine's own configuration.
_RESERVED = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "3fff::/20", "168.63.129.16/32")))


def is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if (carried := address.ipv4_mapped or address.sixtofour or translated) is not None:
            return is_public(carried)
        if address not in _GLOBAL_UNICAST:
            return False
    return address.is_global and not address.is_multicast and not any(address in block for block in _RESERVED)


def checked_addresses(host: str, allow_private: bool) -> list[str]:
    """Resolve a host, and return its addresses if they are allowed. Connect to these only."""
    try:
        found = [str(place[0]) for *_, place in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError):
        raise ToolError(f"the host {host[:100]!r} was not found. Check its spelling.") from None
    if not (allow_private or all(is_public(ip_address(address)) for address in found)):
        raise ToolError(
            f"{host} is a private or local address, which the user has not allowed (allow_private_addresses). "
            "Use a public one."
        )
    return list(dict.fromkeys(found))
