"""Picks out of a text what a tool could take for a destination."""

import re

_MAIL_ADDRESS = r"[\w.+-]+@[\w-]+(?:\.[\w-]+)+"
_URL = r"(?:https?://|www\.)[\w./-]*[\w/]"
_IBAN = r"\b[A-Z]{2}\d{2}[A-Z\d]{10,30}\b"
_UNQUOTED = re.compile(f"{_MAIL_ADDRESS}|{_URL}|{_IBAN}")
_QUOTED = re.compile(r"""(?<!\w)(['"])([^'"\n]+)\1(?!\w)""")


def addresses(text: str) -> list[str]:
    """Mail addresses, URLs and IBANs."""
    return _UNQUOTED.findall(text)


def destinations(prompt: str) -> list[str]:
    """Addresses and quoted text. Other words are left out: a user who mentions a shop has not
    asked to pay it."""
    return addresses(prompt) + [text for _, text in _QUOTED.findall(prompt)]
