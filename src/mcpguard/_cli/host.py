"""A host's configuration for a gateway. Hosts start it in a folder and with a PATH of their own, so
nothing in it is relative."""

import json
import os
import shutil
import sysconfig
from pathlib import Path

from .source import Source


def configuration(policy: Path, source: Source) -> str:
    """Credentials are masked, as in every message."""
    policy = policy.absolute()
    arguments = ["gateway", str(policy), "--storage", f"sqlite:///{policy.with_suffix('.db')}"]
    own = shutil.which("mcpguard", path=sysconfig.get_path("scripts")) or _program("mcpguard")
    entry: dict[str, object] = {"command": own, "args": arguments}
    if source.url:
        arguments += ["--url", source.safe(source.url, None)]
        for name, value in source.headers.items():
            arguments += ["--header", f"{name}: {source.safe(value, None)}"]
    else:
        program, *rest = source.command
        arguments += ["--", _program(program), *map(_argument, rest)]
        # A launcher such as npx finds its interpreter there.
        entry["env"] = {"PATH": os.pathsep.join(map(os.path.abspath, os.get_exec_path()))}
    return json.dumps({"mcpServers": {policy.stem: entry}}, indent=2)


def doubtful_folders(source: Source) -> list[str]:
    """The arguments that stay as they were written, although a folder here has that name."""
    kept = [text for text in source.command[1:] if not os.path.isabs(_argument(text))]
    return [text for text in kept if os.path.isdir(text)]


def _program(name: str) -> str:
    # Links are not followed: that of a virtual environment's Python leads out of it.
    found = shutil.which(name)
    return name if found is None else os.path.abspath(found)


def _argument(text: str) -> str:
    """A bare word that is also a folder's name, as after `-m`, is more likely meant as a word."""
    is_folder = os.path.isdir(text) and (text in (".", "..") or os.sep in text)
    is_file = os.path.isfile(text)
    return os.path.abspath(text) if is_file or is_folder else text
