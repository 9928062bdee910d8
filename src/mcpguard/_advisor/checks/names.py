"""Finds rules that name a tool or an argument which the server does not have."""

import difflib
from collections.abc import Iterable, Iterator

from ..._engine.rule import matcher
from ..._text import printable
from ..._values import Finding
from ..finding import finding
from ..survey import Survey, named_by


def unmatched_tools(survey: Survey) -> Iterator[Finding]:
    reported = set()
    for target, rule, matched, _ in survey.uses:
        if target is not None and not matched and target not in reported:
            reported.add(target)
            advice = _advice(target, (tool.name for tool in survey.tools))
            yield finding("no_match", rule.where, f"{target!r} matches no tool; {advice}")


def undeclared_paths(survey: Survey) -> Iterator[Finding]:
    for use in survey.live:
        for path in named_by(use.rule):
            if not any(path.declared(tool.schema) for tool in use.matched):
                declared = {f"args.{name}" for tool in use.matched for name in tool.arguments}
                advice = _advice(str(path), sorted(declared - {str(path)}))
                message = f"{path} is not an argument of <tools>; {advice}"
                yield finding("unknown_path", use.rule.where, message, use.matched)


def _advice(word: str, valid: Iterable[str]) -> str:
    word = word.lower()
    names = {name.lower(): printable(name, 80) for name in valid}
    prefixed = sorted(filter(matcher(f"*{word}"), names), key=len)
    close = prefixed or difflib.get_close_matches(word, names, n=1, cutoff=0.7)
    return f"did you mean '{names[close[0]]}'?" if close else "correct it or remove it"
