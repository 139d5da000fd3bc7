"""A bounded queue that a background thread empties in batches, with every loss counted.

The SDK's batch processor is not used: it ignores flush timeouts, drops most of a burst, gives up
on a batch after a few seconds, and batches by count where receivers limit bytes.
"""

import math
import queue
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar, copy_context
from itertools import islice
from time import monotonic
from typing import Any, Generic, TypeVar

from runspan import process
from runspan.guard import RunspanError, contain, describe, logger, warn_once
from runspan.ids import entropy

MAX_QUEUED_BYTES = 128 * 2**20
MAX_BATCH_BYTES = 2**20 - 2**14  # even as four-byte characters, under gRPC's default of 4 MiB
RETRY_FOR_SECONDS = 300.0
EXIT_PATIENCE_SECONDS = 2.0
"""How long exit waits with nothing being delivered."""
MAX_EXIT_SECONDS = 30.0
_FIRST_PAUSE_SECONDS, _HURRIED_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.05, 0.2, 5.0
_ROUTINE_TROUBLE_SECONDS = 0.75
_NO_ANSWER = "the destination did not answer in time"

send_deadline: ContextVar[float] = ContextVar("runspan.send_deadline", default=math.inf)
"""When `send` must give up, on the monotonic clock, because a caller is held up by it."""

Record = TypeVar("Record")


class NotTaken(RunspanError):
    """The destination took none of the batch."""

    def __init__(self, cause: str, status: int | str | None = None) -> None:
        super().__init__(cause)
        self.status = status
        """The HTTP status or the name of the gRPC code, for a refusal that is final."""


class TryAgain(NotTaken):
    """The reason may pass, though not before `after` seconds."""

    def __init__(self, cause: str, after: float = 0.0) -> None:
        super().__init__(cause)
        self.after = after


class TooLarge(NotTaken):
    """Smaller batches may be taken."""


class Batcher(Generic[Record]):
    """`send` returns how many records of the batch it lost, or raises if it took none.

    The thread holds no reference to `owner`, and ends once that is gone and the queue is empty.
    """

    def __init__(
        self,
        owner: object,
        send: Callable[[list[Record]], int],
        *,
        delay: float,
        batch_records: int = 512,
        batch_bytes: int = MAX_BATCH_BYTES,
        queue_records: float = math.inf,
        noun: str = "span",
        on_stop: Callable[[], object] = lambda: None,
    ) -> None:
        self.dropped = 0
        self._name, self._noun = type(owner).__name__, noun
        self._send, self._on_stop, self._delay = send, on_stop, delay
        self._batch_records = int(min(batch_records, queue_records))
        self._batch_bytes, self._queue_records = batch_bytes, queue_records
        self._reset()
        _batchers[self] = None
        weakref.finalize(owner, self._stop).atexit = False

    def _reset(self) -> None:
        self._queue: deque[tuple[Record, int]] = deque()  # a record stays until it is settled
        self._queued_bytes = self._settled = self._awaited = self._unreported = 0
        self._lock = threading.RLock()  # re-entrant, for a signal handler that flushes
        self._progress = threading.Condition(self._lock)
        self._sending = threading.Lock()
        self._wake: queue.SimpleQueue[None] = queue.SimpleQueue()  # safe in a finaliser
        self._running = self._stopping = False
        self._cause = _NO_ANSWER
        self._delivered_at = self._hurried_until = 0.0
        self._failing_since = self._failed_at = self._pause = self._asked_pause = 0.0

    @property
    def idle(self) -> bool:
        return not self._queue

    @property
    def failing(self) -> bool:
        return self._pause > 0

    def start(self) -> None:
        if self._running and not self._stopping:
            return
        with self._lock:
            self._stopping = False
            if not self._running:
                process.arm()
                # Made anew, since gevent may have been applied: the native one would block it.
                self._wake, self._running = queue.SimpleQueue(), True
                try:
                    process.start_daemon(self._work, self._name)
                except RuntimeError:
                    # Python 3.12 starts no thread during exit. Whoever waits will do the sending.
                    self._running = False

    def put(self, record: Record, size: int) -> None:
        if self in _stalled_at_exit and process.is_past_exit():
            raise RunspanError(f"the process is exiting, and {self._cause}")
        with self._lock:
            queued = len(self._queue)
            if self._queued_bytes + size > MAX_QUEUED_BYTES or queued >= self._queue_records:
                self._unreported += 1
                raise RunspanError("its queue is full, so new records are dropped")
            self._queue.append((record, size))
            self._queued_bytes += size
            self.start()
            if not queued or self._has_full_batch():
                self._nudge()
        if process.is_past_exit():
            _drain_at_exit([self])

    def flush(self, timeout: float) -> bool:
        dropped, deadline = self.dropped, monotonic() + timeout
        return self._wait(self.hurry(), lambda: deadline) and self.dropped == dropped

    def close(self, started: float | None = None) -> None:
        """Queues that are closed one after another share their patience by giving one `started`."""
        self._drain(self.hurry(), started or monotonic())
        self._stop()

    def hurry(self) -> int:
        """Have what is queued sent now. Returns the count of settled records to wait for."""
        with self._lock:
            self._awaited = self._settled + len(self._queue)
            self._nudge()
            return self._awaited

    def _nudge(self) -> None:
        if self._wake.empty():
            self._wake.put(None)

    def _stop(self) -> None:
        self._stopping = True
        self._nudge()

    def _wait(self, target: int, deadline: Callable[[], float]) -> bool:
        while self._settled < target and (left := deadline() - monotonic()) > 0:
            self._hurried_until = monotonic() + _HURRIED_PAUSE_SECONDS
            if not self._running and self._retry_at() <= monotonic():
                here = copy_context()
                here.run(send_deadline.set, deadline())
                if here.run(self._attempt):
                    continue
            with self._progress:
                self._nudge()
                self._progress.wait_for(lambda: self._settled >= target, min(left, 0.05))
        return self._settled >= target

    def _drain(self, target: int, started: float) -> bool:
        """Wait as long as records keep being delivered, then count the rest as lost."""
        # Another sink may have used up the time before this one was tried.
        least = 0.0 if self.failing else monotonic() + _HURRIED_PAUSE_SECONDS

        def deadline() -> float:
            patience = max(started, self._delivered_at) + EXIT_PATIENCE_SECONDS
            return max(least, min(patience, started + MAX_EXIT_SECONDS, process.deadline))

        if not (drained := self._wait(target, deadline)):
            with self._lock:
                self._settle(len(self._queue), lost=len(self._queue))
        lost, self._unreported = self._unreported, 0
        if lost:
            noun = self._noun + "s" * (lost > 1)
            logger.warning("runspan: %s lost %d %s: %s", self._name, lost, noun, self._cause)
        return drained

    def _work(self) -> None:
        while True:
            if self._queue:
                self._sleep_until_due(monotonic() + self._delay)
                self._attempt()
            elif self._stopping:
                with self._sending:
                    try:
                        self._on_stop()
                    except Exception as error:
                        contain(f"closing {self._name}", error)
                with self._lock:
                    if self._stopping and not self._queue:
                        self._running = False
                        return
            else:
                self._wake.get()

    def _sleep_until_due(self, due: float) -> None:
        while self._queue:
            if self.failing:
                due = self._retry_at()
            elif self._stopping or self._awaited > self._settled or self._has_full_batch():
                return
            if (left := due - monotonic()) <= 0:
                return
            with suppress(queue.Empty):
                self._wake.get(timeout=min(left, RETRY_FOR_SECONDS))

    def _has_full_batch(self) -> bool:
        return len(self._queue) >= self._batch_records or self._queued_bytes >= self._batch_bytes

    def _retry_at(self) -> float:
        hurried = monotonic() < self._hurried_until
        pause = min(self._pause, _HURRIED_PAUSE_SECONDS) if hurried else self._pause
        return self._failed_at + max(pause, self._asked_pause)

    def _attempt(self) -> bool:
        """Offer the oldest records once. False if another thread is doing that."""
        if not self._sending.acquire(timeout=0.01):
            return False
        try:
            with self._lock:
                position, (batch, size) = self._settled, self._next_batch()
            lost = self._offer(batch, size) if batch else None
            with self._lock:
                if lost is not None and position == self._settled:  # else closing wrote them off
                    self._settle(len(batch), lost)
        finally:
            self._sending.release()
        return True

    def _next_batch(self) -> tuple[list[Record], int]:
        batch: list[Record] = []
        size = 0
        for record, record_size in list(islice(self._queue, self._batch_records)):
            if batch and size + record_size > self._batch_bytes:
                break
            batch.append(record)
            size += record_size
        return batch, size

    def _offer(self, batch: list[Record], size: int) -> int | None:
        """How many of the batch are lost, or None if it is to be offered again."""
        started = monotonic()
        try:
            if lost := self._send(batch):
                self._cause = "the destination rejected them"
            return lost
        except Exception as error:
            self._cause = describe(error)
            if isinstance(error, TooLarge) and len(batch) > 1:
                self._batch_bytes = size // 2
                return None
            if isinstance(error, TryAgain):
                self._back_off(error, started)
            return len(batch) if self._gives_up(error) else None

    def _back_off(self, error: TryAgain, started: float) -> None:
        if not self.failing:
            self._failing_since = started
        self._failed_at, self._asked_pause = monotonic(), min(error.after, RETRY_FOR_SECONDS)
        doubled = min(max(2 * self._pause, _FIRST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        self._pause = doubled * entropy.uniform(0.8, 1.0)

    def _gives_up(self, error: Exception) -> bool:
        if isinstance(error, TryAgain):
            failing_for = self._failed_at - self._failing_since
            # A caller that is waiting hears of the failure anyway, and exit has its own line.
            if failing_for >= _ROUTINE_TROUBLE_SECONDS and self._failed_at > self._hurried_until:
                message = f"{self._name} keeps its {self._noun}s queued and will retry: {error}"
                warn_once(message, key=f"{self._name} retries")
            if failing_for < RETRY_FOR_SECONDS:
                return False
        contain(self._name, error)
        return True

    def _settle(self, count: int, lost: int) -> None:
        self.dropped += lost
        self._unreported += lost
        for _ in range(count):
            self._queued_bytes -= self._queue.popleft()[1]
        self._settled += count
        self._pause = self._asked_pause = 0.0
        if lost < count:
            self._delivered_at = process.delivered_at = monotonic()
        self._progress.notify_all()


_batchers: weakref.WeakKeyDictionary[Batcher[Any], None] = weakref.WeakKeyDictionary()
_stalled_at_exit: dict[Batcher[Any], float] = {}


def _drain_at_exit(batchers: list[Batcher[Any]]) -> None:
    started = min(_stalled_at_exit.values(), default=monotonic())
    for batcher in batchers:  # all are waited for, though one at a time
        batcher._hurried_until = started + MAX_EXIT_SECONDS
    for batcher, target in [(batcher, batcher.hurry()) for batcher in batchers]:
        if not batcher._drain(target, started):
            _stalled_at_exit[batcher] = started


def _all() -> list[Batcher[Any]]:
    return [batcher for reference in _batchers.keyrefs() if (batcher := reference())]


def _drain_all() -> None:
    _stalled_at_exit.clear()
    _drain_at_exit(_all())


def _flush_all(timeout: float) -> None:
    deadline = monotonic() + timeout
    for batcher, target in [(batcher, batcher.hurry()) for batcher in _all()]:
        if batcher not in _stalled_at_exit:
            batcher._wait(target, lambda: deadline)


def _leave_queues_to_parent() -> None:
    for batcher in _batchers:
        batcher._reset()


process.at_exit(_drain_all, stage=process.DELIVER)
process.at_flush(_flush_all)
process.around_fork(child=_leave_queues_to_parent)
