"""What a list of runs says about each one: its outcome, totals and findings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from runspan.devtools.masking import mask_name
from runspan.devtools.outcomes import FATAL, RECOVERED, UNRESOLVED, Finding, first_bad
from runspan.events.flat import Event, timestamp
from runspan.usage.prices import CATALOGUE, Price
from runspan.usage.tokens import Usage, add_known, count

NO_RUN = "no-run"
"""The id given to steps that name neither a run nor a trace."""
_CACHE_COUNTS = frozenset(
    {"prompt_cache_hit_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"}
)


@dataclass(slots=True)
class RunSummary:
    """Totals and findings include those of nested runs."""

    run_id: str
    findings: list[Finding]
    status: str = "ok"
    """`error` if the run itself failed. A run that got past a failed step is `ok`."""
    state: str = "ended"
    """Or `interrupted`; `unfinished` if open or killed; `no_run` for calls outside any run;
    `partial` if the span store has dropped some of its steps."""
    agent: str | None = None
    query: str | None = None
    parent_run_id: str | None = None
    start_ns: int | None = None
    """None where the source has no clock times."""
    duration_ms: float = 0.0
    step_count: int = 0
    llm_calls: int = 0
    tool_calls: int = 0
    model: str | None = None
    """The first model that the run called."""
    total_tokens: int | None = 0
    usage_partial: bool = False
    cost_usd: float | None = 0.0
    cost_partial: bool = False

    @property
    def first_bad(self) -> Finding | None:
        return first_bad(self.findings)

    def add_up(self, events: Sequence[Event]) -> None:
        tokens = counted = priced = billed = model_calls = tool_calls = 0
        cost = 0.0
        for event in events:
            kind = event["type"]
            if kind == "tool_call":
                tool_calls += 1
            elif kind == "llm_call":
                if not model_calls:
                    self.model = mask_name(event.get("model"))
                model_calls += 1
                used, spent = spending(event)
                if used is not None:
                    tokens += used
                    counted += 1
                if spent is not None:
                    cost += spent
                    priced += 1
                # A provider does not bill a request that it refused, but may one that broke off.
                billed += (
                    used is not None
                    or event.get("status") != "error"
                    or (event.get("finish_reason") == "error" and "http_status" not in event)
                )
        self.step_count, self.llm_calls, self.tool_calls = len(events), model_calls, tool_calls
        self.total_tokens = tokens if counted or not billed else None
        self.cost_usd = round(cost * 1e12) / 1e12 if priced or not billed else None
        self.usage_partial, self.cost_partial = counted < billed, priced < billed

    def extend(self, rest: "RunSummary") -> None:
        """Add the next part of a run that is too long to hold in memory at once."""
        for finding in self.findings:
            if finding.outcome in (FATAL, UNRESOLVED) and rest.llm_calls:
                finding.outcome = RECOVERED
        for finding in rest.findings:
            finding.position += self.step_count
        self.findings += rest.findings
        if self.start_ns is not None and rest.start_ns is not None:
            self.duration_ms = (rest.start_ns - self.start_ns) / 1e6
        self.duration_ms += rest.duration_ms
        self.status = rest.status if rest.llm_calls or rest.status == "error" else self.status
        self.model = self.model or rest.model
        self.step_count += rest.step_count
        self.llm_calls += rest.llm_calls
        self.tool_calls += rest.tool_calls
        self.total_tokens = add_known(self.total_tokens, rest.total_tokens)
        if rest.cost_usd is not None:
            self.cost_usd = round((self.cost_usd or 0) + rest.cost_usd, 12)
        self.usage_partial |= rest.usage_partial
        self.cost_partial |= rest.cost_partial

    def to_dict(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id,
            "status": self.status,
            "state": self.state,
            "agent": self.agent,
            "query": self.query,
            "parent_run_id": self.parent_run_id,
            "started": None if self.start_ns is None else timestamp(self.start_ns),
            "duration_ms": round(self.duration_ms * 1e3) / 1e3,
            "step_count": self.step_count,
            "llm_calls": self.llm_calls,
            "tool_calls": self.tool_calls,
            "model": self.model,
            "total_tokens": self.total_tokens,
            "usage_partial": self.usage_partial,
            "cost_usd": self.cost_usd,
            "cost_partial": self.cost_partial,
            "findings": list(map(Finding.to_brief_dict, self.findings)),
        }


def spending(event: Event) -> tuple[int | None, float | None]:
    """A model call's tokens and cost. Where the writer kept no cost, it is today's list price."""
    given = event.get("usage")
    if type(given) is not dict:
        return None, _dollars(event.get("cost_usd"))
    tokens = given.get("total_tokens")
    if type(tokens) is not int or not 0 <= tokens < 2**48:
        tokens = count(tokens) or Usage.from_dict(given).total_tokens
    if "cost_usd" in event:
        return tokens, _dollars(event["cost_usd"])
    model = event.get("model")
    price, per_input, per_output = _listed(model) if type(model) is str else (None, 0, 0)
    if price is None or tokens is None:
        return tokens, None
    inputs = given.get("prompt_tokens")
    if per_input and type(inputs) is int and 0 <= inputs <= tokens:
        if not given.get("prompt_tokens_details") and _CACHE_COUNTS.isdisjoint(given):
            return tokens, inputs * per_input + (tokens - inputs) * per_output
    return tokens, price.cost(Usage.from_dict(given))


def _dollars(cost: Any) -> float | None:
    return cost if type(cost) in (float, int) and 0 <= cost < 1e12 else None


@lru_cache(maxsize=1024)
def _listed(model: str) -> tuple[Price | None, float, float]:
    """The price, and its dollars a token in and out if it is that simple, which is much faster."""
    price = CATALOGUE.find(None, model[:256])
    if price is None or len(price.bands) > 1 or price.needs_listing:
        return price, 0, 0
    rates = price.bands[0][1]
    return price, rates.input / 1e6, rates.output / 1e6
