"""Carries a run's limit out through a library that would retry it, or hand it to the model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from runspan.budget.limits import RunStopped


class _Escape(BaseException):
    """Passes every `except Exception`."""


class Passage:
    """Leads from where a step is refused to the library's outer function."""

    def __init__(self, *, nests: bool) -> None:
        """`nests` is False if the outer function calls itself, and only its first call counts."""
        self._nests = nests
        self._open: ContextVar[list[bool] | None] = ContextVar("runspan.passage", default=None)

    @contextmanager
    def way_out(self, *_: object) -> Iterator[None]:
        if self._open.get() and not self._nests:
            yield
            return
        token = self._open.set(still_open := [True])
        try:
            yield
        except _Escape as escape:
            stopped = escape.args[0]
            raise stopped from stopped.__cause__
        finally:
            still_open.clear()  # tasks that began here keep a copy of the variable
            self._open.reset(token)

    def way_in(self, begin: Callable[..., Any]) -> Callable[..., Any]:
        def begin_or_escape(*args: Any, **kwargs: Any) -> Any:
            try:
                return begin(*args, **kwargs)
            except RunStopped as stopped:
                if self._open.get():
                    raise _Escape(stopped) from None
                raise

        return begin_or_escape


PAST_LAYERS = Passage(nests=False)
"""Out of a layer that would wrap a refused request in its own error, retry it or fall back."""
