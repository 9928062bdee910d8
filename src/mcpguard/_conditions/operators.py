"""The table of operators. Each checks the rule's value once, and gives a `Comparison`."""

import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .comparison import Comparison, Quantifier
from .folders import within
from .hosts import host_in
from .patterns import regex
from .values import among, between, contains, exists, ordered

__all__ = ["OPERATORS", "Comparison", "Operator", "Quantifier"]


class Operator(NamedTuple):
    build: Callable[[object], Comparison]
    demand: str
    """What `require` tells the model. It never lists forbidden values: one is the argument's."""


OPERATORS = {
    "eq": Operator(lambda value: among([value], wanted=True), "be {}"),
    "neq": Operator(lambda value: among([value], wanted=False), "have a permitted value"),
    "in": Operator(partial(among, wanted=True), "be one of {}"),
    "not_in": Operator(partial(among, wanted=False), "have a permitted value"),
    "lt": Operator(partial(ordered, operator.lt), "be less than {}"),
    "lte": Operator(partial(ordered, operator.le), "be at most {}"),
    "gt": Operator(partial(ordered, operator.gt), "be more than {}"),
    "gte": Operator(partial(ordered, operator.ge), "be at least {}"),
    "between": Operator(between, "be in the range {}"),
    "regex": Operator(regex, "match {}"),
    "contains": Operator(contains, "contain {}"),
    "exists": Operator(exists, "be present"),
    "within": Operator(within, "be inside {}"),
    "host_in": Operator(host_in, "be a URL whose host is in {}"),
}
