"""One model call's dealings with the budgets that it is under."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Hashable
from typing import Any, NoReturn

from runspan.budget import amounts, lines, waiting
from runspan.budget.amounts import Amount
from runspan.budget.books import PATIENCE_SECONDS, Books, Errand
from runspan.budget.ledger import Ledger
from runspan.budget.limits import RunLimitExceeded
from runspan.budget.orders import NANOS, Account, Balance, BudgetUse, Denial, Renew, Reserve, Settle
from runspan.guard import RunspanError
from runspan.ids import new_trace_id

_LIMITS = ("max_llm_calls", "max_tokens", "max_cost_usd")


def claims_for(chain: list[Ledger], is_due: Callable[[float], bool]) -> list[Claim]:
    """One for each store that the chain's budgets are in."""
    claims: dict[Books, Claim] = {}
    for ledger in chain:
        for budget in ledger.limits.budgets if ledger.limits else ():
            if (books := budget.books()) not in claims:
                claims[books] = Claim(books, is_due)
            claims[books].add(budget.account(), ledger)
    return list(claims.values())


class Claim:
    """What a call counts for in one store."""

    _is_sent = False
    _entered = Balance()
    _settlements = 0

    def __init__(self, books: Books, is_due: Callable[[float], bool]) -> None:
        self._books, self.is_due = books, is_due
        self._id = f"{new_trace_id():032x}"
        self._accounts: dict[str, Account] = {}
        self._ledgers: dict[str, Ledger] = {}
        """By account: the outermost run that lists it."""

    def add(self, account: Account, ledger: Ledger) -> None:
        if (twin := self._accounts.get(account.name)) is not None:  # the lower caps hold
            pairs = zip(account[2:], twin[2:], strict=True)
            caps = [min({*pair} - {None}, default=None) for pair in pairs]  # type: ignore[type-var]
            account = Account(account.name, account.resets_at, *caps)
        self._accounts[account.name], self._ledgers[account.name] = account, ledger

    @property
    def caps(self) -> list[Hashable]:
        return [(self._books, name) for name in self._accounts]

    def reserve(self, most: Amount, *, may_wait: bool) -> Generator[Any, None, Hashable]:
        """Returns None, or the cap to wait under. Raises if a budget is used up or out of reach."""
        accounts, books = list(self._accounts.values()), self._books
        # If the answer is lost, the reservation may have been made all the same.
        self._is_sent, started = True, time.monotonic()
        errand = books.send(Reserve(self._id, accounts, most.tokens, _nanos(most), may_wait))
        if not errand.is_set:
            yield errand, max(0.0, started + PATIENCE_SECONDS - time.monotonic())
        denial: Denial | None = self._result_of(errand)
        self._is_sent = denial is None
        if denial is None:
            self._entered, books.holders[self] = Balance(calls=1), Renew(self._id, accounts)
            return None
        if denial.is_final:
            self._refuse_if_used_up(denial.account, denial.balance)
        return books, denial.account.name

    def rehearse(self, *, is_counted: bool) -> None:
        """Raise if a budget was used up when this process last looked, a second ago at most."""
        for account in self._accounts.values():
            if (balance := self._books.recent_balance(account)) is not None:
                self._refuse_if_used_up(account, balance._replace(calls=balance.calls - is_counted))

    def settle(self, amount: Amount, *, is_estimate: bool, is_last: bool = True) -> None:
        """Make `amount` what the call has spent, and give up its reservation."""
        total = Balance(1, amount.tokens, _nanos(amount), is_estimate)
        added = Balance(*[now - before for now, before in zip(total, self._entered, strict=True)])
        self._entered = total
        errand = self._send(added)
        # A process may be frozen or killed as soon as its call is over.
        if is_last and not (errand.is_set or self._books.is_down or waiting.current_task()):
            errand.wait(PATIENCE_SECONDS)

    def take_back(self) -> None:
        if self._is_sent:
            self._send(Balance(calls=-1), if_held=True)

    def _send(self, added: Balance, *, if_held: bool = False) -> Errand:
        self._books.holders.pop(self, None)
        self._settlements += 1
        once = self._id if if_held else f"{self._id}.{self._settlements}"
        accounts = list(self._accounts.values())
        errand = self._books.send(Settle(self._id, accounts, added, once, if_held))
        for cap in self.caps:
            lines.wake(cap)
        return errand

    def _result_of(self, errand: Errand) -> Any:
        try:
            return errand.result()
        except RunspanError as cause:
            account = next(iter(self._accounts.values()))
            message = f"budget {account.key!r} cannot be checked, since its store failed: {cause}"
            self._refuse(account, RunLimitExceeded(message, "budgets"))

    def _refuse_if_used_up(self, account: Account, balance: Balance) -> None:
        use = BudgetUse.of(account, balance)
        when = f"resets at {use.resets_at:%Y-%m-%d %H:%M} UTC" if use.resets_at else "never resets"
        for limit, cap, used, unit in zip(
            _LIMITS, account[2:], balance, (1, 1, NANOS), strict=False
        ):
            if cap is not None and used >= cap:
                figures = (cap / unit, used / unit) if unit > 1 else (cap, used)
                message = f"budget {account.key!r} {amounts.reached(limit, *figures)}; it {when}"
                (refusal := RunLimitExceeded(message, limit, *figures)).resets_at = use.resets_at
                self._refuse(account, refusal)

    def _refuse(self, account: Account, refusal: RunLimitExceeded) -> NoReturn:
        refusal.budget = account.key
        self._ledgers[account.name].refuse(refusal)


def _nanos(amount: Amount) -> int:
    return round(min(amount.cost, 1e6) * NANOS)
