"""The operator's commands: `status`, `block`, `unblock`, `approve` and `deny`.

They work on the storage alone and read no policy file, so that a broken one cannot stop them.
"""

import asyncio
import contextlib
import dataclasses
import json
import math
import re
import shlex
import sys
import time
from collections.abc import Callable, Coroutine, Iterator
from datetime import datetime
from typing import Any, TypeVar

import click

from .._conditions import parsing
from .._gateway.hosts.command_lines import without_secrets
from .._guard import Guard
from .._text import printable
from .._values import Approval, Block
from .loading import PolicyName, or_failure, policy_argument
from .options import caller_name, guard_options
from .output import Failure, echo, who
from .storage import check_storage, storage_of_gateways, storage_option

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., None])

_SECONDS_IN = {unit[0]: seconds for unit, seconds in parsing.WINDOWS.items()}
_POLL_SECONDS = 0.25
_PLAIN_NAME = re.compile(r"\w[\w@.:/+ -]{0,63}")
_REACH = "A block stops only the guards that use this storage. Those in shadow mode refuse nothing."
_AFTERWARDS = {
    "approved": ", after which such a call needs a new approval",
    "denied": ", after which the same call makes a new request",
}


def duration(text: str) -> float:
    """`90s`, `15m`, `1h`, `2d` or `1w`, a unit such as `hour`, or a number of seconds."""
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?)([smhdw]?)", text.strip())
    with contextlib.suppress(ValueError):
        if match is None:
            return parsing.window(text)
        return parsing.seconds(float(match[1]) * _SECONDS_IN[match[2] or "s"])
    raise ValueError("expected a length of time, such as 90s, 15m, 1h or 2d")


def _with_storage(command: F) -> F:
    name = click.option("--name", metavar="N", help="The name of the guard in that storage.")
    return storage_option(name(command))


class _Operator:
    """A guard on the storage, for commands that are not async because they wait for a person."""

    def __init__(self, guard: Guard, runner: asyncio.Runner) -> None:
        self.guard, self._runner = guard, runner

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._runner.run(work)


@contextlib.contextmanager
def _operating(policy: PolicyName, storage: str | None, name: str | None) -> Iterator[_Operator]:
    options = guard_options(policy, storage=storage_of_gateways(policy, storage), name=name)
    with or_failure():
        guard = policy.load() if policy.variable else Guard(**options)
    check_storage(guard)
    with asyncio.Runner() as runner:
        try:
            yield _Operator(guard, runner)
        except LookupError as error:
            echo(printable(f"Error: {error}"), err=True)
            sys.exit(1)
        except (ValueError, ConnectionError) as error:
            raise Failure(printable(str(error))) from None
        finally:
            runner.run(guard.aclose())


@click.command()
@policy_argument
@_with_storage
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def status(policy: PolicyName, as_json: bool, **place: str | None) -> None:
    """Show who is blocked, and what is in the inbox."""
    with _operating(policy, **place) as operator:
        blocks = operator.run(operator.guard.blocks())
        approvals = operator.run(operator.guard.approvals())
    if as_json:
        both = {"blocks": blocks, "approvals": approvals}
        click.echo(json.dumps(both, default=_as_json))
        return
    _name_storage(policy, place["storage"])
    for line in [*map(_describe_block, blocks), _REACH] if blocks else ["Nobody is blocked."]:
        echo(line)
    if not approvals:
        echo("The inbox is empty.")
    for approval in approvals:
        _show(approval)


@click.command()
@policy_argument
@click.argument("caller", type=caller_name, required=False)
@click.option("--for", "seconds", type=duration, metavar="TIME", help="Such as 1h (until lifted).")
@click.option("--reason", metavar="TEXT", help="What the model is told.")
@_with_storage
def block(
    policy: PolicyName,
    caller: str | None,
    seconds: float | None,
    reason: str | None,
    **place: str | None,
) -> None:
    """Refuse every call of CALLER, or of everyone."""
    with _operating(policy, **place) as operator:
        operator.run(operator.guard.block(caller, seconds=seconds, reason=reason))
    how_long = "until that is lifted" if seconds is None else f"for {_span(seconds)}"
    _name_storage(policy, place["storage"])
    echo(f"Blocked {who(caller)} {how_long}.")
    echo(_REACH)


@click.command()
@policy_argument
@click.argument("caller", type=caller_name, required=False)
@_with_storage
def unblock(policy: PolicyName, caller: str | None, **place: str | None) -> None:
    """Lift the block on CALLER, or the one on everyone."""
    with _operating(policy, **place) as operator:
        was_blocked = operator.run(operator.guard.unblock(caller))
        others = operator.run(operator.guard.blocks())
    echo(f"{'Lifted the' if was_blocked else 'There was no'} block on {who(caller)}.")
    for other in others:
        echo(_describe_block(other))
        # It is not wrapped, so that it can be pasted.
        click.echo(f"  To lift that block: {_unblock_command(policy, other.caller, place)}")


def _name_storage(policy: PolicyName, given: str | None) -> None:
    """The default storage has been named already, when it was found."""
    if given is not None:
        echo(printable(f"Using the storage {without_secrets([given])[0]}"), err=True)
    elif policy.variable:
        echo(printable(f"Using the storage of {policy}"), err=True)


def _unblock_command(policy: PolicyName, caller: str | None, place: dict[str, str | None]) -> str:
    """A caller may have chosen its own name, so an odd one is not offered for pasting."""
    words = ["mcpguard", "unblock", str(policy)]
    if caller is not None:
        words.append(caller if _PLAIN_NAME.fullmatch(caller) else "CALLER")
    for option, value in place.items():
        if value is not None:
            words += without_secrets([f"--{option}", value])
    return printable(shlex.join(words))


@click.command()
@policy_argument
@click.argument("request", metavar="[ID]", required=False)
@click.option(
    "--for", "seconds", type=duration, metavar="TIME", help="Also approve such calls for so long."
)
@_with_storage
def approve(
    policy: PolicyName, request: str | None, seconds: float | None, **place: str | None
) -> None:
    """Approve a request. With no ID, ask about each as it comes."""
    with _operating(policy, **place) as operator:
        if request is not None:
            _answer(operator, request, True, seconds, None)
        elif not sys.stdin.isatty():  # `yes |` must not approve whatever comes
            raise Failure("without an ID, this needs a terminal; `status` lists the IDs")
        else:
            with contextlib.suppress(KeyboardInterrupt, EOFError):
                _attend(operator, seconds)
            echo("")


@click.command()
@policy_argument
@click.argument("request", metavar="ID")
@click.option("--reason", metavar="TEXT", help="What the model is told.")
@_with_storage
def deny(policy: PolicyName, request: str, reason: str | None, **place: str | None) -> None:
    """Deny a request, or take an approval back."""
    with _operating(policy, **place) as operator:
        _answer(operator, request, False, None, reason)


def _answer(
    operator: _Operator, request: str, approved: bool, seconds: float | None, reason: str | None
) -> None:
    operator.run(operator.guard.answer(request, approved, seconds=seconds, reason=reason))
    how_long = "" if seconds is None else f" for {_span(seconds)}"
    echo(f"Approved{how_long}." if approved else "Denied.")


def _attend(operator: _Operator, seconds: float | None) -> None:
    """Ask about each pending request, until the person leaves."""
    echo("Waiting for requests. Press Ctrl-C to leave.")
    skipped: set[str] = set()
    is_failing = False
    while True:
        try:
            pending = [a for a in operator.run(operator.guard.approvals()) if a.state == "pending"]
            is_failing = False
            skipped &= {approval.id for approval in pending}
            approval = next((each for each in pending if each.id not in skipped), None)
            if approval is not None:
                if not _ask(operator, approval, seconds):
                    skipped.add(approval.id)
                continue
        except LookupError:
            echo("Too late: that request has ended.")
        except ConnectionError as error:
            if not is_failing:
                echo(printable(f"Trying again, as {error}."), err=True)
            is_failing = True
        time.sleep(_POLL_SECONDS)


def _ask(operator: _Operator, approval: Approval, seconds: float | None) -> bool:
    """Return whether the person has answered."""
    _discard_typed_ahead()
    _show(approval)
    how_long = "" if seconds is None else f" such calls for {_span(seconds)}"
    click.echo(f"Approve{how_long}? Type y, n, n and a reason, or Enter to skip: ", nl=False)
    line = sys.stdin.readline()
    if not line:
        raise EOFError
    word, _, reason = line.strip().partition(" ")
    if word.lower() in ("y", "yes") and not reason:
        _answer(operator, approval.id, True, seconds, None)
    elif word.lower() in ("n", "no"):
        _answer(operator, approval.id, False, None, reason or None)
    else:
        echo("Skipped.")
        return False
    return True


def _discard_typed_ahead() -> None:
    """What was typed before a request was shown is no answer to it."""
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)


def _show(approval: Approval) -> None:
    """Only our own words start a line. What came from a model is indented, wrapped or not."""
    until = _local(approval.expires) + _AFTERWARDS.get(approval.state, "")
    echo(f"\nRequest {printable(approval.id)}: {approval.state} until {until}")
    for line in [*str(approval).split("\n"), f"Rule: {approval.rule}"]:
        echo(f"  {line}", 6)


def _describe_block(block: Block) -> str:
    until = "it is lifted" if block.until is None else _local(block.until)
    reason = "" if block.reason is None else f": {printable(block.reason)}"
    return f"Blocked by the {block.by}: {who(block.caller)}, until {until}{reason}"


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"


def _span(seconds: float) -> str:
    units = (unit for unit in reversed(_SECONDS_IN) if math.fmod(seconds, _SECONDS_IN[unit]) == 0)
    unit = next(units, "s")
    return f"{seconds / _SECONDS_IN[unit]:.12g}{unit}"


def _as_json(value: Approval | Block | datetime) -> object:
    return value.isoformat() if isinstance(value, datetime) else dataclasses.asdict(value)
