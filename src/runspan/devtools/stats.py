"""Tokens, cost, latency and failures, by model, tool and agent."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from math import ceil
from typing import Any

from runspan.devtools.masking import mask_name
from runspan.devtools.tree import Node, TraceRun
from runspan.usage.tokens import Usage
from runspan.usage.totals import Totals


class _Tally:
    def __init__(self) -> None:
        self.latencies = array("d")
        self.failures = 0
        self.spent = Totals()
        """A reader knows only the sum of a call's tokens, so all of them go in as input."""

    def count(self, node: Node) -> None:
        self.latencies.append(node.span.duration_ms)
        self.failures += node.span.error is not None

    def to_dict(self, name: str, *, spends: bool) -> dict[str, Any]:
        ordered = sorted(self.latencies)
        row = {
            "name": name,
            "calls": len(ordered),
            "failures": self.failures,
            "p50_ms": round(ordered[ceil(len(ordered) * 0.5) - 1], 3),
            "p95_ms": round(ordered[ceil(len(ordered) * 0.95) - 1], 3),
            "total_ms": round(sum(ordered), 3),
        }
        spending = {
            "total_tokens": self.spent.usage.total_tokens,
            "usage_partial": self.spent.usage.partial,
            "cost_usd": self.spent.cost,
            "cost_partial": self.spent.cost_partial,
        }
        return row | spending if spends else row


def _is_within_itself(run: Node) -> bool:
    """An agent that calls itself: the outer run's totals have this one's already."""
    label, above = run.label, run.parent
    while above is not None and not (above.span.is_run and above.label == label):
        above = above.parent
    return above is not None


def statistics(runs: Iterable[TraceRun]) -> dict[str, list[dict[str, Any]]]:
    """`runs` are outermost. An agent's tokens and cost include those of the runs nested in it."""
    tables: dict[str, dict[str, _Tally]] = {
        kind: defaultdict(_Tally) for kind in ("model", "tool", "run")
    }
    for run in runs:
        for node in [*run.root.runs(), *(step for step in run.steps if not step.span.is_run)]:
            if node.kind not in tables or node.state == "no_run":
                continue
            tally = tables[node.kind][mask_name(node.label) or ""]
            tally.count(node)
            if node.kind == "run" and not _is_within_itself(node):
                whole = run if node is run.root else TraceRun.of(node)
                usage = Usage(whole.total_tokens, partial=whole.usage_partial)
                tally.spent.include(
                    Totals(usage=usage, cost=whole.cost_usd, cost_partial=whole.cost_partial)
                )
            elif node.kind == "model":
                tokens, cost = node.spent
                if tokens is None and node.span.error is not None:  # refused, and so not billed
                    tokens, cost = 0, 0.0
                tally.spent.spend(Usage(tokens, partial=tokens is None), cost)
    return {
        title: sorted(
            (tally.to_dict(name, spends=kind != "tool") for name, tally in tables[kind].items()),
            key=lambda row: (-row["calls"], row["name"]),
        )
        for title, kind in (("models", "model"), ("tools", "tool"), ("agents", "run"))
    }
