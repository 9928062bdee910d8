"""Notices `${PROD_DB}` and its like in a rule's value, or a fact's name. None is expanded."""

import re

_PLACEHOLDER = re.compile(r"\$\{[A-Za-z_][^{}]{0,100}\}|\{\{ *\.?[A-Za-z_][\w.]{0,100} *\}\}")
# In other text, such as a shell command to forbid, these are likely meant as they stand.
_IN_A_FOLDER = re.compile(r"(?<=[\\/])(?:\$[A-Z_][A-Z0-9_]*|%[A-Za-z_]\w*%)(?=[\\/]|$)")
# No error, since an argument may well hold such text.
_FACT = re.compile(r"caller\.(?:name|scopes|claims\.[\w.:-]{1,100})")


def find_placeholder(op: str, value: object) -> str | None:
    """The first placeholder in an operator's value, at any depth."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return next(filter(None, (find_placeholder(op, item) for item in value)), None)
    if not isinstance(value, str):
        return None
    match = _PLACEHOLDER.search(value) or _FACT.fullmatch(value)
    if match is None and op == "within":
        match = _IN_A_FOLDER.search(value)
    return match.group() if match else None
