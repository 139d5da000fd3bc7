"""What a run has spent, its nested runs included, and whether it may spend more."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, NoReturn

from runspan import process
from runspan.budget import amounts
from runspan.budget.amounts import NOTHING, Amount
from runspan.budget.limits import RunCancelled, RunLimitExceeded, RunLimits, RunStopped
from runspan.budget.shared import Budget
from runspan.usage.prices import Price
from runspan.usage.tokens import Usage
from runspan.usage.totals import Totals

# One lock for all runs: a call is counted against a whole chain of them at once.
lock = process.fork_safe_lock()
_EARLIER_COST_UNKNOWN = (
    "the cost of an earlier call is unknown. Record each llm_call with its cost_usd, "
    "or with a model that has a price: runspan.init(prices=...). "
    "A model that is not billed by tokens takes {'per_call': ...}"
)


class Charge(NamedTuple):
    """The outcome of one model call."""

    usage: Usage
    cost_usd: float | None
    estimated_tokens: int = 0
    """Counted toward caps in place of what is unknown. Totals never include an estimate."""
    estimated_cost_usd: float | None = None
    """With no cost and no estimate either, a cost cap can no longer be kept, and stops the run."""

    @property
    def amount(self) -> Amount:
        tokens = max(self.usage.total_tokens or 0, self.estimated_tokens)
        return Amount(tokens, self.cost_usd or self.estimated_cost_usd or 0.0)


class Unpriced(NamedTuple):
    """A call that has no price."""

    name: str
    """Under which the user can give one: its model, or its operation."""
    is_metered: bool


class Ledger:
    """One run's totals and limits. A call counts toward, and must pass, each ledger in `chain`."""

    is_closed = has_refused = cost_is_unknowable = False
    tools_asked = tools_tried = steps_ended = in_flight = 0
    knocking = 0
    """Calls that have passed these limits, and are waiting to hear from a budget's store."""
    capped = reserved = held = NOTHING
    """Spent, with estimates; the most that calls in flight may spend; and what idle ones have."""
    outlasts_parent: Callable[[], bool] = partial(bool, True)
    """Whether this run is still its parent's work, though the parent has ended."""

    def __init__(
        self, run_id: str, run_name: str, limits: RunLimits | None, parent: Ledger | None
    ) -> None:
        self.run_id, self._run_name, self.limits = run_id, run_name, limits
        self._above: tuple[Ledger, ...] = (parent, *parent._above) if parent else ()
        self._started = time.monotonic()
        self.spent = Totals()
        self.limited: bool = limits is not None or (parent is not None and parent.limited)
        self.has_own_cap = limits is not None and (
            limits.max_tokens is not None or limits.max_cost_usd is not None
        )
        self.caps_spending: bool = (
            self.has_own_cap
            or (limits is not None and bool(limits.budgets))
            or (parent is not None and parent.caps_spending)
        )

    def chain(self) -> list[Ledger]:
        """This one, and those above it whose work it is."""
        chain, below = [self], self
        for ledger in self._above:
            if not ledger.is_closed or (below is chain[-1] and below.outlasts_parent()):
                chain.append(ledger)
            below = ledger
        return chain

    def close(self) -> None:
        """What is left of this run's work is its parent's too, if the run itself still was."""
        self.outlasts_parent = partial(bool, bool(self._above) and self._above[0] in self.chain())
        self.is_closed = True

    def count_step(self) -> int:
        with lock:
            self.steps_ended += 1
            return self.steps_ended

    def admit_tool_call(self, *, enforce: bool = True) -> None:
        chain = self.chain()
        limited = self.check_clock(chain) if enforce else ()
        with lock:
            for ledger in chain:
                ledger.tools_tried += 1
            for ledger, limits in limited:
                ledger._check("max_tool_calls", limits.max_tool_calls, ledger.spent.tool_calls)
                ledger._check_spending(limits, ledger.capped, reached=False)
            for ledger in chain:
                ledger.spent.tool_calls += 1

    def note_tools_asked(self, number: int) -> None:
        """A reply asks for tools, which something that we cannot see may run."""
        with lock:
            for ledger in self.chain():
                ledger.tools_asked += number

    def is_bound_by(self, refusal: RunStopped) -> bool:
        """Whether the limit that was hit is this run's, or that of a run above it."""
        return any(each.run_id == refusal.run_id for each in (self, *self._above))

    def enforce_spending(self) -> None:
        """Raise if the calls so far have gone past a token or cost cap."""
        for ledger in self.chain():
            if ledger.limits is not None:
                ledger._check_spending(ledger.limits, ledger.capped, reached=False)

    def add(self, charge: Charge) -> None:
        self.spent.spend(charge.usage, charge.cost_usd)
        if self.has_own_cap:
            self.capped = self.capped.plus(charge.amount)
            self.cost_is_unknowable |= charge.cost_usd is charge.estimated_cost_usd is None

    def check_clock(self, chain: list[Ledger] | None = None) -> list[tuple[Ledger, RunLimits]]:
        """Raise if a run is cancelled or past its deadline. Returns those that have limits.

        `cancel` is the user's code, so no lock may be held.
        """
        if not self.limited:
            return []
        limited = [(each, each.limits) for each in chain or self.chain() if each.limits is not None]
        for ledger, limits in limited:
            try:
                cancelled = limits.is_cancelled()
            except Exception as error:
                ledger.refuse(RunCancelled(f"run {ledger._run_name!r}: cancel raised"), error)
            if cancelled:
                ledger.refuse(RunCancelled(f"run {ledger._run_name!r} was cancelled"))
            elapsed = time.monotonic() - ledger._started
            ledger._check("deadline_seconds", limits.deadline_seconds, elapsed)
        return limited

    def check_price(self, model: str | None, price: Callable[[], Price | Unpriced]) -> None:
        """Raise if a cost cap, this run's own or a budget's, cannot count the call."""
        assert self.limits is not None
        for holder in self.limits.holders:
            if holder.max_cost_usd is not None and isinstance(found := price(), Unpriced):
                self._refuse_cost(holder, _how_to_price(model, found))

    def has_room(self, *, is_counted: bool = False) -> bool:
        """Raise if a further model call is forbidden. False if calls in flight decide it."""
        limits, spent = self.limits, self.spent
        assert limits is not None
        if not is_counted:
            self._check("max_llm_calls", limits.max_llm_calls, spent.llm_calls)
        tools = spent.tool_calls + max(0, self.tools_asked - self.tools_tried)
        self._check("max_tool_calls", limits.max_tool_calls, tools, reached=False)
        has_calls = (
            limits.max_llm_calls is None or spent.llm_calls + self.knocking < limits.max_llm_calls
        )
        if not self.has_own_cap:
            return has_calls
        self._check_spending(limits, certain := self.capped.plus(self.held), reached=True)
        if limits.max_cost_usd is not None and self.cost_is_unknowable:
            self._refuse_cost(limits, _EARLIER_COST_UNKNOWN)
        most = certain.plus(self.reserved)
        caps = limits.max_tokens, limits.max_cost_usd
        fits = all(cap is None or amount < cap for cap, amount in zip(caps, most, strict=True))
        return has_calls and fits

    def _check_spending(self, limits: RunLimits, amount: Amount, *, reached: bool) -> None:
        self._check("max_tokens", limits.max_tokens, amount.tokens, reached)
        self._check("max_cost_usd", limits.max_cost_usd, amount.cost, reached)

    def _check(self, limit: str, allowed: float | None, used: float, reached: bool = True) -> None:
        if allowed is not None and (used >= allowed if reached else used > allowed):
            message = f"run {self._run_name!r} {amounts.reached(limit, allowed, used)}"
            self.refuse(RunLimitExceeded(message, limit, allowed, used))

    def _refuse_cost(self, holder: RunLimits | Budget, problem: str) -> NoReturn:
        allowed, key = holder.max_cost_usd or 0, getattr(holder, "key", None)
        subject = f"run {self._run_name!r}" if key is None else f"budget {key!r}"
        message = f"{subject} has max_cost_usd={amounts.figure(allowed)}, but {problem}"
        (refusal := RunLimitExceeded(message, "max_cost_usd", allowed)).budget = key
        self.refuse(refusal)

    def refuse(self, refusal: RunStopped, cause: BaseException | None = None) -> NoReturn:
        refusal.run_id, self.has_refused = self.run_id, True
        raise refusal from cause

    @property
    def totals(self) -> Totals:
        """As they stand now, which is partial while a call is open."""
        spent, is_open = self.spent, self.in_flight > 0
        usage = spent.usage + Usage(partial=is_open)
        calls = spent.llm_calls, spent.tool_calls
        totals = Totals(*calls, usage, spent.cost, spent.cost_partial or is_open)
        # Nothing was spent, which is not the same as unknown. Embeddings have no output.
        if not usage.partial:
            usage.input_tokens = usage.input_tokens or 0
            usage.output_tokens = usage.output_tokens or 0
        if not totals.cost_partial:
            totals.cost = totals.cost or 0.0
        return totals


def _how_to_price(model: str | None, call: Unpriced) -> str:
    fee, rates = "{'per_call': ...}", "{'input_per_million': ..., 'output_per_million': ...}"
    form = rates if model and call.is_metered else fee
    give = f"runspan.init(prices={{{call.name!r}: {form}}})"
    if not call.is_metered:
        return f"a call of {call.name!r} does not say what it spends. Give its price: {give}"
    if model is None:
        return (
            "the call names no model to price. Pass model=, or give the client a `model`, "
            f"or give a price for each such call: {give}"
        )
    return (
        f"model {model!r} has no known price. Give one: {give}, "
        f"or {fee} if it is not billed by tokens"
    )
