"""One `tools/call` as it comes off the wire, with what its adapter knows of it."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

from .._engine.check import Settled
from .._engine.route import Route
from .._refusal import Refusal

Json = dict[str, Any]


@dataclass(slots=True)
class Request:
    params: Json
    tool: Any
    """The name to judge it by. That is the model's own text, unless a server has resolved it."""
    caller: str
    route: Route
    modern: bool = False
    """Whether the protocol has rounds in place of requests from server to client."""
    earlier: Settled | None = None
    """What an earlier request of the same call has settled."""
    round: int = 0

    @property
    def arguments(self) -> Any:
        arguments = self.params.get("arguments")
        return {} if arguments is None else arguments

    def refused(self, refusal: Refusal) -> Self:
        route = dataclasses.replace(self.route, fault=self.route.fault or refusal)
        return dataclasses.replace(self, route=route)
