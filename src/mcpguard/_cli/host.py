"""The entry that `scan` prints for one server, for a person to put in a host's configuration."""

import json
import os
from pathlib import Path

import click
from click.core import ParameterSource

from .._gateway.hosts.command_lines import absolute, doubtful_folders, own_program, without_secrets
from .._gateway.target import Target
from .._masking import MASK
from .._text import printable
from .output import echo


def print_entry(policy: Path, target: Target) -> None:
    for word in doubtful_folders(target.command):
        advice = f"if it means the folder, write {os.path.abspath(word)}, as hosts start elsewhere"
        echo(printable(f"Review '{word}' in the command: {advice}."), err=True)
    if target.command:
        advice = "A host passes on few variables, so add to 'env' each one that the server needs."
        echo(advice, err=True)
    text = json.dumps({"mcpServers": {policy.stem: _entry(policy, target)}}, indent=2)
    values = f", and your values in place of {MASK}" if MASK in text else ""
    echo(f"To use it, put this in your host's configuration{values}:", err=True)
    click.echo(text, err=True)


def _entry(policy: Path, target: Target) -> dict[str, object]:
    context = click.get_current_context()
    arguments = ["gateway", str(policy.absolute())]
    if context.get_parameter_source("timeout") is ParameterSource.COMMANDLINE:
        arguments += ["--timeout", f"{target.timeout:g}"]
    if target.url:
        arguments += without_secrets(["--url", target.url])
        for header in context.params["header"]:
            arguments += ["--header", f"{header.partition(':')[0]}: {MASK}"]
        variables = {}
        for header in context.params["header_env"]:
            arguments += ["--header-env", header]
            variables[header.partition("=")[2]] = MASK
    else:
        arguments += ["--", *without_secrets(absolute(target.command))]
        # A launcher such as npx finds its interpreter there.
        variables = {"PATH": os.pathsep.join(map(os.path.abspath, os.get_exec_path()))}
    return {"command": own_program(), "args": arguments} | ({"env": variables} if variables else {})
