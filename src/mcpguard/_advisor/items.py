"""What `scan` and `lint` say of a server's resources and prompts."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple, dataclass, field
from typing import Any

from .._conditions import parsing
from .._conditions.facts import Location
from .._conditions.uris import UriPatterns, may_restrict
from .._engine.policy import Policy
from .._engine.rule import is_pattern, matcher
from .._masking import masked_uri
from .._names import Item
from .._text import printable
from .._values import Finding, PolicyError
from .finding import finding


@dataclass
class Offered:
    """The URIs, the URI templates and the names of the prompts that a server lists."""

    resources: list[str] = field(default_factory=list)
    templates: list[str] = field(default_factory=list)
    prompts: list[str] = field(default_factory=list)

    def __or__(self, other: "Offered") -> "Offered":
        pairs = zip(astuple(self), astuple(other), strict=True)
        return Offered(*(list(dict.fromkeys(own + more)) for own, more in pairs))

    def names(self, kind: str) -> list[str]:
        return {"resource": self.resources, "prompt": self.prompts}.get(kind, [])

    def rows(self) -> Iterator[tuple[str, str]]:
        """The kind and the name of each, fit to show a person."""
        kinds = {"resource": self.resources, "template": self.templates, "prompt": self.prompts}
        for kind, names in kinds.items():
            yield from ((kind, _shown(name)) for name in names)

    def has_match(self, target: Item) -> bool:
        if target.kind == "prompt":
            return any(map(matcher(target.name), self.prompts))
        patterns = UriPatterns([target.name])
        if any(patterns.matching(uri, Location.ELSEWHERE).restricting for uri in self.resources):
            return True
        return any(may_restrict(template, target.name) for template in self.templates)


OfferedByServer = dict[str | None, Offered]


def draft_entries(offered: Offered) -> tuple[dict[str, Any], dict[str, str]]:
    """The keys of a draft that allow what is listed, and what is left out, with the reason."""
    keys: dict[str, Any] = {}
    left_out = dict.fromkeys(map(_shown, offered.templates), "a template may reach anything")
    for key, names in ("resources", offered.resources), ("prompts", offered.prompts):
        for name in names:
            if (obstacle := _obstacle(name, is_uri=key == "resources")) is None:
                keys.setdefault(key, {})[name] = {}
            else:
                left_out[_shown(name)] = obstacle
    return keys, left_out


def unmatched(policy: Policy, servers: Iterable[Offered]) -> Iterator[Finding]:
    """Find the patterns that match nothing of these servers. With none, nothing is known."""
    servers, seen = list(servers), set()
    for target, rule in policy:
        if not isinstance(target, Item) or target in seen:
            continue
        seen.add(target)
        if servers and target.name != "*" and not any(each.has_match(target) for each in servers):
            message = (
                f"{target.name!r} matches no {target.kind} that is listed; correct it or remove it"
            )
            yield finding("no_match", rule.where, message)


def _obstacle(name: str, *, is_uri: bool) -> str | None:
    try:
        if is_pattern(parsing.name(name)) or name.startswith("@"):
            return "a policy would read it as a pattern or a group"
    except PolicyError:
        return "a policy cannot spell it"
    if is_uri and masked_uri(name) != name:
        return "it holds a secret"
    if is_uri and not UriPatterns([name]).matching(name, Location.ELSEWHERE).permitting:
        return "no allow would match it"
    return None


def _shown(name: str) -> str:
    return printable(masked_uri(name), 128)
