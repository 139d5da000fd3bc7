"""Totals and a plain listing of flat events."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from runspan.events.flat import Event, latency_ms
from runspan.usage.tokens import Usage, as_dict, count

_NOT_LISTED = frozenset({"type", "otel_trace_id", "span_id", "parent_span_id", "timestamp"})


def summarize(events: Sequence[Event]) -> dict[str, Any]:
    return {
        "events": len(events),
        "by_type": dict(Counter(str(event.get("type")) for event in events)),
        "total_tokens": sum(total_tokens(event) or 0 for event in events),
        "total_latency_ms": round(sum(latency_ms(event) for event in events), 3),
    }


def total_tokens(event: Event) -> int | None:
    usage = as_dict(event.get("usage"))
    stated = count(usage.get("total_tokens"))
    return Usage.from_dict(usage).total_tokens if stated is None else stated


def listing(events: Sequence[Event]) -> str:
    """One line an event. repr() keeps line breaks and escape codes in the text inert."""
    lines = []
    for number, event in enumerate(events, 1):
        fields = {key: value for key, value in event.items() if key not in _NOT_LISTED}
        lines.append(f"{number:>2}. {repr(str(event.get('type')))[1:-1]:<10} {fields!r}")
    return "\n".join(lines) or "(no events)"
