"""Carries a limit's refusal out through a library, to the caller, as it is.

Libraries catch errors in order to wrap them, retry, fall back or tell the model, and a refusal is
no exception to them. So each call into one is a `Boundary`, which holds on to a refusal made
within it, starts nothing further, and raises it again however the call ends.
"""

from __future__ import annotations

from runspan.budget.ledger import Ledger
from runspan.budget.limits import RunStopped


class Escape(BaseException):
    """A refusal on its way to a sealed boundary. It passes every `except Exception`."""


def unwrapped(error: BaseException) -> BaseException:
    return error.args[0] if isinstance(error, Escape) else error


class Boundary:
    """One call into a library, within the boundary `outer`.

    `ledgers` are those of the run around it and of the run inside it, which may be the same.
    A `sealed` one has none of the user's code inside, so a refusal may skip all that is there.
    """

    __slots__ = ("_around", "_inside", "_open", "_outer", "_refusal", "_sealed")

    def __init__(self, outer: Boundary | None, *ledgers: Ledger | None, sealed: bool) -> None:
        self._outer, (self._around, self._inside), self._sealed = outer, ledgers, sealed
        self._refusal: RunStopped | None = None
        self._open = True

    def hold(self, refusal: RunStopped, ledger: Ledger | None) -> BaseException:
        """Note a refusal that has come up in the run of `ledger`. Returns what to raise there.

        Code that has opened a run of its own in here may recover from that run's limits.
        """
        is_ours = ledger is self._inside or (self._inside and self._inside.is_bound_by(refusal))
        if not (self._open and is_ours):
            return refusal
        self._refusal = self._refusal or refusal
        return Escape(refusal) if self._sealed else refusal

    def check(self) -> None:
        """Raise the refusal that is held, if there is one."""
        if (refusal := self._refusal) is not None:
            raise Escape(refusal) if self._sealed else refusal

    def leaving(self, error: BaseException | None) -> BaseException | None:
        """What the call should raise, given that the library raised `error` or returned."""
        refusal = unwrapped(error) if isinstance(error, RunStopped | Escape) else self._refusal
        if not isinstance(refusal, RunStopped) or not isinstance(error, Exception | Escape | None):
            return error
        return self._outer.hold(refusal, self._around) if self._outer else refusal

    def close(self) -> None:
        # A refusal's traceback may hold a stream, and so keep it open.
        self._open, self._refusal = False, None
