"""The totals of a lifecycle trace, and handing both to an exporter."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from runspan.events.flat import latency_ms
from runspan.events.lifecycle import LifecycleEvent
from runspan.usage.prices import own_price
from runspan.usage.tokens import Usage, count

_USAGE_KEYS = ("prompt_tokens", "completion_tokens", "total_tokens")


@dataclass(frozen=True, kw_only=True)
class TraceSummary:
    """A run's totals. Counts are of its own events; `usage` and cost include nested runs."""

    event_count: int
    duration_ms: float | None
    model_request_count: int
    model_latency_ms: float
    tool_call_count: int
    tool_success_count: int
    tool_success_rate: float | None
    tool_latency_ms: float
    retry_count: int
    error_count: int
    error_categories: dict[str, int]
    review_counts: dict[str, int]
    usage: dict[str, int | None]
    estimated_cost_usd: float | None
    partial: bool
    """`usage` or the cost leaves out a call, or the counts leave out steps no longer held."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def summarize_trace(
    events: Sequence[LifecycleEvent],
    usage: Usage | None = None,
    cost_usd: float | None = None,
    *,
    pricing: Mapping[str, float] | None = None,
    partial: bool = False,
) -> TraceSummary:
    """`pricing` gives the rates for all of `usage`, in place of `cost_usd`."""
    usage = usage or Usage(0, 0)
    if pricing is not None:
        cost_usd = own_price(pricing, "pricing").cost(replace(usage, partial=False))

    def data_of(kind: str) -> list[dict[str, Any]]:
        return [event["data"] for event in events if event["type"] == kind]

    requests, results, errors = map(data_of, ("model_request", "tool_result", "error"))
    calls, successes = len(data_of("tool_call")), sum(not each.get("error") for each in results)
    reviews = [
        event["type"]
        for event in events
        if event["type"].startswith("approval_") or event["type"] == "human_feedback"
    ]
    return TraceSummary(
        event_count=len(events),
        duration_ms=next((each.get("duration_ms") for each in data_of("run_end")), None),
        model_request_count=len(requests),
        model_latency_ms=round(sum(map(latency_ms, requests), 0.0), 3),
        tool_call_count=calls,
        tool_success_count=successes,
        tool_success_rate=successes / calls if calls else None,
        tool_latency_ms=round(sum(map(latency_ms, results), 0.0), 3),
        retry_count=sum(count(each.get("retry_count")) or 0 for each in requests),
        error_count=len(errors),
        error_categories=dict(Counter(str(each.get("stage", "unknown")) for each in errors)),
        review_counts=dict(Counter(reviews)),
        usage=usage.to_dict() or dict.fromkeys(_USAGE_KEYS),
        estimated_cost_usd=cost_usd,
        partial=partial or usage.partial,
    )


def send_trace(
    exporter: Any,
    events: list[LifecycleEvent],
    summary: TraceSummary,
    metadata: dict[str, Any] | None,
) -> Any:
    export = getattr(exporter, "export", exporter)
    if isinstance(exporter, type) or not _takes_a_trace(export):
        raise TypeError(
            f"{exporter!r} is no trace exporter: pass a function of (events, summary, metadata), "
            "or an instance with such an export method, as in JsonlTraceExporter(path)"
        )
    return export(events, summary, metadata)


def _takes_a_trace(export: Any) -> bool:
    """A tracer's `JsonlExporter` has an `export` too, of one event."""
    try:
        with suppress(ValueError):  # a built-in may have no signature
            inspect.signature(export, follow_wrapped=False).bind(None, None, None)
    except TypeError:
        return False
    return True
