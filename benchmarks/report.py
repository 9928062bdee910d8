"""Turns results into cells of text, and lays them out for a terminal or for Markdown."""

from collections.abc import Iterable

from .results import Table, Target

Cells = list[tuple[str, str, str, str]]
"""A heading, then the rows."""


def of_table(table: Table) -> Cells:
    first = next(iter(table.rows.values()))
    mine = {name: cost for name, cost in table.rows.items() if name.startswith("mcpguard")}
    wins = {name: _win(table.rows[name], mine) for name in table.peers}
    rows = [
        (name, _number(cost), f"{_number(cost / first)}x", wins.get(name, ""))
        for name, cost in table.rows.items()
    ]
    return [(table.title, table.unit, "ratio", ""), *rows]


def of_targets(targets: Iterable[Target]) -> Cells:
    rows = [
        (
            target.title,
            f"{_number(target.value)}{target.unit}",
            f"{'≤' if target.sense == 'at most' else '≥'} {target.bound:g}{target.unit}",
            "met" if target.met else "MISSED",
        )
        for target in targets
    ]
    return [("Targets", "measured", "target", ""), *rows]


def terminal(cells: Cells) -> str:
    heading, *rows = [f"{a:<48}{b:>9}{c:>9}  {d}".rstrip() for a, b, c, d in cells]
    return "\n".join([heading, "-" * 80, *rows, ""])


def markdown(cells: Cells) -> str:
    heading, *rows = [f"| {' | '.join(row)} |" for row in cells]
    return "\n".join([heading, "|---|--:|--:|---|", *rows, ""])


def _win(cost: float, mine: dict[str, float]) -> str:
    beaten = [cost < own for own in mine.values()]
    return "peer wins" if all(beaten) else f"beats {sum(beaten)} of {len(mine)}" * any(beaten)


def _number(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"
