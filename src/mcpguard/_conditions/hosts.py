"""The `host_in` operator: whether a URL names one of some hosts. It resolves no name."""

import ipaddress
import re
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network

import pydantic_core

from .._text import has_lone_surrogate
from .._values import PolicyError
from .comparison import RESTRICTS, Comparison, Effect
from .facts import Location
from .parsing import shown

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

# A host and a port, and nothing else before the path: no login part, no percent sign.
_HOST = r"\[[0-9a-fA-F:.]{2,45}\]|[^\s\[\]:/?#@%\\]{1,254}"
_URL = re.compile(rf"(?ai:https?)://({_HOST})(?::([0-9]{{0,5}}))?(?:[/?#]|\Z)")
# Parsers drop these, stop at them, or take them for a slash.
_DISPUTED = re.compile(r"[\\\x00-\x1f\x7f-\x9f\u2028\u2029]")
_NAME = re.compile(r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*")
_MAX_PORT = 65_535

_LOOPBACK: list[str | Address] = ["localhost", IPv4Address("127.0.0.1"), IPv6Address("::1")]
_LOOPBACK_NAMES = ("localhost", "localhost.localdomain", "ip6-localhost", "ip6-loopback")

_IPV4_MAPPED = IPv6Network("::ffff:0:0/96")
_IPV4_COMPATIBLE = IPv6Network("::/96")
_NAT64 = IPv6Network("64:ff9b::/96")
_IPV4_TRANSLATED = IPv6Network("::ffff:0:0:0/96")


def host_in(value: object) -> Comparison:
    entries = value if isinstance(value, list) else [value]
    if not entries or not all(isinstance(entry, str) for entry in entries):
        raise PolicyError("needs one or more hosts, as strings")
    hosts = [_parse_entry(str(entry)) for entry in entries]
    networks = [host for host in hosts if not isinstance(host, str)]
    names = {host for host in hosts if isinstance(host, str)}
    endings = tuple(name.removeprefix("*") for name in names if name.startswith("*."))

    def is_listed(host: str | Address) -> bool:
        if isinstance(host, str):
            return host in names or host.endswith(endings)
        return any(host in network for network in networks)

    def test(found: object, effect: Effect, location: Location) -> bool | None:
        host = _host_of(found) if type(found) is str else None
        if host is None:
            return None
        return is_listed(host) or (effect is RESTRICTS and any(map(is_listed, _also_reached(host))))

    expects = "an http or https URL with a plainly written host, and no login part or backslash"
    return Comparison(test, ("string",), expects)


def _parse_entry(entry: str) -> str | Network:
    """A network, a name, or a name after `*.`."""
    try:
        network = ipaddress.ip_network(entry[1:-1] if re.fullmatch(r"\[.*\]", entry) else entry)
    except ValueError:
        pass
    else:
        if network.prefixlen > _IPV4_MAPPED.prefixlen and network.network_address in _IPV4_MAPPED:
            raise PolicyError(f"needs {shown(entry)} written as IPv4")
        return network
    below = "*." if entry.startswith("*.") else ""
    written = entry.removeprefix(below)
    name = _parse_host(written) if re.fullmatch(_HOST, written) else None
    if not isinstance(name, str):
        raise PolicyError(
            f"cannot use {shown(entry)}; write a host with no scheme, port or path, as in"
            " 'example.com', '*.example.com' or '192.0.2.1', or a network from its first address,"
            " as in '10.0.0.0/8'"
        )
    return below + name


def _host_of(url: str) -> str | Address | None:
    match = _URL.match(url)
    if match is None or _DISPUTED.search(url) or has_lone_surrogate(url):
        return None
    host, port = match.groups()
    if port and int(port) > _MAX_PORT:
        return None
    return _parse_host(host)


def _parse_host(written: str) -> str | Address | None:
    """An address, or a name in lower-case ASCII with no final dot. None where parsers differ."""
    if written.startswith("["):
        return _parse_ipv6(written[1:-1])
    try:
        as_browsers_read = pydantic_core.Url(f"http://{written}/").host
        as_sockets_read = written.encode("idna").decode().lower()
    except ValueError:
        return None
    # The two differ on `3221225985`, `0x7f.1` and `010.0.0.1`, and on `ß` in a name.
    if as_browsers_read != as_sockets_read:
        return None
    try:
        address = IPv4Address(as_sockets_read)
    except ValueError:
        name = as_sockets_read.removesuffix(".")
        return name if _NAME.fullmatch(name) else None
    return address if written.isascii() else None


def _parse_ipv6(written: str) -> IPv6Address | None:
    try:
        address = IPv6Address(written)
    except ValueError:
        return None
    if address.is_loopback or address.is_unspecified:
        return address
    is_ipv4_in_disguise = address in _IPV4_MAPPED or address in _IPV4_COMPATIBLE
    return None if is_ipv4_in_disguise else address


def _also_reached(host: str | Address) -> list[str | Address]:
    """Where a connection to this host can end up instead, and the other names of that place."""
    if isinstance(host, str):
        return _LOOPBACK if host in _LOOPBACK_NAMES or host.endswith(".localhost") else []
    if host.is_loopback or host.is_unspecified:
        return _LOOPBACK
    if host in _NAT64 or host in _IPV4_TRANSLATED:
        return [IPv4Address(host.packed[-4:])]
    if isinstance(host, IPv6Address) and host.sixtofour:
        return [host.sixtofour]
    return []
