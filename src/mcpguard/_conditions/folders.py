"""The `within` operator: whether a POSIX or Windows path lies in a folder.

Where the condition permits, the path must spell the folder as the rule does. Where it restricts,
any spelling counts that some common file system takes for that folder.
"""

import ntpath
import os
import posixpath
import re
import unicodedata
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

from .._values import PolicyError
from .comparison import RESTRICTS, Comparison, Effect
from .facts import Location
from .links import Links
from .paths import fold_case

MAX_PATH = 4_096
_MAX_NAME = 255

_IN_NO_PATH = re.compile(r"[\0\ud800-\udfff]")
# `\\?\` and `\\.\` start device paths, which are no shares and can name any volume.
_SHARE = re.compile(r"\\\\(?![.?]+[\\/])[^\\/]+[\\/](?![. ]+(?:[\\/]|$))[^\\/]+")
_IGNORED_BY_HFS = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
SHORT_NAME = re.compile(r"(?=[^.]{3,8}(?:\.|$))[^.]{1,6}~[0-9]{1,6}(?:\.[^.]{1,3})?")
# Windows trims a name of dots and spaces, and what is left may be read as "." or "..".
ONLY_DOTS_AND_SPACES = re.compile(r"[\\/](?!\.\.?(?:[\\/]|\Z))[. ]++(?:[\\/]|\Z)")


class _Place(NamedTuple):
    """An absolute path, normalised and split."""

    kind: Literal["posix", "drive", "share"]
    volume: str
    """The drive, or the host of a share. Empty for a POSIX path."""
    names: tuple[str, ...]


def within(value: object) -> Comparison:
    folders: list[Any] = value if isinstance(value, list) else [value]
    roots = [root for root in map(_parse, folders) if root is not None]
    if not roots or len(roots) < len(folders):
        raise PolicyError("needs one or more absolute folders")
    if any("*" in folder or "?" in folder for folder in folders):
        raise PolicyError("takes folders, not patterns; list each folder, or use 'regex'")
    kinds = {root.kind for root in roots}
    local_folders = [
        folder for folder, root in zip(folders, roots, strict=True) if _can_be_local(root)
    ]

    def test(found: object, effect: Effect, location: Location) -> bool | None:
        if type(found) is not str:
            return None
        place = _parse(found)
        if place is None or place.kind not in kinds:
            return None
        restricts = effect is RESTRICTS
        if (restricts or place.kind != "posix") and ONLY_DOTS_AND_SPACES.search(found):
            return None
        if restricts and found.startswith("//") and kinds != {"posix"}:
            return None  # Windows takes this for a share or a device

        if location is Location.ELSEWHERE:
            return _are_inside([place], roots, effect)
        if location is Location.UNKNOWN:
            # The path must pass on another machine, and also on this one if it can be meant here.
            elsewhere = _are_inside([place], roots, effect)
            if elsewhere is not (not restricts) or not _can_be_local(place):
                return elsewhere
        real_places = _with_links_followed(found) if _can_be_local(place) else [None]
        real_roots = [real for folder in local_folders for real in _with_links_followed(folder)]
        return _are_inside([place, *real_places], [*roots, *filter(None, real_roots)], effect)

    return Comparison(test, ("string",), "an absolute path, in its plain and full spelling")


def _are_inside(places: list[_Place | None], roots: list[_Place], effect: Effect) -> bool | None:
    if effect is RESTRICTS:
        return _any_of(_may_be_inside(place, root) for place in places for root in roots)
    if None in places:
        return None
    return all(any(_is_inside(place, root) for root in roots) for place in places if place)


def _parse(path: object) -> _Place | None:
    if type(path) is not str or len(path) > MAX_PATH or _IN_NO_PATH.search(path):
        return None
    if path.startswith("/") and "\\" not in path:
        return _Place("posix", "", tuple(filter(None, posixpath.normpath(path).split("/"))))
    has_drive = path[1:3] in (":\\", ":/")
    if not has_drive and not _SHARE.match(path):
        return None
    volume, *names = filter(None, ntpath.normcase(ntpath.normpath(path)).split("\\"))
    return _Place("drive" if has_drive else "share", volume, tuple(names))


def _can_be_local(place: _Place) -> bool:
    return place.kind == "posix" or os.name == "nt"


def _with_links_followed(path: str) -> list[_Place | None]:
    """Each place that the path can lead to on this machine, with None for one that is unknown."""
    try:
        return [_parse(reading) for reading in Links().readings(path)]
    except OSError:
        return [None]


def _is_inside(place: _Place, root: _Place) -> bool:
    return root == _Place(place.kind, place.volume, place.names[: len(root.names)])


def _may_be_inside(place: _Place | None, root: _Place) -> bool | None:
    """Whether some file system puts the place in the root, or None where only its disk can say."""
    if place is None:
        return None
    if place.kind == "share":
        # A host has many names, and a share such as `C$` can hold any folder of that host.
        if root.kind != "share" or fold_name(place.volume) != fold_name(root.volume):
            return None
        share = fold_name(place.names[0])
        if share.endswith("$") and share != fold_name(root.names[0]):
            return None
    elif root.kind == "share" or (place.kind == root.kind and place.volume != root.volume):
        return False
    if len(place.names) < len(root.names):
        return False
    answers = list(map(_may_be_same_name, place.names, root.names))
    if False in answers:
        return False
    # On Windows, `/keys` is `C:\keys` whenever C: is the current drive.
    if None in answers or place.kind != root.kind:
        return None
    return True


def _may_be_same_name(one: str, other: str) -> bool | None:
    one, other = fold_name(one), fold_name(other)
    if one == other:
        return True
    if SHORT_NAME.fullmatch(one) or SHORT_NAME.fullmatch(other):
        return None
    return False


def fold_name(name: str) -> str:
    """One spelling for all that macOS or Windows takes for the same name."""
    name = _IGNORED_BY_HFS.sub("", name)
    name = name.partition(":")[0] or name  # a colon starts the name of an NTFS stream
    name = name.rstrip(". ")
    if len(name) > _MAX_NAME:
        return name  # no file has such a name, and normalising it takes quadratic time
    return unicodedata.normalize("NFD", fold_case(unicodedata.normalize("NFD", name)))


def _any_of(answers: Iterable[bool | None]) -> bool | None:
    distinct = set(answers)
    if True in distinct:
        return True
    return None if None in distinct else False
