"""What a group of cases hands back, and the JSON file that keeps it. Nothing here measures."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Literal, Self

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "build" / "benchmarks.json"

_PACKAGES = (
    "mcp",
    "limits",
    "throttled-py",
    "pyrate-limiter",
    "token-bucket",
    "fastmcp",
    "redis",
)


@dataclass(frozen=True)
class Table:
    """Costs, so lower is better. Each is compared with the first."""

    title: str
    unit: str
    rows: dict[str, float]
    peers: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Target:
    title: str
    value: float
    sense: Literal["at most", "at least"]
    bound: float
    unit: str = "x"

    @property
    def met(self) -> bool:
        return self.value <= self.bound if self.sense == "at most" else self.value >= self.bound


@dataclass(frozen=True)
class Group:
    tables: list[Table] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    note: str = ""
    skipped: bool = False


@dataclass(frozen=True)
class Run:
    machine: str
    groups: dict[str, Group]

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        saved = json.loads(path.read_text())
        for group in saved["groups"].values():
            group["tables"] = [Table(**table) for table in group["tables"]]
            group["targets"] = [Target(**target) for target in group["targets"]]
        return cls(saved["machine"], {name: Group(**g) for name, g in saved["groups"].items()})


def describe_machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.+)", cpuinfo.read_text())
    return (
        f"{model[1] if model else platform.machine()}, {os.cpu_count()} cores, "
        f"{platform.system()}, {platform.python_implementation()} {platform.python_version()}; "
        + ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
        + "."
    )
