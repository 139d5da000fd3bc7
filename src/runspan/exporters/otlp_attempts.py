"""What passes between the stock OTLP exporter and the receiver, of which `export` tells nothing.

The stock exporters retry some refusals that the specification forbids retrying, miss some requests
to slow down, and ignore partial success. So each attempt is judged here, and their retry loop goes
on only where it is right.
"""

import os
import re
from contextvars import ContextVar
from time import monotonic
from urllib.parse import unquote

from runspan.batching import NotTaken, TryAgain
from runspan.guard import warn_once
from runspan.redaction.text import BUILT_IN

_STOCK_RETRIES_SECONDS = 0.5
"""Its first pause is a second. It makes no longer one, since a flush could not cut that short."""
_STOCK_FIRST_PAUSE_SECONDS = 1.2
_SETTINGS_WITH_SECRETS = re.compile(r"OTEL_EXPORTER_OTLP_(?:[A-Z]+_)?(?:HEADERS|ENDPOINT)")


class Attempts:
    """The attempts to send one batch."""

    def __init__(self, signal: str, deadline: float) -> None:
        self._signal = signal
        self.failure: NotTaken | None = None
        self.rejected = 0
        self._started, self._deadline = monotonic(), deadline

    def timeout(self, configured: float | None) -> float:
        left = self._deadline - monotonic()
        return max(0.001, left if configured is None else min(left, configured))

    def accepted(self, rejected: int = 0, message: str = "") -> None:
        self.failure, self.rejected = None, max(0, rejected)
        if self.rejected or message:
            what = f"rejected some {self._signal}" if self.rejected else f"warns of {self._signal}"
            warn_once(f"the OTLP endpoint {what}{quoted(message)}", key=f"OTLP {what}")

    def failed(self, failure: NotTaken, status: int | str | None = None) -> None:
        """Returns if the stock exporter may retry, and otherwise raises through it."""
        failure.status = status
        self.failure, now = failure, monotonic()
        if (
            not isinstance(failure, TryAgain)
            or failure.after
            or now > self._started + _STOCK_RETRIES_SECONDS
            or now > self._deadline - _STOCK_FIRST_PAUSE_SECONDS
        ):
            raise failure from None


current: ContextVar[Attempts] = ContextVar("runspan.otlp_attempts")


def misconfigured(error: Exception) -> NotTaken:
    # The error's own text quotes the URL, or the header that it objects to.
    return NotTaken(f"check the OTEL_EXPORTER_OTLP_* variables ({type(error).__name__})")


def quoted(message: str) -> str:
    """A receiver's own words, fit for a log although they may repeat our credentials."""
    if not message:
        return ""
    secrets: set[str] = set()
    for variable in filter(_SETTINGS_WITH_SECRETS.fullmatch, os.environ):
        setting = os.environ[variable]
        if variable.endswith("HEADERS"):
            values = [entry.split("=", 1)[-1] for entry in setting.split(",")]
        else:
            values = re.findall(r"//[^:]*:(.*)@", setting) + re.findall(r"=([^&]*)", setting)
        secrets.update(word for value in values for word in f"{value} {unquote(value)}".split())
    return f": {BUILT_IN.mask(message, 200, unlabelled=True, known=secrets)!r}"
