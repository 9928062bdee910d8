"""The part of a policy's index that is for resources and prompts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._conditions.facts import Location
from .._conditions.uris import UriPatterns
from .._names import Item, Kind
from .._values import PolicyError
from .rule import Rule, Target, matcher


class Match(NamedTuple):
    """The targets that a resource or a prompt falls under. Equal matches share their plans."""

    item: Item
    """A prompt, or a resource without its URI."""
    permitting: tuple[Item, ...]
    restricting: tuple[Item, ...]
    """These include all that permit. Of the others, only the rules that restrict apply."""
    fault: str | None = None


class ItemIndex:
    def __init__(self, targets: Sequence[Target]) -> None:
        items = sorted(target for target in targets if isinstance(target, Item))
        self._uris = UriPatterns(item.name for item in items if item.kind == "resource")
        self._prompts = [(item, matcher(item.name)) for item in items if item.kind == "prompt"]

    def match(self, item: Item, location: Location) -> Match:
        if item.kind == "prompt":
            targets = tuple(target for target, matches in self._prompts if matches(item.name))
            return Match(item, targets, targets)
        permitting, restricting, fault = self._uris.matching(item.name, location)
        return Match(Item("resource", ""), _resources(permitting), _resources(restricting), fault)

    def examples(self, template: str) -> Iterator[Item]:
        return (Item("resource", uri) for uri in self._uris.examples(template))


def check_rule(rule: Rule, kind: Kind) -> None:
    """Raise for a rule that could not work on a resource or a prompt."""
    if rule.flags:
        raise PolicyError(f"{rule.where}: a {kind} cannot be confirmed; ask for approval instead")
    if rule.reads_schema:
        raise PolicyError(f"{rule.where}: a {kind} has no schema of its own; give validate one")
    for paths in rule.required_paths() if kind == "resource" and rule.can_refuse else ():
        if not any(path.steps[0] in ("uri", "*") for path in paths):
            raise PolicyError(f"{rule.where}: a resource has only args.uri, and not {paths[0]}")


def _resources(patterns: tuple[str, ...]) -> tuple[Item, ...]:
    return tuple(Item("resource", pattern) for pattern in patterns)
