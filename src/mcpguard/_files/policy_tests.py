"""Version 1 of the file of policy tests: tables of calls, and the verdicts to expect."""

import typing
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from .._conditions import parsing
from .._values import Code, PolicyError
from .forms import SECONDS, Many, Model, Name, Text, checked, one_of, optional, shorthand
from .loading import read_object
from .model import Version
from .problems import Problems

MAX_CALLS = 100_000


def moment(value: object) -> datetime:
    """Without an offset, it is a time in the policy's zone."""
    try:
        if isinstance(value, str) and len(value.strip()) > len("2026-12-25"):
            return datetime.fromisoformat(value.strip())
    except ValueError:
        pass
    raise PolicyError(f"expected a time such as '2026-12-25T09:30', not {parsing.shown(value)}")


def _times(value: object) -> int:
    return parsing.amount(parsing.number(value, 1, MAX_CALLS))


def _result(value: object) -> object:
    if value is None:
        raise PolicyError("this is empty or null; leave it out for a tool that returns nothing")
    return value


class CallerForm(Model):
    name: Text
    scopes: list[str] = optional()
    claims: dict[str, Any] = optional()


def _name_alone(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class _Setting(Model):
    caller: Annotated[CallerForm, shorthand(_name_alone, str | CallerForm)] = optional()
    server: Name = optional()
    at: Annotated[datetime, checked(moment, type="string")] = optional()


class Step(_Setting):
    """A call, or else a change of the time, the caller or the server for the steps that follow."""

    call: Name = optional()
    args: dict[str, Any] = Field(default_factory=dict)
    times: Annotated[int, checked(_times, type="integer", minimum=1)] = 1
    expect: Annotated[str, one_of(*typing.get_args(Code))] = optional()
    result: Annotated[object, checked(_result, **{"not": {"type": "null"}})] = optional()
    error: bool = False
    approve: bool = optional()
    advance: Annotated[
        float, checked(parsing.window, anyOf=[{"enum": list(parsing.WINDOWS)}, SECONDS])
    ] = optional()

    @model_validator(mode="after")
    def _one_thing(self) -> Self:
        given = self.model_fields_set
        about_a_call = sorted(given & {"args", "times", "expect", "result", "error", "approve"})
        if not given:
            raise PolicyError("this step is empty; give it 'call' or 'advance'")
        if about_a_call and "call" not in given:
            raise PolicyError(f"'{about_a_call[0]}' needs 'call', the tool's name")
        if "advance" in given and given & {"call", "at"}:
            raise PolicyError("'advance' is a step of its own")
        if "result" in given and self.error:
            raise PolicyError("a call takes 'result' or 'error', not both")
        return self


class Case(_Setting):
    """Each starts with no counts and no history."""

    name: Text
    steps: Many[Step]


class PolicyTests(Model):
    """Tests of an mcpguard policy."""

    version: Version
    description: str = optional()
    json_schema: str = optional("$schema")
    tests: Many[Case]


def load_tests(path: Path) -> list[Case]:
    """Raises one PolicyError that lists every problem."""
    problems = Problems(path.name, "the test file")
    data = read_object(path, problems, "'version' and 'tests'")
    parsed = problems.parse(PolicyTests, data, ())
    cases = [] if parsed is None else parsed.tests
    for i, case in enumerate(cases):
        if not any(step.expect for step in case.steps):
            problems.add(("tests", i), "this test expects nothing; give a step 'expect'")
    if parsed is not None and not cases:
        problems.add(("tests",), "there is no test, so nothing is expected")
    if sum(step.times for case in cases for step in case.steps) > MAX_CALLS:
        problems.add(("tests",), f"a file holds at most {MAX_CALLS:,} steps, with their 'times'")
    problems.raise_any()
    return cases
