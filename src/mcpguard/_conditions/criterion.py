"""What every kind of condition can do, and what it is judged on."""

import abc
from collections.abc import Iterator
from typing import Protocol

from .arguments import Arguments
from .comparison import Quantifier
from .facts import Fact, Facts, Operand


class Subject(Facts, Protocol):
    """A call, as a condition sees it."""

    @property
    def arguments(self) -> Arguments: ...

    @property
    def local(self) -> bool:
        """Whether the tool runs on this side."""


class Criterion(abc.ABC):
    """Doubt never permits, so a condition is read in one of two ways. It *widens* where its holding
    lets more run, as in `require`, and is then judged with the quantifier `all`. Elsewhere it
    *narrows*, as in `deny_if`, and is judged with `any`."""

    __slots__ = ()

    @abc.abstractmethod
    def judge(self, subject: Subject, quantifier: Quantifier) -> bool:
        """Raises Unjudgeable for an argument that cannot be judged."""

    @abc.abstractmethod
    def operands(self) -> Iterator[Operand]:
        """The arguments and facts of this call that it reads."""

    @abc.abstractmethod
    def terms(self) -> object:
        """What it says, as JSON data. Counts in a section are stored under a digest of this."""

    @property
    def is_about_who(self) -> bool:
        """Whether it reads only the caller and the server, which a request for a list has too."""
        return all(isinstance(each, Fact) and not each.is_time for each in self.operands())

    @property
    def placeholder(self) -> str | None:
        """Text in it such as `${PROD_DB}`, which its author may expect to be expanded."""
        return None
