"""Finds risky tools that are allowed with no rule."""

from collections.abc import Iterator

from ..._values import Finding
from ..categories import EXECUTE, rank
from ..finding import finding
from ..survey import Survey, is_restricted, where_allowed


def risky_tools(survey: Survey) -> Iterator[Finding]:
    for tool, plan in survey.unsupervised.items():
        category = survey.categories[tool]
        if rank(category) >= rank(EXECUTE) and not is_restricted(tool, plan):
            message = (
                f"<tools> is {category}, and allowed with no rule that restricts it; "
                "hide it, limit it or require approval"
            )
            yield finding("unrestricted", where_allowed(plan), message, [tool])
