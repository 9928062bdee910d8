"""Gathers what is wrong with a policy file, in one format: where, what, and what to write."""

import contextlib
import json
import re
import typing
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import pydantic
from pydantic_core import ErrorDetails

from .._text import printable, suggest
from .._values import PolicyError
from .forms import MAX_PROBLEMS, Model, Parsing

Place = tuple[str | int, ...]
M = TypeVar("M", bound=pydantic.BaseModel)

_PLAIN_KEY = re.compile(r"[\w$*?-]+")
_EXPECTED = {
    "model_type": "an object ({} for an empty one)",
    "dict_type": "an object ({} for an empty one)",
    "list_type": "a list",
    "bool_type": "true or false, without quotes",
    "string_type": "text",
    "too_short": "at least one condition",
}
# Words from the Python API, whose nearest spelling in a file would mislead.
_IN_A_FILE = {
    "allow": "action: allow",
    "deny": "action: deny",
    "require_confirm": "confirm",
    "require_approval": "approval",
    "quota": "limits",
    "cost": "increment",
    "default_cost": "increment_default",
}


class Problems:
    def __init__(self, source: str, what: str = "the policy") -> None:
        self.source, self.what = source, what
        self.expand: Callable[[str], Sequence[str]] = lambda name: [name]
        """For the forms that may name a group, once the groups of the file are known."""
        self._lines: list[str] = []

    def where(self, place: Place) -> str:
        steps = (
            f".{step}"
            if isinstance(step, str) and _PLAIN_KEY.fullmatch(step)
            else f"[{json.dumps(step, ensure_ascii=False)}]"
            for step in place
        )
        return printable(f"{self.source}: {''.join(steps).removeprefix('.') or 'top level'}", 700)

    def add(self, place: Place | None, what: str) -> None:
        if len(self._lines) == MAX_PROBLEMS:
            raise PolicyError(
                "\n  ".join([f"over {MAX_PROBLEMS} problems in {self.what}:", *self._lines])
            )
        line = printable(what if place is None else f"{self.where(place)}: {what}")
        if line not in self._lines:  # a rule on a group is met once for each member
            self._lines.append(line)

    @contextlib.contextmanager
    def at(self, place: Place | None) -> Iterator[None]:
        """Note a PolicyError raised inside, and carry on after the block."""
        try:
            yield
        except PolicyError as error:
            self.add(place, str(error))

    def parse(self, model: type[M], data: object, place: Place) -> M | None:
        try:
            return model.model_validate(data, context=Parsing(self.expand))
        except pydantic.ValidationError as invalid:
            for error in invalid.errors(include_url=False, include_input=False):
                steps = tuple(step for step in error["loc"] if step != "[key]")
                self.add(place + steps, _describe(error, model))
            return None

    def raise_any(self) -> None:
        if (count := len(self._lines)) > 1:
            raise PolicyError("\n  ".join([f"{count} problems in {self.what}:", *self._lines]))
        if count:
            raise PolicyError(self._lines[0])


def _describe(error: ErrorDetails, model: type[pydantic.BaseModel]) -> str:
    if error["type"] == "extra_forbidden":
        valid = _fields(model)
        for step in error["loc"][:-1]:
            if isinstance(step, str):
                inner = _models_in(valid[step].annotation)
                valid = {key: field for each in inner for key, field in _fields(each).items()}
        key = str(error["loc"][-1])
        if key in valid:
            return "this key belongs to another kind of condition; write two conditions"
        meant = _IN_A_FILE.get(key, "")
        hint = f"did you mean {meant!r}?" if meant.split(":")[0] in valid else suggest(key, valid)
        return f"unknown key; {hint}"
    if error["type"] == "missing":
        return "this key is required"
    if error["type"] in _EXPECTED:
        return f"expected {_EXPECTED[error['type']]}"
    return error["msg"].removeprefix("Value error, ")


def _fields(model: type[pydantic.BaseModel]) -> dict[str, pydantic.fields.FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _models_in(annotation: object) -> Iterator[type[Model]]:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _models_in(inner)
