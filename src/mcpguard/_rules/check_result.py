"""`check_result`: a function of the user's says whether the result may be handed on."""

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from .._engine.check import Check, End, Ending
from .._engine.rule import Context, Rule
from .._engine.steps import Step, step_on_result
from .._refusal import Refusal
from .._values import Call, PolicyError, Refuse, Result
from .results import as_json, result_in

ResultPredicate = Callable[[Call, Result], bool | Awaitable[bool]]

_FAILED = "A check of its result failed"


@dataclass(frozen=True)
class CheckResult(Rule):
    predicate: ResultPredicate

    def __post_init__(self) -> None:
        if not callable(self.predicate) or isinstance(self.predicate, type):
            raise PolicyError("a check of a result is a function of the call and the result")

    def __hash__(self) -> int:
        return id(self.predicate)  # a callable object need not have a hash

    @property
    def reads_all(self) -> bool:
        return True

    def describe(self) -> tuple[str, str]:
        return "Result", "checked by a function"

    def steps(self, context: Context) -> Iterator[Step]:
        yield step_on_result(self, self.where, End.CHECK_RESULT, self._consult)

    async def _consult(self, check: Check, ending: Ending) -> None:
        """The engine withholds the result for any other error, and logs none of its text."""
        if not ending.answered:
            return
        result = result_in(ending)
        own = dataclasses.replace(result, data=as_json(result.data))  # to do with as it likes
        try:
            reply = self.predicate(check.as_call(), own)
            answer: object = await reply if inspect.isawaitable(reply) else reply
        except Refuse as refuse:
            reason = str(refuse) or self.reason or _FAILED
            raise Refusal("result_withheld", reason, self.where) from None
        if answer is False:
            raise Refusal("result_withheld", self.reason or _FAILED, self.where)
        if answer is not True:
            raise TypeError("a check of a result returns True or False")
