"""A bounded queue that a background thread empties in batches, with every loss counted.

The SDK's batch processor is not used: it ignores flush timeouts, drops most of a burst, gives up
on a batch after a few seconds, and batches by count where receivers limit bytes.
"""

import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from runspan import process
from runspan.guard import RunspanError, contain, logger, warn_once
from runspan.spans import Span

MAX_QUEUED_BYTES = 128 * 2**20
MAX_BATCH_BYTES = 2**20 - 2**14  # even as four-byte characters, under gRPC's default of 4 MiB
RETRY_FOR_SECONDS = 300.0
EXIT_PATIENCE_SECONDS = 2.0
"""How long exit waits with nothing being delivered."""
MAX_EXIT_SECONDS = 30.0
_LONGEST_PAUSE_SECONDS = 5.0


class TryAgain(RunspanError):
    """The batch was not taken, for a reason that may pass."""


_batchers: weakref.WeakSet["Batcher"] = weakref.WeakSet()


class Batcher:
    """`send` returns how many spans of the batch it lost, or raises if it took none.

    The thread holds no reference to `owner`, and ends once that is gone and the queue is empty.
    """

    def __init__(
        self,
        owner: object,
        send: Callable[[list[Span]], int],
        *,
        delay: float,
        batch_spans: int = 512,
        on_stop: Callable[[], object] = lambda: None,
    ) -> None:
        self._name = type(owner).__name__
        self._send, self._on_stop = send, on_stop
        self._delay, self._batch_spans = delay, batch_spans
        self._reset()
        _batchers.add(self)
        weakref.finalize(owner, self._stop).atexit = False

    def _reset(self) -> None:
        self.dropped = 0
        self._queue: deque[tuple[Span, int]] = deque()
        self._queued_bytes = self._accepted = self._settled = self._awaited = 0
        self._lock = threading.RLock()  # re-entrant, for a signal handler that flushes
        self._progress = threading.Condition(self._lock)
        self._wake: SimpleQueue[None] = SimpleQueue()  # the one kind of queue a finaliser may use
        self._running = self._stopping = False
        self._cause = "the destination did not answer"

    def start(self) -> None:
        if self._running and not self._stopping:
            return
        with self._lock:
            self._stopping = False
            if not self._running:
                process.arm()
                threading.Thread(
                    target=self._work, name=f"runspan {self._name}", daemon=True
                ).start()
                self._running = True

    def put(self, span: Span) -> None:
        size = span.approximate_bytes()
        with self._lock:
            if self._queued_bytes + size > MAX_QUEUED_BYTES:
                raise RunspanError(f"its queue is full ({self._cause})")
            self.start()
            self._queue.append((span, size))
            self._queued_bytes += size
            self._accepted += 1
            if len(self._queue) in (1, self._batch_spans):
                self._wake.put(None)

    def flush(self, timeout: float) -> bool:
        dropped, target = self.dropped, self._hurry()
        with self._progress:
            done = self._progress.wait_for(lambda: self._settled >= target, timeout)
        return done and self.dropped == dropped

    def close(self) -> None:
        _drain([self])
        self._stop()

    def _hurry(self) -> int:
        self._awaited = target = self._accepted
        if self._settled < target:
            self._wake.put(None)
        return target

    def _stop(self) -> None:
        self._stopping = True
        self._wake.put(None)

    def _work(self) -> None:
        while True:
            with self._lock:
                if self._stopping and not self._queue:
                    self._running = False
                    break
            if not self._queue:
                self._wake.get()
                continue
            due = time.monotonic() + self._delay
            while not self._is_urgent() and (left := due - time.monotonic()) > 0:
                self._pause(left)
            self._deliver(*self._take_batch())
        self._on_stop()

    def _is_urgent(self) -> bool:
        return (
            self._stopping
            or self._awaited > self._settled
            or len(self._queue) >= self._batch_spans
            or self._queued_bytes >= MAX_BATCH_BYTES
        )

    def _pause(self, seconds: float) -> None:
        with suppress(Empty):
            self._wake.get(timeout=seconds)

    def _take_batch(self) -> tuple[list[Span], int]:
        batch: list[Span] = []
        size = 0
        with self._lock:
            while self._queue and len(batch) < self._batch_spans:
                if batch and size + self._queue[0][1] > MAX_BATCH_BYTES:
                    break
                span, span_size = self._queue.popleft()
                batch.append(span)
                size += span_size
        return batch, size

    def _deliver(self, batch: list[Span], size: int) -> None:
        give_up, pause, lost = time.monotonic() + RETRY_FOR_SECONDS, 0.05, len(batch)
        while batch and self._settled < self._accepted:
            try:
                lost = self._send(batch)
            except TryAgain as error:
                self._cause = str(error)
                if time.monotonic() < give_up:
                    if pause >= 1:  # shorter contention is routine
                        warn_once(f"{self._name} keeps spans queued and will retry: {error}")
                    self._pause(pause)
                    pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
                    continue
                contain(self._name, error)
            except Exception as error:
                contain(self._name, error)
            break
        with self._progress:
            self._queued_bytes -= size
            # Closing may already have written these spans off.
            settled = min(len(batch), self._accepted - self._settled - len(self._queue))
            self.dropped += min(lost, settled)
            self._settled += settled
            self._progress.notify_all()

    def _write_off(self) -> None:
        with self._progress:
            lost = self._accepted - self._settled
            self._queued_bytes -= sum(size for _, size in self._queue)
            self._queue.clear()
            self._settled = self._accepted
            self.dropped += lost
            self._progress.notify_all()
        if lost:
            logger.warning("runspan: %s lost %d spans at exit: %s", self._name, lost, self._cause)


def _drain(batchers: list[Batcher]) -> None:
    """Wait as long as spans keep being delivered, then count the rest as lost."""
    targets = [(batcher, batcher._hurry()) for batcher in batchers]
    started = last_progress = time.monotonic()
    settled = -1
    while waiting := [batcher for batcher, target in targets if batcher._settled < target]:
        now = time.monotonic()
        if settled != (settled := sum(batcher._settled - batcher.dropped for batcher in batchers)):
            last_progress = now
        if now - last_progress >= EXIT_PATIENCE_SECONDS or now - started >= MAX_EXIT_SECONDS:
            for batcher in waiting:
                batcher._write_off()
            return
        with waiting[0]._progress:
            waiting[0]._progress.wait(0.02)


def _leave_queues_to_parent() -> None:
    for batcher in _batchers:
        batcher._reset()


process.at_exit(lambda: _drain(list(_batchers)), stage=process.DELIVER)
process.around_fork(child=_leave_queues_to_parent)
