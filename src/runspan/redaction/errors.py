"""Describes an exception without its secrets."""

import traceback
from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from runspan import conventions as names
from runspan.redaction.values import WITHHELD, Cleaner

_MAX_FRAMES = 24
_MAX_CAUSES = 4
_WRAPPERS = ("runspan.recording.wrapping", "runspan.instrumentation.driver", "runspan.proxies")


class Failure(NamedTuple):
    type: str
    message: str
    stacktrace: str

    def as_event(self) -> dict[str, str]:
        """The attributes of the standard `exception` event."""
        keys = (names.EXCEPTION_TYPE, names.EXCEPTION_MESSAGE, names.EXCEPTION_STACKTRACE)
        return dict(zip(keys, self, strict=True))


def describe_error(error: BaseException, cleaner: Cleaner, known: Collection[str] = ()) -> Failure:
    """The stack trace leaves out source lines, which may hold literals and cost a file read."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and len(chain) < _MAX_CAUSES:
        chain.append(cause)
        if isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        else:
            cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
    messages = [_message(link, cleaner, known) for link in chain]
    sections = [
        f"Traceback (most recent call last):\n{_frames(link, cleaner)}{_type_name(link)}: {message}"
        for link, message in zip(chain, messages, strict=True)
    ]
    stacktrace = "\n\nThe above exception led to:\n\n".join(reversed(sections))
    return Failure(cleaner.identifier(_type_name(error)), messages[0], stacktrace)


def _type_name(error: BaseException) -> str:
    kind = type(error)
    if kind.__module__ in ("builtins", "__main__"):
        return kind.__qualname__
    return f"{kind.__module__}.{kind.__qualname__}"


def _message(error: BaseException, cleaner: Cleaner, known: Collection[str]) -> str:
    try:
        return cleaner.error(_without_state(str(error)), known)
    except Exception:  # its __str__ is the user's code
        cleaner.withheld += 1
        return WITHHELD


def _without_state(message: str) -> str:
    """Haystack quotes all that a failed tool was given, which may be the whole conversation."""
    before, found, rest = message.partition("` with parameters {")
    if not (found and "Failed to invoke Tool `" in before):
        return message
    _, found, cause = rest.rpartition("}. Error: ")
    return f"{before}`. Error: {cause}" if found else f"{before}`"


def _frames(error: BaseException, cleaner: Cleaner) -> str:
    walked = traceback.walk_tb(error.__traceback__)
    theirs = (step for step in walked if step[0].f_globals.get("__name__") not in _WRAPPERS)
    frames = deque(theirs, maxlen=_MAX_FRAMES)
    return "".join(
        f'  File "{cleaner.name(frame.f_code.co_filename)}", line {line}, '
        f"in {cleaner.name(frame.f_code.co_name)}\n"
        for frame, line in frames
    )
