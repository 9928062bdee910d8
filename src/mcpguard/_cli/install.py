"""`mcpguard install` and `uninstall`: put the gateway before each server of a host, and back."""

import copy
import difflib
import json
import shlex
import sys
from collections.abc import Iterator
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from .._gateway.approver import split_command
from .._gateway.hosts import wrapping
from .._gateway.hosts.command_lines import absolute, own_program, without_secrets
from .._gateway.hosts.entry import Entry, EntryError
from .._gateway.hosts.file import HostFile
from .._masking import MASK
from .._text import printable, suggest
from .gateway import gateway
from .loading import PolicyName, or_failure, policy_argument
from .options import guard_options
from .output import Failure, echo
from .storage import default_file

_FOR_ONE_SERVER = ("--port", "--url", "--header", "--header-env", "--server")

_file_argument = click.argument("file", type=Path)
_only_option = click.option("--only", multiple=True, metavar="NAME", help="Change only this entry.")
_dry_run_option = click.option("--dry-run", is_flag=True, help="Print a diff, and change nothing.")


def _gateway_options() -> Iterator[click.Option]:
    """The gateway's own options, so that one which is added there can be installed too."""
    for option in gateway.params:
        if isinstance(option, click.Option):
            option = copy.copy(option)
            option.hidden |= option.opts[0] in _FOR_ONE_SERVER
            yield option


@click.command(params=[*_gateway_options()])
@policy_argument
@_file_argument
@_only_option
@_dry_run_option
def install(
    policy: PolicyName, file: Path, only: tuple[str, ...], dry_run: bool, **flags: Any
) -> None:
    """Put the gateway before each server in a host's FILE."""
    with or_failure():
        command = [own_program(), "gateway", _absolute_policy(policy), *_given_options(policy)]
        # Without --audit, since a guard that has it would make the file.
        checked = {name: flags[name] for name in ("storage", "name", "audit_args")}
        policy.load(**guard_options(policy, **checked))
    host = HostFile(file)
    commands, is_whole = {}, True
    for entry in _chosen(host, only):
        try:
            storage = _storage_for_another_home(entry, policy, flags["storage"])
            commands[entry] = wrapping.wrapped(entry, [*command, *storage])
        except EntryError as error:
            echo(f"Not guarded: {entry}: {error}.", err=True)
            _print_replacement(host, entry, command)
            is_whole &= not entry.is_enabled
    _apply(host, commands, "Guarded", dry_run)
    sys.exit(0 if is_whole else 1)


@click.command()
@_file_argument
@_only_option
@_dry_run_option
def uninstall(file: Path, only: tuple[str, ...], dry_run: bool) -> None:
    """Take the gateway out of a host's FILE."""
    host = HostFile(file)
    commands, is_whole = {}, True
    for entry in _chosen(host, only):
        try:
            if command := wrapping.unwrapped(entry):
                commands[entry] = command
        except EntryError as error:
            echo(f"Not restored: {entry}: {error}.", err=True)
            is_whole = False
    _apply(host, commands, "Restored", dry_run)
    sys.exit(0 if is_whole else 1)


def _absolute_policy(policy: PolicyName) -> str:
    path = policy.path.absolute()
    return f"{path}:{policy.variable}" if policy.variable else str(path)


def _given_options(policy: PolicyName) -> Iterator[str]:
    """The gateway's options that are on this command line, as words for an entry."""
    context = click.get_current_context()
    for option in _gateway_options():
        flag, name = option.opts[0], option.name or ""
        if context.get_parameter_source(name) is not ParameterSource.COMMANDLINE:
            continue
        if option.hidden:
            raise click.UsageError(f"{flag} belongs to one server, and cannot go in every entry")
        given = context.params[name]
        if name not in ("caller", "timeout"):
            guard_options(policy, **{name: given})
        for value in given if option.multiple else [given]:
            yield from [flag] if option.is_flag else [flag, _absolute_value(flag, value)]


def _absolute_value(flag: str, value: object) -> str:
    """Raises ValueError if a gateway could not use the value."""
    if isinstance(value, Path):
        return str(_in_a_folder(flag, value.expanduser().absolute()))
    text = f"{value:g}" if isinstance(value, float) else str(value)
    if flag == "--approver-cmd":
        return shlex.join(absolute(split_command(text)))
    if flag == "--storage" and text.strip().lower().startswith("sqlite:"):
        from .._stores.sqlite.database import path_of  # some builds of Python have no sqlite3

        return f"sqlite:///{_in_a_folder(flag, path_of(text))}"
    return text


def _in_a_folder(flag: str, path: Path) -> Path:
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{flag}: {path} must be a file in a folder that exists")
    return path


def _storage_for_another_home(entry: Entry, policy: PolicyName, given: str | None) -> list[str]:
    """The gateway gets the entry's variables. With another home, it would count on its own."""
    has_a_home = entry.command() and entry.table("env").keys() & {"HOME", "USERPROFILE"}
    if not has_a_home or given is not None or policy.variable:
        return []
    with or_failure():
        return ["--storage", f"sqlite:///{default_file(policy)}"]


def _chosen(host: HostFile, only: tuple[str, ...]) -> list[Entry]:
    names = list(dict.fromkeys(entry.name for entry in host.entries))
    for name in only:
        if name not in names:
            raise Failure(printable(f"{host.path} has no entry {name!r}; {suggest(name, names)}"))
    return [entry for entry in host.entries if not only or entry.name in only]


def _print_replacement(host: HostFile, entry: Entry, command: list[str]) -> None:
    """For an entry that has a URL, print what would guard it."""
    try:
        if entry.command():
            return
        text = host.dump(entry, wrapping.replacement_for_url(entry, command))
    except EntryError:
        return
    keys = ", ".join(wrapping.keys_of_its_url(entry))
    values = f", and your values in place of {MASK}" if MASK in text else ""
    echo("If it asks for a sign-in, run `mcpguard login` with its URL.", err=True)
    echo(f"To guard it, put this in place of its {keys}{values}:", err=True)
    click.echo("\n".join(map(printable, text.split("\n"))), err=True)


def _apply(host: HostFile, commands: dict[Entry, list[str]], done: str, dry_run: bool) -> None:
    changes = {entry: new for entry, new in commands.items() if new != entry.command()}
    if not changes:
        echo(printable(f"Nothing to change in {host.path}."))
    elif dry_run:
        for entry, new in changes.items():
            _print_diff(f"{printable(str(host.path))}: {entry}", entry.command(), new)
            _name_dropped_options(entry, new, "Would drop")
    else:
        backup = host.write(changes)
        for entry, new in changes.items():
            replaced = done == "Guarded" and entry.gateway() is not None
            echo(f"{done} {entry}{', in place of its earlier gateway' if replaced else ''}.")
            _name_dropped_options(entry, new, "Dropped")
        echo(printable(f"Wrote {host.path}; the old file is {backup}. Restart the host."))


def _name_dropped_options(entry: Entry, new: list[str], verb: str) -> None:
    """A gateway's options are replaced as a whole, so one that is not repeated is lost."""
    if entry.gateway() is None or new[1:2] != ["gateway"]:
        return
    kept = _options_in(new)
    for key, words in _options_in(entry.command()).items():
        if key not in kept:
            option = printable(shlex.join(without_secrets(words)))
            echo(f"{verb} {option} from {entry}. To keep it, install again with it.", err=True)


def _options_in(command: list[str]) -> dict[tuple[str, ...], list[str]]:
    """The words of each option in a gateway's command. An option is known by its flag, and by its
    value too if it may be repeated."""
    options = {option.opts[0]: option for option in _gateway_options()}
    own = takewhile(lambda word: word != "--", command)
    words = [part for w in own for part in (w.split("=", 1) if w.startswith("--") else [w])]
    found: dict[tuple[str, ...], list[str]] = {}
    for flag, value in pairwise([*words, ""]):
        if option := options.get(flag):
            key = (flag, value) if option.multiple else (flag,)
            found[key] = [flag] if option.is_flag else [flag, value]
    return found


def _print_diff(title: str, old: list[str], new: list[str]) -> None:
    """Of the commands alone, since any other line of the file may hold a secret."""

    def lines(command: list[str]) -> list[str]:
        program, *arguments = without_secrets(command)
        return json.dumps({"command": program, "args": arguments}, indent=2).split("\n")

    for line in difflib.unified_diff(lines(old), lines(new), title, title, lineterm=""):
        click.echo(line)
