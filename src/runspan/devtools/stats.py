"""Tokens, cost, latency and failures, by model, tool and agent."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from math import ceil
from typing import Any

from runspan.devtools.masking import mask_name
from runspan.devtools.tree import Node, TraceRun


class _Tally:
    def __init__(self) -> None:
        self.latencies = array("d")
        self.failures = 0
        self.tokens: int | None = None
        self.cost: float | None = None
        self.usage_partial = self.cost_partial = False

    def count(self, node: Node) -> None:
        self.latencies.append(node.span.duration_ms)
        self.failures += node.span.error is not None

    def spend(self, tokens: int | None, cost: float | None, partial: tuple[bool, bool]) -> None:
        self.tokens = self.tokens if tokens is None else (self.tokens or 0) + tokens
        self.cost = self.cost if cost is None else (self.cost or 0) + cost
        self.usage_partial |= partial[0]
        self.cost_partial |= partial[1]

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
            "total_tokens": self.tokens,
            "usage_partial": self.usage_partial,
            "cost_usd": self.cost and round(self.cost, 12),
            "cost_partial": self.cost_partial,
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
                partial = whole.usage_partial, whole.cost_partial
                tally.spend(whole.total_tokens, whole.cost_usd, partial)
            elif node.kind == "model":
                tokens, cost = node.spent
                if tokens is None and node.span.error is not None:  # refused, and so not billed
                    tokens, cost = 0, 0.0
                tally.spend(tokens, cost, (tokens is None, cost is None))
    return {
        title: sorted(
            (tally.to_dict(name, spends=kind != "tool") for name, tally in tables[kind].items()),
            key=lambda row: (-row["calls"], row["name"]),
        )
        for title, kind in (("models", "model"), ("tools", "tool"), ("agents", "run"))
    }
