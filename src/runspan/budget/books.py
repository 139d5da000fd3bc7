"""Where budgets are kept: what a store must do, and how a process keeps in step with one."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

from runspan import process
from runspan.batching import TryAgain
from runspan.budget.orders import Account, Balance, BudgetUse, Order, Read, Renew, Settle, Store
from runspan.budget.waiting import Signal
from runspan.guard import RunspanError, contain, describe

PATIENCE_SECONDS = 0.9
FILE_NAME = "budgets.db"
_LOCK_SECONDS = 0.75
_RENEW_SECONDS = 2
_RETRY_SECONDS = 0.25
_TAKE_BACK_SECONDS = 60
_MAX_BATCH = 256
_MAX_RECENT = 10_000
_MAX_QUEUED = 100_000

DEFAULT_FOLDER = Path(".runspan")
folder = DEFAULT_FOLDER
"""Of the default file. `init()` sets it to the span store's."""


class Holder(Protocol):
    def is_due(self, seconds: float) -> bool:
        """Whether it has held its reservation for that long, and still needs it."""


class Errand(Signal):
    """An order on its way. It is set once the store has answered, or has failed to."""

    answer: Any = None
    failure: RunspanError | None = None
    has_landed = False

    def __init__(self, order: Order) -> None:
        self.order, self.since = order, time.monotonic()

    def result(self) -> Any:
        if not self.has_landed:
            raise self.failure or RunspanError("it does not answer")
        return self.answer

    @property
    def is_owed(self) -> bool:
        return isinstance(self.order, Settle) and not (self.order.if_held or self.has_landed)


class Books:
    """A store, and the orders on their way to it. What was spent is sent until it lands."""

    def __init__(self, open_store: Callable[[], Store]) -> None:
        self._open_store = open_store
        self._start_afresh()
        process.around_fork(child=self._start_afresh)

    def _start_afresh(self) -> None:
        self.store = self._open_store()
        self.holders: dict[Holder, Renew] = {}
        self.is_down = False
        self._recent: dict[str, tuple[int | None, Errand | None, Balance | None]] = {}
        self._errands: deque[Errand] = deque()
        self._on_the_way: list[Errand] = []
        self._has_errands = threading.Event()
        self._sending = threading.RLock()
        self._keeper: threading.Thread | None = None

    def send(self, order: Order) -> Errand:
        """Never waits. A local store that is free has answered by the time that this returns."""
        errand = Errand(order)
        if len(self._errands) >= _MAX_QUEUED:
            contain("settling a budget", RunspanError("too many calls wait for its store"))
            self._errands.popleft()
        self._errands.append(errand)
        if self._keeper is None:
            self._start_keeper()
        if self._keeper is None:  # none can be started during exit
            self.flush(PATIENCE_SECONDS)
        elif self.store.is_remote or not self._send_at_once():
            self._has_errands.set()
        return errand

    def read(self, account: Account) -> BudgetUse:
        ((_, balance),) = self.ask(Read(account))
        return BudgetUse.of(account, balance)

    def recent_balance(self, account: Account) -> Balance | None:
        """As last read, for a caller who cannot wait. It is read again once a second."""
        second = int(time.monotonic())
        read_at, asked, balance = self._recent.get(account.name, (None, None, None))
        if asked is not None and asked.has_landed:
            balance = asked.result()[0][1]
        if read_at != second:
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            asked = self.send(Read(account))
        self._recent[account.name] = second, asked, balance
        return balance

    def ask(self, order: Order, patience: float | None = 5.0) -> Any:
        process.run_deferred()
        (errand := self.send(order)).wait(patience)
        try:
            return errand.result()
        except RunspanError as error:
            raise RunspanError(f"the store of budgets failed: {error}") from None

    def flush(self, timeout: float) -> bool:
        """Whether all that was spent has reached the store."""
        deadline = time.monotonic() + timeout
        while not self._send_all(deadline):
            if deadline - time.monotonic() < _RETRY_SECONDS:
                return False
            time.sleep(_RETRY_SECONDS)  # the store may be restarting
        return True

    def _send_all(self, deadline: float) -> bool:
        timeout = max(0.0, deadline - time.monotonic())
        if self._sending.acquire(timeout=min(timeout, threading.TIMEOUT_MAX)):
            try:
                while self._errands and self._send_batch() and time.monotonic() < deadline:
                    pass
            finally:
                self._sending.release()
        return not any(errand.is_owed for errand in (*self._errands, *self._on_the_way))

    def _start_keeper(self) -> None:
        process.arm()
        with self._sending:
            if self._keeper is None:
                with suppress(RuntimeError):  # Python 3.12 starts no thread during exit
                    self._keeper = process.start_daemon(self._keep, "budgets")

    def _keep(self) -> None:
        renewed = time.monotonic()
        while True:
            self._has_errands.wait(_RETRY_SECONDS if self._errands else _RENEW_SECONDS / 2)
            self._has_errands.clear()
            try:
                if time.monotonic() - renewed >= _RENEW_SECONDS:
                    renewed = time.monotonic()
                    for holder, order in list(self.holders.items()):
                        if holder.is_due(_RENEW_SECONDS):
                            self._errands.append(Errand(order))
                with self._sending:
                    while self._errands and self._send_batch():
                        pass
            except Exception as error:
                contain("keeping budgets", error)

    def _send_at_once(self) -> bool:
        """On the caller's thread, unless that would mean waiting."""
        if self.is_down or not self._sending.acquire(blocking=False):
            return False
        try:
            return self._send_batch(patience=0) and not self._errands
        finally:
            self._sending.release()

    def _send_batch(self, patience: float = _LOCK_SECONDS) -> bool:
        """All that is queued goes together, so none waits for more than two turns."""
        batch = [self._errands.popleft() for _ in range(min(len(self._errands), _MAX_BATCH))]
        self._on_the_way = batch
        try:
            answers = self.store.carry_out([errand.order for errand in batch], patience)
        except BaseException as error:
            if isinstance(error, Exception) and (patience or not isinstance(error, TryAgain)):
                self._fail(batch, error)
                return False
            self._errands.extendleft(reversed(batch))
            if isinstance(error, TryAgain):
                return False
            raise
        self.is_down = False
        for errand, answer in zip(batch, answers, strict=True):
            errand.answer, errand.has_landed = answer, True
            errand.set()
        return True

    def _fail(self, batch: list[Errand], error: Exception) -> None:
        self.is_down, failure = True, RunspanError(describe(error))
        # Those who are still in the queue would only wait for the same failure.
        batch += [self._errands.popleft() for _ in range(len(self._errands))]
        for errand in reversed(batch):
            is_recent = time.monotonic() - errand.since < _TAKE_BACK_SECONDS
            if errand.is_owed or (isinstance(errand.order, Settle) and is_recent):
                self._errands.appendleft(errand)
            errand.failure = failure
            errand.set()


_books: dict[str, Books] = {}
_lock = process.fork_safe_lock()


def books_at(url: str | None) -> Books:
    """Makes no connection. Raises `ValueError` for an address that is no store's."""
    global folder
    if url is None:
        folder = folder if folder.is_absolute() else folder.absolute()
        url = f"sqlite:///{folder}/{FILE_NAME}"
    if not isinstance(url, str):
        raise TypeError(f"url must be text, not {type(url).__name__}")
    if (known := _books.get(url)) is not None:
        return known
    scheme, _, path = url.partition(":///")
    if scheme == "sqlite" and path:
        url = f"sqlite:///{(path := os.path.abspath(os.path.expanduser(path)))}"
    elif not url.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError(
            "a budget's url must start with redis://, rediss://, unix:// or sqlite:///"
        )
    if url not in _books:
        with _lock:
            if url not in _books:
                kind = "sqlite" if scheme == "sqlite" else "redis"
                module = import_module(f"runspan.budget.{kind}_store")
                _books[url] = Books(lambda: module.open_store(path if kind == "sqlite" else url))
    return _books[url]


def flush(timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    done = [each.flush(max(0.0, deadline - time.monotonic())) for each in list(_books.values())]
    return all(done)


def _flush_at_exit() -> None:
    if not flush(min(process.FLUSH_SECONDS, process.deadline - time.monotonic())):
        contain("settling a budget", RunspanError("its store could not be reached before exit"))


process.at_exit(_flush_at_exit, stage=process.DELIVER)
process.at_flush(flush)
