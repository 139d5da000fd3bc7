"""Secrets that a run has seen or the environment holds, which are masked wherever they recur."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from runspan.redaction import keys
from runspan.redaction.hits import Hit
from runspan.redaction.keys import Label
from runspan.redaction.looks import is_placeholder, looks_like_password

MAX_KNOWN_SECRETS = 256
ECHO_PREFIX = 128
"""An echo is known by this many of its first characters."""
_SHORTEST = 6
SHORTEST_IN_ENVIRONMENT = 10
_SCHEMES = ("Bearer ", "Basic ", "Token ")
_PASSWORD_IN_URL = re.compile(r"\w++://[^\s:/@]*+:([^\s@]++)@")


def remember_secret(known: set[str], value: object) -> bool:
    """Whether `value` is new to `known`, and long enough to be told from ordinary text."""
    if type(value) is not str or not _SHORTEST <= len(value) <= 4096:
        return False
    secret = value.partition(" ")[2] if value.startswith(_SCHEMES) else value
    if secret in known or len(secret) < _SHORTEST or is_placeholder(secret):
        return False
    if secret.lower() in ("password", "secret"):  # as in examples; masking them would hide labels
        return False
    if len(known) >= MAX_KNOWN_SECRETS:
        known.pop()
    known.add(secret)
    return True


def learn(known: set[str], text: str, hits: list[Hit]) -> None:
    for hit in hits[:MAX_KNOWN_SECRETS]:
        if hit.echoes:
            secret = text[hit.start : hit.end]
            is_stated = hit.is_stated and keys.label_of(secret[:128]) is Label.PLAIN
            if is_stated or looks_like_password(secret) or secret.startswith(_SCHEMES):
                remember_secret(known, secret)
                if "\\" in secret:
                    with suppress(ValueError):
                        remember_secret(known, json.loads(f'"{secret}"'))


def echoes_in(text: str, secrets: Iterable[str]) -> Iterator[Hit]:
    for secret in secrets:
        position = text.find(head := secret[:ECHO_PREFIX])
        while position >= 0:
            yield Hit(position, position + len(secret), echoes=False)
            position = text.find(head, position + len(head))


class _Environment:
    """The values of the process's secret-named variables, if nothing innocent could equal them."""

    secrets: tuple[str, ...] = ()
    _size = -1

    def __init__(self) -> None:
        self.found_clean: set[int] = set()
        """Fingerprints of texts in which no rule found anything, given these secrets."""

    def read(self) -> None:
        found = set()
        variables = os.environ.copy()
        for name, value in variables.items():
            label = keys.label_of(name)
            if url := _PASSWORD_IN_URL.match(value):
                value = url[1]
            elif label not in (Label.SECRET, Label.LIKELY) and not (
                label is Label.SUSPECT and "KEY" in name
            ):
                continue
            value = value.partition(" ")[2] if value.startswith(_SCHEMES) else value.strip()
            if len(value) >= SHORTEST_IN_ENVIRONMENT and looks_like_password(value):
                found.add(value)
        self._size = len(variables)
        if (secrets := tuple(sorted(found)[:MAX_KNOWN_SECRETS])) != self.secrets:
            self.secrets = secrets
            self.found_clean.clear()

    def read_if_resized(self) -> None:
        """Cheap enough for every trace, and sees a `.env` file that is loaded late."""
        if len(os.environ) != self._size:
            self.read()


environment = _Environment()
