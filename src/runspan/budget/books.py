"""Where budgets are kept: what a store must do, and how a process keeps in step with one."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from runspan import process
from runspan.guard import RunspanError, contain, describe

NANOS = 10**9
"""In a dollar. Stores count in whole numbers."""
PATIENCE_SECONDS = 0.9
LEASE_SECONDS = 10
"""How long a reservation lasts once its process has stopped renewing it."""
KEPT_SECONDS = 35 * 86400
"""How long an account is kept after its period."""
FILE_NAME = "budgets.db"
_RENEW_SECONDS = 2
_RETRY_SECONDS = 0.25
_TAKE_BACK_SECONDS = 60
_MAX_BATCH = 256
_MAX_RECENT = 10_000
_MAX_QUEUED = 100_000

DEFAULT_FOLDER = Path(".runspan")
folder = DEFAULT_FOLDER
"""Of the default file. `init()` sets it to the span store's."""


class Account(NamedTuple):
    """One period of one budget."""

    name: str
    resets_at: int | None
    max_calls: int | None = None
    max_tokens: int | None = None
    max_nanos: int | None = None

    @property
    def key(self) -> str:
        return self.name.partition("/")[2].encode().decode("unicode_escape")


class Balance(NamedTuple):
    calls: int = 0
    tokens: int = 0
    nanos: int = 0
    estimates: int = 0
    """How many of the calls are counted by an estimate, or not at all."""


class BudgetUse(NamedTuple):
    """What a budget has used in one period."""

    cost_usd: float
    tokens: int
    llm_calls: int
    partial: bool
    """Some call is still open, was lost with its process, or is counted by an estimate."""
    resets_at: datetime | None

    @classmethod
    def of(cls, account: Account, balance: Balance) -> "BudgetUse":
        calls, tokens, nanos, estimates = balance
        resets_at = datetime.fromtimestamp(account.resets_at, UTC) if account.resets_at else None
        return cls(nanos / NANOS, tokens, calls, estimates > 0, resets_at)


class Reserve(NamedTuple):
    """Count a call in every account, and set aside the most that it may spend; or do neither."""

    hold: str
    accounts: Sequence[Account]
    tokens: int
    nanos: int
    may_wait: bool


class Denial(NamedTuple):
    """The answer to a `Reserve` that was not made."""

    account: Account
    balance: Balance
    is_final: bool
    """The account is used up. Otherwise the call may fit once those in flight have ended."""


class Settle(NamedTuple):
    """Add to every account, and give up the reservation. Done once, however often it is sent."""

    hold: str
    accounts: Sequence[Account]
    added: Balance
    once: str
    if_held: bool = False
    """It takes back a call that was never made, so it applies only if that was reserved."""


class Renew(NamedTuple):
    hold: str
    accounts: Sequence[Account]


class Read(NamedTuple):
    """Gives a list of accounts and their balances: this one, or with None every one."""

    account: Account | None


Order = Reserve | Settle | Renew | Read


class Store(Protocol):
    is_remote: bool
    """It may be slow to answer, so it is asked from a thread of its own."""

    def carry_out(self, orders: Sequence[Order]) -> list[Any]:
        """Each order atomically, and its answer."""


class Holder(Protocol):
    def is_due(self, seconds: float) -> bool:
        """Whether it has held its reservation for that long, and still needs it."""


@dataclass(slots=True)
class _Errand:
    order: Order
    answer: Future[Any]
    has_landed: bool = False
    since: float = field(default_factory=time.monotonic)


def _is_owed(errand: _Errand) -> bool:
    return isinstance(errand.order, Settle) and not (errand.order.if_held or errand.has_landed)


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
        self._recent: dict[str, tuple[int | None, Future[Any] | None, Balance | None]] = {}
        self._errands: deque[_Errand] = deque()
        self._on_the_way: list[_Errand] = []
        self._has_errands = threading.Event()
        self._sending = threading.RLock()
        self._keeper: threading.Thread | None = None

    def send(self, order: Order) -> Future[Any]:
        """A local store has answered by the time that this returns."""
        errand = _Errand(order, Future())
        if len(self._errands) >= _MAX_QUEUED:
            contain("settling a budget", RunspanError("too many calls wait for its store"))
            self._errands.popleft()
        self._errands.append(errand)
        if self._keeper is None:
            self._start_keeper()
        if self.store.is_remote and self._keeper is not None:
            self._has_errands.set()
        else:
            self._run_errands(until=errand.answer)
        return errand.answer

    def read(self, account: Account) -> BudgetUse:
        ((_, balance),) = self.ask(Read(account))
        return BudgetUse.of(account, balance)

    def recent_balance(self, account: Account) -> Balance | None:
        """As last read, for a caller who cannot wait. It is read again once a second."""
        second = int(time.monotonic())
        read_at, asked, balance = self._recent.get(account.name, (None, None, None))
        if asked is not None and asked.done() and asked.exception() is None:
            balance = asked.result()[0][1]
        if read_at != second:
            if len(self._recent) >= _MAX_RECENT:
                self._recent.clear()
            asked = self.send(Read(account))
        self._recent[account.name] = second, asked, balance
        return balance

    def ask(self, order: Order, patience: float | None = 5.0) -> Any:
        process.run_deferred()
        try:
            return self.send(order).result(patience)
        except TimeoutError:
            raise RunspanError("the budgets' store does not answer") from None

    def flush(self, timeout: float) -> bool:
        """Whether all that was spent has reached the store."""
        deadline = time.monotonic() + timeout
        if self._sending.acquire(timeout=min(timeout, threading.TIMEOUT_MAX)):
            try:
                while self._errands and self._send_batch() and time.monotonic() < deadline:
                    pass
            finally:
                self._sending.release()
        return not any(map(_is_owed, (*self._errands, *self._on_the_way)))

    def _start_keeper(self) -> None:
        process.arm()
        with self._sending:
            if self._keeper is None:
                keeper = threading.Thread(target=self._keep, name="runspan budgets", daemon=True)
                try:
                    keeper.start()
                except RuntimeError:  # Python 3.12 starts no thread during exit
                    return
                self._keeper = keeper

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
                            self._errands.append(_Errand(order, Future()))
                self._run_errands()
            except Exception as error:
                contain("keeping budgets", error)

    def _run_errands(self, until: Future[Any] | None = None) -> None:
        """One thread sends for all that queue behind it, so none waits for more than two turns."""
        if self._sending.acquire(timeout=PATIENCE_SECONDS):
            try:
                while self._errands and not (until and until.done()) and self._send_batch():
                    pass
            finally:
                self._sending.release()

    def _send_batch(self) -> bool:
        batch = [self._errands.popleft() for _ in range(min(len(self._errands), _MAX_BATCH))]
        self._on_the_way = batch
        try:
            answers = self.store.carry_out([errand.order for errand in batch])
        except Exception as error:
            self._fail(batch, error)
            return False
        self.is_down = False
        for errand, answer in zip(batch, answers, strict=True):
            errand.has_landed = True
            if not errand.answer.done():
                errand.answer.set_result(answer)
        return True

    def _fail(self, batch: list[_Errand], error: Exception) -> None:
        self.is_down, failure = True, RunspanError(describe(error))
        # Those who are still in the queue would only wait for the same failure.
        batch += [self._errands.popleft() for _ in range(len(self._errands))]
        for errand in reversed(batch):
            is_recent = time.monotonic() - errand.since < _TAKE_BACK_SECONDS
            if _is_owed(errand) or (isinstance(errand.order, Settle) and is_recent):
                self._errands.appendleft(errand)
            if not errand.answer.done():
                errand.answer.set_exception(failure)


_books: dict[str, Books] = {}
_lock = process.fork_safe_lock()


def books_at(url: str | None) -> Books:
    """Makes no connection. Raises `ValueError` for an address that is no store's."""
    if url is None:
        url = f"sqlite:///{os.path.join(folder, FILE_NAME)}"
    if not isinstance(url, str):
        raise TypeError(f"url must be text, not {type(url).__name__}")
    scheme, _, path = url.partition(":///")
    if scheme == "sqlite" and path:
        url = os.path.abspath(os.path.expanduser(path))
    elif not url.startswith(("redis://", "rediss://", "unix://")):
        raise ValueError(
            "a budget's url must start with redis://, rediss://, unix:// or sqlite:///"
        )
    if url not in _books:
        with _lock:
            if url not in _books:
                kind = "sqlite" if scheme == "sqlite" else "redis"
                module = import_module(f"runspan.budget.{kind}_store")
                _books[url] = Books(lambda: module.open_store(url))
    return _books[url]


def flush(timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    done = [each.flush(max(0.0, deadline - time.monotonic())) for each in list(_books.values())]
    return all(done)


def _flush_at_exit() -> None:
    if not flush(PATIENCE_SECONDS):
        contain("settling a budget", RunspanError("its store could not be reached before exit"))


process.at_exit(_flush_at_exit, stage=process.DELIVER)
