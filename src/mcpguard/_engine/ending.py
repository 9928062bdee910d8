"""How a call ended, as the steps after the tool see it."""

from dataclasses import dataclass
from http import HTTPStatus

from .._observe.audit import Outcome, error_flag
from .._refusal import Refusal
from .._values import Result
from .approvals import is_pause
from .results import Parts, is_unfinished, parts_of, parts_of_error


class Withheld(Exception):
    """The guard answers for a call that has started. The check's `refusal` is that answer."""


def is_time_out(error: BaseException) -> bool:
    """Most libraries have a class of their own for it, and a session of 1.x has a code."""
    names = [kind.__name__.lower() for kind in type(error).__mro__]
    if any("timeout" in name or name == "tooslowerror" for name in names):
        return True
    return getattr(getattr(error, "error", None), "code", None) == HTTPStatus.REQUEST_TIMEOUT


@dataclass(slots=True)
class Ending:
    outcome: Outcome | None
    """What the tool did. None for a round that asks for input: the call goes on in a later one."""
    result: object = None
    error: BaseException | None = None
    on_wire: bool = False
    """Whether the result answers a `tools/call`, so that an error is one of the protocol."""
    refusal: Refusal | None = None
    """Why an earlier step has withheld the result."""
    _parts: Parts | None = None
    _read: Result | None = None

    @property
    def answered(self) -> bool:
        """Whether the tool has given its last result, or raised, and that is to be handed on."""
        if self.refusal is not None or (self.error is not None and is_pause(self.error)):
            return False
        return self.outcome in ("ok", "tool_error", "exception")

    @property
    def completed(self) -> bool:
        """Whether the tool has done its work. Only a request of a client has rounds: for any other
        call, a request for input is its outcome too. Clients take `isError: 1` for true."""
        return self.outcome == "ok" and not (is_unfinished(self.result) or error_flag(self.result))

    @property
    def succeeded(self) -> bool:
        """False too for a result that is withheld, and for an end that was not seen."""
        return self.completed and self.refusal is None

    def parts(self) -> Parts:
        """Raises Unreadable, which withholds the result unless the step catches it."""
        if self._parts is None:
            if self.error is None:
                self._parts = parts_of(self.result, self.on_wire)
            else:
                self._parts = parts_of_error(self.error)
        return self._parts

    def read(self) -> Result:
        """Raises as `parts` does. Steps share what it gives, so none may change that."""
        if self._read is None:
            self._read = self.parts().result()
        return self._read

    def replace(self, result: object) -> None:
        """Hand on another result, or note that the error has been changed in place."""
        self.result, self._parts, self._read = result, None, None
