"""The values of `format` that are asserted in a policy author's schema."""

import functools
import ipaddress
from collections.abc import Callable

import jsonschema_rs

_IN_EVERY_DRAFT = "date date-time time email idn-email hostname ipv4 ipv6 uri regex"
_IN_LATER_DRAFTS = """
    duration uuid idn-hostname uri-reference uri-template iri iri-reference json-pointer
    relative-json-pointer
"""
STANDARD = (*_IN_EVERY_DRAFT.split(), *_IN_LATER_DRAFTS.split())

_ADDRESSES: dict[str, Callable[[str], object]] = {
    "ipvanyaddress": ipaddress.ip_address,
    "ipvanyinterface": ipaddress.ip_interface,
    "ipvanynetwork": ipaddress.ip_network,
    "ipv4interface": ipaddress.IPv4Interface,
    "ipv4network": ipaddress.IPv4Network,
    "ipv6interface": ipaddress.IPv6Interface,
    "ipv6network": ipaddress.IPv6Network,
}


@functools.cache
def added_formats() -> dict[str, Callable[[str], bool]]:
    """Tests for what the library would pass over: later drafts' formats, and pydantic's own."""
    tests: dict[str, Callable[[str], bool]] = {
        name: jsonschema_rs.validator_for({"format": name}, validate_formats=True).is_valid
        for name in _IN_LATER_DRAFTS.split()
    }
    for version in "1345678":
        tests[f"uuid{version}"] = functools.partial(_is_uuid, tests["uuid"], version)
    for name, parse in _ADDRESSES.items():
        tests[name] = functools.partial(_parses, parse)
    return tests


def is_asserted(name: str) -> bool:
    return name in STANDARD or name in added_formats()


def _is_uuid(is_any_uuid: Callable[[str], bool], version: str, text: str) -> bool:
    return is_any_uuid(text) and text[14] == version


def _parses(parse: Callable[[str], object], text: str) -> bool:
    try:
        parse(text)
    except ValueError:
        return False
    return True
