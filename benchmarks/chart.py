"""Draws tables as bars, in colours that read on a light page and on a dark one."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from .results import Table

_INK, _OURS, _PEER = "#737d89", "#2f81f7", "#9aa4af"
_STYLE = {
    "font.size": 11,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "svg.hashsalt": "mcpguard",  # the same results give the same file
}


def draw(tables: Sequence[Table], path: Path) -> None:
    heights = [len(table.rows) for table in tables]
    with matplotlib.rc_context(_STYLE):
        figure = Figure((8, 0.3 * sum(heights) + 1.1 * len(tables)), layout="constrained")
        for axes, table in zip(
            figure.subplots(len(tables), height_ratios=heights), tables, strict=True
        ):
            names = sorted(table.rows, key=table.rows.__getitem__, reverse=True)
            colours = [_PEER if name in table.peers else _OURS for name in names]
            axes.barh(names, [table.rows[name] for name in names], 0.65, color=colours)
            for label, colour in zip(axes.get_yticklabels(), colours, strict=True):
                if colour == _OURS:
                    label.set(color=_OURS, weight="bold")
            axes.set_title(table.title, loc="left", weight="bold")
            axes.set_xlabel(f"{table.unit} of CPU time a call; shorter is better")
            axes.set_axisbelow(True)
            axes.grid(axis="x", color=_INK, alpha=0.25)
            axes.tick_params(length=0)
            axes.spines[:].set_visible(False)
        figure.savefig(path, transparent=True, metadata={"Date": None})
