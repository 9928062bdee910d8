"""Finds a `regex` on a command line or on SQL. A pattern cannot tell what such text will do."""

import re
from collections.abc import Iterator

from ..._conditions.condition import ValueCondition
from ..._conditions.paths import Path
from ..._values import Finding
from .. import powers
from ..catalog import Tool
from ..english import snake_case, words
from ..finding import finding
from ..survey import Survey, must_meet
from ..vocabulary import DATABASES, QUERY_ARGUMENTS, SHELL_ARGUMENTS, SHELLS

_SQL_KEYWORD = re.compile(r"select|insert|update|delete|drop|truncate", re.IGNORECASE)
_FOR_SQL = (
    "a regex is no protection for the SQL in {path} of <tools>, since a query can write in many "
    "ways, as in 'WITH ... DELETE'; give the server a read-only database role"
)
_FOR_A_SHELL = (
    "a regex is no protection for the command line in {path} of <tools>, since a shell can run "
    "more than it sees, as in 'git log && ...'; list what is permitted with 'command_in'"
)


def patterns_on_code(survey: Survey) -> Iterator[Finding]:
    for _, rule, _, guarded in survey.live:
        for condition in rule.all_conditions():
            if not isinstance(condition, ValueCondition) or condition.op != "regex":
                continue
            for path in condition.paths:
                by_advice: dict[str, list[Tool]] = {}
                for tool in guarded:
                    if advice := _advice(survey, tool, path, condition.value):
                        by_advice.setdefault(advice, []).append(tool)
                for advice, tools in by_advice.items():
                    yield finding("bypass", rule.where, advice.format(path=path), tools)


def _advice(survey: Survey, tool: Tool, path: Path, pattern: str) -> str | None:
    if (
        tool not in survey.unsupervised
        or not path.declared(tool.schema)
        or tool.choices(*path.steps)
    ):
        return None
    name = next((step for step in reversed(path.steps) if step != "*"), "")
    plain, said = (
        snake_case(name),
        words(f"{tool.name} {tool.description_of(name)} {tool.description}"),
    )
    if plain == "sql" or plain.startswith("sql_"):
        return _FOR_SQL
    if plain in QUERY_ARGUMENTS:
        runs_it = name in powers.code_arguments(tool)
        looks_like_sql = _SQL_KEYWORD.search(pattern) and not DATABASES.isdisjoint(said)
        return _FOR_SQL if runs_it or looks_like_sql or "sql" in said else None
    if plain in SHELL_ARGUMENTS or (plain in ("script", "code") and not SHELLS.isdisjoint(said)):
        required = must_meet(survey.plans[tool])
        if not any(each.op == "command_in" and path in each.paths for each in required):
            return _FOR_A_SHELL
    return None
