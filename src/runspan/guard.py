"""Contains runspan's own errors: each is counted, logged once, and kept from the application."""

import logging
import threading
from collections import Counter
from collections.abc import Callable

logger = logging.getLogger("runspan")

swallowed: Counter[str] = Counter()
"""How often each activity has failed in this process."""

_logged: set[str] = set()
_MAX_LOGGED = 256


class RunspanError(Exception):
    """A failure that runspan worded itself, so its message holds no secret."""


def contain(activity: str, error: Exception, *, strict: bool = False) -> None:
    """Account for an error caught around our own code. Never use it around the user's call."""
    if strict:
        raise error
    swallowed[activity] += 1
    message = f"{activity} failed: {describe(error)}"
    # Our own errors differ by their words. One fault elsewhere may be worded in several ways.
    warn_once(message, key=None if isinstance(error, RunspanError) else f"{activity} {type(error)}")


def warn_once(message: str, *, key: str | None = None) -> None:
    key = key or message
    if key not in _logged and len(_logged) < _MAX_LOGGED:
        _logged.add(key)
        logger.warning("runspan: %s", message)


def within(timeout: float, flush: Callable[[], bool]) -> bool:
    """Whether `flush` succeeds in time. It runs on a thread, since it may ignore any deadline."""
    succeeded = []

    def attempt() -> None:
        try:
            succeeded.append(flush())
        except Exception as error:
            contain("flushing", error)

    thread = threading.Thread(target=attempt, name="runspan flush", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # Python 3.12 starts no thread during exit
        attempt()
    else:
        thread.join(min(timeout, threading.TIMEOUT_MAX))
    return any(succeeded)


def describe(error: Exception) -> str:
    """The cause of an error, in words that are safe to log."""
    # Any other message may quote the very value that could not be cleaned.
    if isinstance(error, RunspanError) or type(error).__module__ == "sqlite3":
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    place = error.__traceback__
    while place is not None and place.tb_next is not None:
        place = place.tb_next
    if place is None:
        return type(error).__name__
    return f"{type(error).__name__} in {place.tb_frame.f_globals.get('__name__')}:{place.tb_lineno}"
