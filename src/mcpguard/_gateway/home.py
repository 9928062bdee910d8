"""The folder in which the gateway keeps what must outlast it, such as sign-in tokens."""

from pathlib import Path


def private_folder(*, create: bool = True) -> Path:
    """Return `~/.mcpguard`, and make it, open to its owner alone, if it is missing.

    It does not follow `XDG_STATE_HOME`. Hosts drop that variable, so a terminal and a gateway
    would disagree on the folder. Raises OSError.
    """
    try:
        folder = Path.home() / ".mcpguard"
    except RuntimeError:
        raise OSError("the home folder is not known; set HOME") from None
    if create:
        folder.mkdir(mode=0o700, exist_ok=True)
    return folder
