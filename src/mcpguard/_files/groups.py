"""The `groups` of a file: names for lists of tools and patterns, used as "@name"."""

from collections.abc import Mapping
from dataclasses import dataclass

from .._text import suggest
from .._values import PolicyError


@dataclass(frozen=True)
class Groups:
    members: Mapping[str, list[str]]
    strict: bool
    """Whether an undefined "@name" is an error. In a file from before groups it names a tool."""

    def is_group(self, name: str) -> bool:
        return name.startswith("@") and (self.strict or name[1:] in self.members)

    def expand(self, name: str) -> list[str]:
        if not self.is_group(name):
            return [name]
        if name[1:] not in self.members:
            hint = suggest(name, [f"@{group}" for group in self.members])
            raise PolicyError(f"no group is named {name[1:]!r}; {hint}")
        return list(dict.fromkeys(self.members[name[1:]]))


def check_group(name: str, members: list[str]) -> None:
    if name.startswith("@"):
        raise PolicyError(f"write {name[1:]!r} here, and {name!r} where the group is used")
    if not members:
        raise PolicyError("a group needs at least one name or pattern")
    for member in members:
        if member.startswith("@"):
            raise PolicyError(f"a group cannot hold another; list the members of {member!r}")
