"""Where two runs part, and what that did to time and cost."""

from itertools import zip_longest
from typing import Any

from runspan import conventions as names
from runspan.devtools.tree import Node, TraceRun

_TOTALS = ("duration_ms", "step_count", "total_tokens", "cost_usd")
# Times and token counts differ between any two runs, so they do not count as parting.
_COMPARED = {
    "params": "arguments",
    "query": "query",
    "error_type": "error",
    "result": "result",
    "hits": "hits",
    "finish_reason": "finish reason",
}


def compare(first: TraceRun, second: TraceRun) -> dict[str, Any]:
    parting, shared = None, 0
    for steps in zip_longest(first.steps, second.steps):
        if reason := _difference(*steps):
            parting = {"reason": reason, "first": _step(steps[0]), "second": _step(steps[1])}
            break
        shared += 1
    change = {}
    for total in _TOTALS:
        before, after = getattr(first, total), getattr(second, total)
        change[total] = None if None in (before, after) else round(after - before, 9)
    return {
        "first": first.summary().to_dict(),
        "second": second.summary().to_dict(),
        "shared_steps": shared,
        "parting": parting,
        "change": change,
    }


def _difference(first: Node | None, second: Node | None) -> str | None:
    if first is None or second is None:
        return "length"
    if (first.kind, first.label) != (second.kind, second.label):
        return "the step taken"
    if first.span.status != second.span.status:
        return "status"
    ours, theirs = first.fields, second.fields
    for field, name in _COMPARED.items():
        if ours.get(field) != theirs.get(field):
            return name
    called = [list(node.span.attributes.get(names.CALLED_TOOLS, ())) for node in (first, second)]
    return "tools asked for" if called[0] != called[1] else None


def _step(node: Node | None) -> dict[str, Any] | None:
    if node is None:
        return None
    return {
        "step_index": node.step_index,
        "run_id": node.run_id,
        "kind": node.kind,
        "label": node.label,
        "status": node.span.status,
        "detail": node.detail,
        "error": node.span.error,
    }
