"""What a run has spent, its nested runs included, and whether it may spend more."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from runspan import process
from runspan.budget.limits import RunCancelled, RunLimitExceeded, RunLimits, RunStopped
from runspan.usage.prices import Price
from runspan.usage.tokens import Usage
from runspan.usage.totals import Totals

# One lock for all runs: a call is counted against a whole chain of them at once.
_lock = process.fork_safe_lock()


class Charge(NamedTuple):
    """The outcome of one model call."""

    usage: Usage
    cost_usd: float | None
    estimated_tokens: int = 0
    """Counted toward caps in place of what is unknown. Totals never include an estimate."""
    estimated_cost_usd: float | None = None
    """With no cost and no estimate either, a cost cap can no longer be kept, and stops the run."""


class Unpriced(NamedTuple):
    """A call that has no price."""

    name: str
    """Under which the user can give one: its model, or its operation."""
    is_metered: bool


class Ledger:
    """One run's totals and limits. A call counts toward, and must pass, every run above it."""

    def __init__(
        self, run_id: str, run_name: str, limits: RunLimits | None, parent: Ledger | None
    ) -> None:
        self._run_id, self._run_name, self._limits = run_id, run_name, limits
        self._above: tuple[Ledger, ...] = (parent, *parent._above) if parent else ()
        self._started = time.monotonic()
        self.steps_ended = self._in_flight = 0
        self._spent = Totals()
        self._capped_tokens, self._capped_cost = 0, 0.0
        self._held_tokens, self._held_cost = 0, 0.0
        self._cost_unknowable = False
        self.limited: bool = limits is not None or (parent is not None and parent.limited)
        self.caps_spending: bool = (parent is not None and parent.caps_spending) or (
            limits is not None and (limits.max_tokens, limits.max_cost_usd) != (None, None)
        )

    def count_step(self) -> int:
        with _lock:
            self.steps_ended += 1
            return self.steps_ended

    def admit_tool_call(self, *, enforce: bool = True) -> None:
        chain = self._check_clock(enforce)
        with _lock:
            for ledger, limits in chain:
                ledger._check("max_tool_calls", limits.max_tool_calls, ledger._spent.tool_calls)
                ledger._check_spending(limits, reached=False)
            for ledger in (self, *self._above):
                ledger._spent.tool_calls += 1

    def admit_model_call(
        self, model: str | None, price: Callable[[], Price | Unpriced], *, enforce: bool = True
    ) -> None:
        """Count a call that is about to be made, or raise. `book` must follow."""
        chain = self._check_request(model, price, enforce)
        with _lock:
            for ledger, limits in chain:
                ledger._check_room(limits, is_counted=False)
            for ledger in (self, *self._above):
                ledger._spent.llm_calls += 1
                ledger._in_flight += 1

    def check_model_call(
        self, model: str | None, price: Callable[[], Price | Unpriced], *, is_counted: bool
    ) -> None:
        """Raise if a limit forbids a call, which `is_counted` if it has begun. Counts nothing."""
        for ledger, limits in self._check_request(model, price, True):
            ledger._check_room(limits, is_counted=is_counted)

    def _check_request(
        self, model: str | None, price: Callable[[], Price | Unpriced], enforce: bool
    ) -> list[tuple[Ledger, RunLimits]]:
        chain = self._check_clock(enforce)
        for ledger, limits in chain:
            if limits.max_cost_usd is not None and isinstance(found := price(), Unpriced):
                ledger._refuse_unpriced(model, found, limits.max_cost_usd)
        return chain

    def _check_room(self, limits: RunLimits, *, is_counted: bool) -> None:
        if not is_counted:
            self._check("max_llm_calls", limits.max_llm_calls, self._spent.llm_calls)
        self._check_spending(limits, reached=True)
        if limits.max_cost_usd is not None and self._cost_unknowable:
            self._refuse_blind(limits.max_cost_usd)

    def hold(self, prompt: Charge) -> None:
        """Count an open stream's prompt toward caps, since its caller may never finish it."""
        with _lock:
            for ledger in (self, *self._above):
                ledger._held_tokens += prompt.estimated_tokens
                ledger._held_cost += prompt.estimated_cost_usd or 0

    def book(self, charge: Charge | None, held: Charge | None = None) -> None:
        """Enter a call that has ended. `charge` is None if the provider refused it."""
        with _lock:
            for ledger in (self, *self._above):
                ledger._in_flight -= 1
                if held is not None:
                    ledger._held_tokens -= held.estimated_tokens
                    ledger._held_cost -= held.estimated_cost_usd or 0
                if charge is not None:
                    ledger._add(charge)

    def is_bound_by(self, refusal: RunStopped) -> bool:
        """Whether the limit that was hit is this run's, or that of a run above it."""
        return any(each._run_id == refusal.run_id for each in (self, *self._above))

    def enforce_clock(self) -> None:
        """Raise if a run is cancelled or past its deadline."""
        self._check_clock(True)

    def enforce_spending(self) -> None:
        """Raise if the calls so far have gone past a token or cost cap."""
        for ledger in (self, *self._above):
            if ledger._limits is not None:
                ledger._check_spending(ledger._limits, reached=False)

    def _add(self, charge: Charge) -> None:
        self._spent.spend(charge.usage, charge.cost_usd)
        self._capped_tokens += max(charge.usage.total_tokens or 0, charge.estimated_tokens)
        if charge.cost_usd is None:
            self._capped_cost += charge.estimated_cost_usd or 0
            self._cost_unknowable |= charge.estimated_cost_usd is None
        else:
            self._capped_cost += charge.cost_usd

    def _check_clock(self, enforce: bool) -> list[tuple[Ledger, RunLimits]]:
        """The limited runs in the chain. `cancel` is the user's code, so no lock is held."""
        if not (self.limited and enforce):
            return []
        chain = [(each, each._limits) for each in (self, *self._above) if each._limits is not None]
        for ledger, limits in chain:
            try:
                cancelled = limits.is_cancelled()
            except Exception as error:
                ledger._refuse(RunCancelled(f"run {ledger._run_name!r}: cancel raised"), error)
            if cancelled:
                ledger._refuse(RunCancelled(f"run {ledger._run_name!r} was cancelled"))
            elapsed = time.monotonic() - ledger._started
            ledger._check("deadline_seconds", limits.deadline_seconds, elapsed)
        return chain

    def _check_spending(self, limits: RunLimits, *, reached: bool) -> None:
        tokens, cost = self._capped_tokens, self._capped_cost
        if reached:  # only a further model call is refused for what open streams may come to
            tokens, cost = tokens + self._held_tokens, cost + self._held_cost
        self._check("max_tokens", limits.max_tokens, tokens, reached)
        self._check("max_cost_usd", limits.max_cost_usd, round(cost, 12), reached)

    def _check(self, limit: str, allowed: float | None, used: float, reached: bool = True) -> None:
        if allowed is not None and (used >= allowed if reached else used > allowed):
            figures = f"{limit}={_figure(allowed)}: {_figure(round(used, 6) or used)} used"
            message = f"run {self._run_name!r} hit its limit {figures}"
            self._refuse(RunLimitExceeded(message, limit, allowed, used))

    def _refuse_unpriced(self, model: str | None, call: Unpriced, allowed: float) -> NoReturn:
        fee, rates = "{'per_call': ...}", "{'input_per_million': ..., 'output_per_million': ...}"
        form = rates if model and call.is_metered else fee
        give = f"runspan.init(prices={{{call.name!r}: {form}}})"
        if not call.is_metered:
            problem = f"a call of {call.name!r} does not say what it spends. Give its price: {give}"
        elif model is None:
            problem = (
                "the call names no model to price. Pass model=, or give the client a `model`, "
                f"or give a price for each such call: {give}"
            )
        else:
            problem = (
                f"model {model!r} has no known price. Give one: {give}, "
                f"or {fee} if it is not billed by tokens"
            )
        self._refuse_cost(problem, allowed)

    def _refuse_blind(self, allowed: float) -> NoReturn:
        self._refuse_cost(
            "the cost of an earlier call is unknown. Record each llm_call with its cost_usd, "
            "or with a model that has a price: runspan.init(prices=...). "
            "A model that is not billed by tokens takes {'per_call': ...}",
            allowed,
        )

    def _refuse_cost(self, problem: str, allowed: float) -> NoReturn:
        message = f"run {self._run_name!r} has max_cost_usd={_figure(allowed)}, but {problem}"
        self._refuse(RunLimitExceeded(message, "max_cost_usd", allowed))

    def _refuse(self, refusal: RunStopped, cause: Exception | None = None) -> NoReturn:
        refusal.run_id = self._run_id
        raise refusal from cause

    @property
    def totals(self) -> Totals:
        """As they stand now, which is partial while a call is open."""
        spent, is_open = self._spent, self._in_flight > 0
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


def _figure(number: float) -> str:
    """Never in scientific notation, which small sums of dollars would get."""
    return f"{number:.9f}".rstrip("0").rstrip(".")
