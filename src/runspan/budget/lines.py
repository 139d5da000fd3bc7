"""The calls that wait under each cap, in the order that they came."""

import itertools
import threading
import time
from bisect import bisect_left
from collections.abc import Hashable

from runspan import process
from runspan.budget.ledger import lock
from runspan.budget.waiting import Signal

_lines: dict[Hashable, list[tuple[int, "Place"]]] = {}
_ABSENT_SECONDS = 2
_numbers = itertools.count()


class Place:
    """One call's seniority. It stands in one line at most, and passes any of later calls alone."""

    _cap: Hashable = None

    def __init__(self) -> None:
        self._number, self._thread, self._seen = next(_numbers), threading.get_ident(), 0.0
        self._alarm: Signal | None = None

    def is_behind(self, cap: Hashable, *, blocks: bool) -> bool:
        """A call whose event loop has stopped, or is blocked by this one, is passed over."""
        with lock:
            for number, place in _lines.get(cap, ()):
                if number >= self._number:
                    break
                is_held_up = blocks and place._thread == self._thread
                if not is_held_up and time.monotonic() - place._seen < _ABSENT_SECONDS:
                    return True
        return False

    def stand(self, cap: Hashable) -> Signal:
        """Returns what tells it to try again."""
        with lock:
            if cap != self._cap:
                self.leave()
                line, self._cap = _lines.setdefault(cap, []), cap
                line.insert(bisect_left(line, (self._number,)), (self._number, self))
            self._seen = time.monotonic()
            self._alarm = alarm = Signal()
        return alarm

    def leave(self) -> None:
        with lock:
            if line := _lines.get(cap := self._cap):
                del line[bisect_left(line, (self._number,))]
                if not line:
                    del _lines[cap]
            self._cap = None
            wake(cap)


def wake(cap: Hashable) -> None:
    """Let the first in line try again."""
    if _lines:
        with lock:
            for _, place in _lines.get(cap, ())[:1]:
                alarm, place._alarm = place._alarm, None
                if alarm is not None:
                    alarm.set()


process.around_fork(child=_lines.clear)
