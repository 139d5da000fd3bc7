"""What a store of budgets is asked to do, and what it answers."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, Protocol

NANOS = 10**9
"""In a dollar. Stores count in whole numbers."""
LEASE_SECONDS = 10
"""How long a reservation lasts once its process has stopped renewing it."""
KEPT_SECONDS = 35 * 86400
"""How long an account is kept after its period."""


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
    """It takes back a call that was never made, so it applies only if that was reserved.

    Its `once` is then the `hold`, and a reservation that arrives after it is void.
    """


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

    def carry_out(self, orders: Sequence[Order], patience: float) -> list[Any]:
        """Each order atomically, and its answer. `TryAgain` after `patience` seconds of a lock."""
