"""What a run has spent, its nested runs included, and whether it may spend more."""

from __future__ import annotations

import copy
import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple, NoReturn

from runspan import conventions as names
from runspan import process
from runspan.budget.limits import RunCancelled, RunLimitExceeded, RunLimits, RunStopped
from runspan.spans import Attributes
from runspan.usage.prices import Price
from runspan.usage.tokens import ASSUMED_TOKENS, Usage

# One lock for all runs: a call is counted against a whole chain of them at once.
_lock = process.Lock()
_refusal_order = itertools.count(1)


class Charge(NamedTuple):
    """The outcome of one model call."""

    usage: Usage
    cost_usd: float | None
    estimated_tokens: int = 0
    """Counted toward caps in place of what is unknown. Totals never include an estimate."""
    estimated_cost_usd: float | None = None
    """With no cost and no estimate either, a cost cap can no longer be kept, and stops the run."""

    @classmethod
    def unseen(
        cls, usage: Usage, cost_usd: float | None, price: Price | None, stated_total: int = 0
    ) -> Charge:
        """For a call whose text runspan never saw."""
        guess = Usage(
            ASSUMED_TOKENS if usage.input_tokens is None else usage.input_tokens,
            ASSUMED_TOKENS if usage.output_tokens is None else usage.output_tokens,
        )
        guess.output_tokens = max(
            guess.output_tokens or 0, stated_total - (guess.input_tokens or 0)
        )
        return cls(usage, cost_usd, guess.total_tokens or 0, price.cost(guess) if price else None)


class Ledger:
    def __init__(self, run_name: str, limits: RunLimits | None, parent: Ledger | None) -> None:
        self._run_name, self._limits = run_name, limits
        self._above: tuple[Ledger, ...] = (parent, *parent._above) if parent else ()
        self._started = time.monotonic()
        self.llm_calls = self.tool_calls = self.steps_ended = self._in_flight = 0
        self._usage = Usage()
        self._cost: float | None = None
        self._cost_partial = False
        self._capped_tokens, self._capped_cost = 0, 0.0
        self._held_tokens, self._held_cost = 0, 0.0
        self._cost_unknowable = False
        self._refusal: tuple[int, RunStopped | None] = (0, None)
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
                ledger._check("max_tool_calls", limits.max_tool_calls, ledger.tool_calls)
                ledger._check_spending(limits, reached=False)
            for ledger in (self, *self._above):
                ledger.tool_calls += 1

    def admit_model_call(
        self, model: str | None, is_priced: Callable[[], bool], *, enforce: bool = True
    ) -> None:
        """Count a call that is about to be made, or raise. `settle` must follow."""
        chain = self._check_clock(enforce)
        for ledger, limits in chain:
            if limits.max_cost_usd is not None and not is_priced():
                ledger._refuse_unpriced(model, limits.max_cost_usd)
        with _lock:
            for ledger, limits in chain:
                ledger._check("max_llm_calls", limits.max_llm_calls, ledger.llm_calls)
                ledger._check_spending(limits, reached=True)
                if limits.max_cost_usd is not None and ledger._cost_unknowable:
                    ledger._refuse_blind(limits.max_cost_usd)
            for ledger in (self, *self._above):
                ledger.llm_calls += 1
                ledger._in_flight += 1

    def hold(self, prompt: Charge) -> None:
        """Count an open stream's prompt toward caps, since its caller may never finish it."""
        with _lock:
            for ledger in (self, *self._above):
                ledger._held_tokens += prompt.estimated_tokens
                ledger._held_cost += prompt.estimated_cost_usd or 0

    def settle(self, charge: Charge | None, held: Charge | None = None) -> None:
        """`charge` is None for a request that the provider refused, and so did not bill."""
        with _lock:
            for ledger in (self, *self._above):
                ledger._in_flight -= 1
                if held is not None:
                    ledger._held_tokens -= held.estimated_tokens
                    ledger._held_cost -= held.estimated_cost_usd or 0
                if charge is not None:
                    ledger._add(charge)

    @contextmanager
    def keeping_refusals(self) -> Iterator[None]:
        """Raise a limit's error again if the block caught it, or wrapped it in its own."""
        before = self._last_refusal()
        yield
        if (refusal := self._last_refusal()) is not None and refusal is not before:
            raise copy.copy(refusal)  # our own must not gain a traceback

    def _last_refusal(self) -> RunStopped | None:
        """The latest error that a limit of this run, or of one above it, raised for anyone."""
        return max((each._refusal for each in (self, *self._above)), key=lambda pair: pair[0])[1]

    def enforce_clock(self) -> None:
        """Raise if a run is cancelled or past its deadline."""
        self._check_clock(True)

    def enforce_spending(self) -> None:
        """Raise if the calls so far have gone past a token or cost cap."""
        for ledger in (self, *self._above):
            if ledger._limits is not None:
                ledger._check_spending(ledger._limits, reached=False)

    def _add(self, charge: Charge) -> None:
        self._usage += charge.usage
        if charge.usage.partial and not charge.estimated_tokens:
            charge = Charge.unseen(charge.usage, charge.cost_usd, None)
        self._capped_tokens += max(charge.usage.total_tokens or 0, charge.estimated_tokens)
        if charge.cost_usd is None:
            self._cost_partial = True
            self._capped_cost += charge.estimated_cost_usd or 0
            self._cost_unknowable |= charge.estimated_cost_usd is None
        else:
            self._cost = round((self._cost or 0) + charge.cost_usd, 12)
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

    def _refuse_unpriced(self, model: str | None, allowed: float) -> NoReturn:
        rates = "{'input_per_million': ..., 'output_per_million': ...}"
        problem = (
            f"model {model!r} has no known price. "
            f"Give one: runspan.init(prices={{{model!r}: {rates}}})"
        )
        if model is None:
            problem = "the call names no model to price. Pass model=, or give the client a `model`"
        self._refuse_cost(problem, allowed)

    def _refuse_blind(self, allowed: float) -> NoReturn:
        self._refuse_cost(
            "the cost of an earlier call is unknown. Record each llm_call with its cost_usd, "
            "or with a model that has a price: runspan.init(prices=...)",
            allowed,
        )

    def _refuse_cost(self, problem: str, allowed: float) -> NoReturn:
        message = f"run {self._run_name!r} has max_cost_usd={_figure(allowed)}, but {problem}"
        self._refuse(RunLimitExceeded(message, "max_cost_usd", allowed))

    def _refuse(self, refusal: RunStopped, cause: Exception | None = None) -> NoReturn:
        # A copy has no traceback, whose frames would keep the caller's streams open for good.
        self._refusal = next(_refusal_order), copy.copy(refusal)
        raise refusal from cause

    @property
    def usage(self) -> Usage:
        usage = replace(self._usage, partial=self._usage.partial or self._in_flight > 0)
        if usage.total_tokens is None and not usage.partial:
            return Usage(0, 0)  # nothing was spent, which is not the same as unknown
        if usage.total_tokens is not None and not usage.partial:
            usage.output_tokens = usage.output_tokens or 0  # embeddings have none
        return usage

    @property
    def cost_partial(self) -> bool:
        return self._cost_partial or self._in_flight > 0

    @property
    def cost_usd(self) -> float | None:
        return 0.0 if self._cost is None and not self.cost_partial else self._cost

    def to_attributes(self) -> Attributes:
        usage = self.usage
        totals = {
            names.RUN_LLM_CALLS: self.llm_calls,
            names.RUN_TOOL_CALLS: self.tool_calls,
            names.RUN_INPUT_TOKENS: usage.input_tokens,
            names.RUN_OUTPUT_TOKENS: usage.output_tokens,
            names.RUN_TOTAL_TOKENS: usage.total_tokens,
            names.RUN_COST_USD: self.cost_usd,
            names.RUN_USAGE_PARTIAL: usage.partial or None,
            names.RUN_COST_PARTIAL: self.cost_partial or None,
        }
        return {name: total for name, total in totals.items() if total is not None}


def _figure(number: float) -> str:
    """Never in scientific notation, which small sums of dollars would get."""
    return f"{number:.9f}".rstrip("0").rstrip(".")
