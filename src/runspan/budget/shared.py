"""`Budget`: an allowance that outlasts a run, and that processes share."""

import math
import os
import time
from dataclasses import KW_ONLY, dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from numbers import Integral, Real
from typing import Literal

from runspan.budget import books as stores
from runspan.budget.amounts import check_amounts
from runspan.budget.books import Books
from runspan.budget.orders import NANOS, Account, BudgetUse

MAX_KEY_LEN = 512
_PERIODS = {"hour": "%Y-%m-%dT%H", "day": "%Y-%m-%d", "month": "%Y-%m"}
_MOST = 2**53  # Redis compares in doubles


@dataclass(frozen=True, slots=True)
class Budget:
    """What all runs that list it may spend together, in each UTC hour, day or month, or ever.

    Budgets with the same `key`, `per` and `url` are one, so it can be made anew for each request.
    """

    key: str
    _: KW_ONLY
    max_cost_usd: float | None = None
    max_tokens: int | None = None
    max_llm_calls: int | None = None
    per: Literal["hour", "day", "month"] | None = None
    url: str | None = field(default=None, repr=False)
    """`redis://`, `rediss://`, `unix://` or `sqlite:///path`; else `RUNSPAN_BUDGET_URL`."""

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or not 0 < len(self.key) <= MAX_KEY_LEN:
            raise ValueError(f"a budget's key must be text of 1 to {MAX_KEY_LEN} characters")
        check_amounts(self, Integral, "max_tokens", "max_llm_calls")
        check_amounts(self, Real, "max_cost_usd")
        if self.per is not None and self.per not in _PERIODS:
            raise ValueError(f"per must be 'hour', 'day', 'month' or None, not {self.per!r}")
        if self.url is None:
            object.__setattr__(self, "url", os.environ.get("RUNSPAN_BUDGET_URL") or None)
        self.books()  # a wrong address is an error now, and not at the first call

    def used(self) -> BudgetUse:
        """What has been spent in this period. Raises `RunspanError` if that cannot be read."""
        return self.books().read(self.account())

    def books(self) -> Books:
        return stores.books_at(self.url)

    def account(self) -> Account:
        """Its account for the period that is running."""
        return self._account_in(int(time.time()) // 3600)

    @lru_cache(maxsize=1024)  # noqa: B019 (a budget is a few plain values)
    def _account_in(self, hour: int) -> Account:
        period, resets_at = _period(self.per, hour)
        cost = self.max_cost_usd
        limits = (self.max_llm_calls, self.max_tokens, cost and float(cost) * NANOS)
        caps = [None if cap is None or cap >= _MOST else math.ceil(round(cap, 3)) for cap in limits]
        # Any text can be a key, so it is escaped where UTF-8 has no place for it.
        key = self.key.encode("unicode_escape").decode()
        return Account(f"{period}/{key}", resets_at, *caps)


def _period(per: str | None, hour: int) -> tuple[str, int | None]:
    """The name of the period that an hour since 1970 is in, and when that ends."""
    if per is None:
        return "ever", None
    now = datetime.fromtimestamp(hour * 3600, UTC)
    end = now + timedelta(hours=1)
    if per != "hour":
        end = now.replace(hour=0) + timedelta(days=1)
    if per == "month":
        end = (now.replace(day=28, hour=0) + timedelta(days=4)).replace(day=1)
    return now.strftime(_PERIODS[per]), int(end.timestamp())
