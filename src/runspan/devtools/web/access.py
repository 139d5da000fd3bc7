"""The token that opens the page: one for each user, kept in a file that only they can read."""

import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

_TOKEN = re.compile(rb"[0-9a-f]{48}")


def new_token() -> str:
    return secrets.token_hex(24)


def token_path() -> Path:
    state = os.environ.get("XDG_STATE_HOME", "")
    folder = Path(state) if os.path.isabs(state) else Path.home() / ".local" / "state"
    return folder / "runspan" / "page-token"


def lasting_token() -> str:
    """Made on first use, and again if the file is damaged or others could have read it."""
    path = token_path()
    if token := _read(path):
        return token
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "w") as file:
            file.write(token := new_token())
        try:
            os.link(draft, path)  # fails if a server that started at the same time was first
        except OSError:
            if theirs := _read(path):
                return theirs
            os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    return token


def _read(path: Path) -> str | None:
    with suppress(OSError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        is_private = os.name == "nt" or (
            status.st_uid == os.geteuid() and not status.st_mode & 0o077
        )
        if is_private and _TOKEN.fullmatch(token := file.read(100).strip()):
            return token.decode()
    return None
