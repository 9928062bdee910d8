"""POLICY on the command line: a policy file, or `rules.py:guard`, a Guard in a Python file."""

import contextlib
import importlib.util
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from .._text import printable
from .._values import PolicyError
from .output import Failure

# The gateway starts its server before it imports the guard, so this module must not import it yet.
if TYPE_CHECKING:
    from .._engine.policy import Policy
    from .._guard import Guard, Options

_IN_PYTHON = re.compile(r"(.+\.py):(\w+)", re.IGNORECASE | re.DOTALL)
_FILE = click.Path(exists=True, dir_okay=False)
_MODULE = "mcpguard_rules"


@dataclass(frozen=True)
class PolicyName:
    path: Path
    variable: str | None = None

    def __str__(self) -> str:
        return f"{self.path}:{self.variable}" if self.variable else str(self.path)

    def load(self, *, watch: bool = False, **options: Unpack["Options"]) -> "Guard":
        """Raises PolicyError. A Guard in Python has its own options, and takes none."""
        from .._guard import Guard

        if self.variable is None:
            return Guard.from_file(self.path, watch=watch, **options)
        guard = _run(self.path).get(self.variable)
        if not isinstance(guard, Guard):
            raise PolicyError(f"{self.path}: {self.variable!r} is not the name of a Guard there")
        guard._check_applied()
        return guard

    def rules(self) -> "Policy":
        return self.load()._engine.policy


def _parse(context: click.Context, parameter: click.Parameter, text: str) -> PolicyName:
    if text.lower().endswith(".py"):
        raise click.BadParameter(printable(f"name the Guard in that file, as in {text}:guard"))
    match = _IN_PYTHON.fullmatch(text)
    path, variable = match.groups() if match else (text, None)
    _FILE.convert(path, parameter, context)
    return PolicyName(Path(path), variable)


policy_argument = click.argument("policy", callback=_parse)


@contextlib.contextmanager
def or_failure() -> Iterator[None]:
    """What stops a guard from being made ends the command, with exit code 2."""
    try:
        yield
    except (ValueError, ImportError, OSError) as error:
        raise Failure(lines_of(error)) from None


def lines_of(error: Exception) -> str:
    return "\n".join(map(printable, str(error).split("\n")))


def _run(path: Path) -> dict[str, object]:
    """As an import, so that `if __name__ == "__main__"` stays out, and its neighbours are found."""
    spec = importlib.util.spec_from_file_location(_MODULE, path.absolute())
    if spec is None or spec.loader is None:
        raise PolicyError(f"{path}: cannot be imported")
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.absolute().parent))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # stdout is the command's, or the protocol's
            spec.loader.exec_module(module)
    except PolicyError:
        raise
    except (Exception, SystemExit) as error:
        raise PolicyError(f"{path}: {type(error).__name__}: {error}") from None
    return vars(module)
