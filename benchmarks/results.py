"""Tables of results: how they are shown, and the JSON file that keeps them."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Self

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "build" / "benchmarks.json"

_PACKAGES = ("mcp", "limits", "throttled-py", "pyrate-limiter", "token-bucket", "fastmcp", "redis")


@dataclass(frozen=True)
class Table:
    title: str
    rows: dict[str, float]
    """Microseconds for a call. Each row is compared with the first."""
    remarks: dict[str, str] = field(default_factory=dict)

    def ratio(self, name: str) -> float:
        return self.rows[name] / next(iter(self.rows.values()))

    def for_terminal(self) -> str:
        heading, *rows = [
            f"{name.replace('`', ''):<50}{cost:>8}{ratio:>9}  {remark}".rstrip()
            for name, cost, ratio, remark in self._cells()
        ]
        return "\n".join([heading, "-" * 80, *rows, ""])

    def as_markdown(self) -> str:
        columns = 4 if self.remarks else 3
        heading, *rows = [f"| {' | '.join(row[:columns])} |" for row in self._cells()]
        rule = "|".join(["", *["---", "--:", "--:", "---"][:columns], ""])
        return "\n".join([heading, rule, *rows, ""])

    def _cells(self) -> list[tuple[str, str, str, str]]:
        rows = [
            (name, number(cost), f"{number(self.ratio(name))}x", self.remarks.get(name, ""))
            for name, cost in self.rows.items()
        ]
        return [(self.title, "µs", "ratio", ""), *rows]


@dataclass(frozen=True)
class Run:
    machine: str
    groups: dict[str, list[Table]]
    """A group that was skipped has no tables."""

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        groups = {
            name: [Table(**table) for table in tables] for name, tables in saved["groups"].items()
        }
        return cls(saved["machine"], groups)


def number(value: float) -> str:
    if value >= 100:
        return f"{value:,.0f}"
    return f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{platform.system()}, {platform.python_implementation()} {platform.python_version()}; "
        + ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
        + "."
    )
