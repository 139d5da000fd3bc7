"""A run as the page draws it: a line for the list, a row for each step, and a verdict."""

from runspan import conventions as names
from runspan.devtools import wording
from runspan.devtools.diagnosis import TraceDiagnosis, diagnose
from runspan.devtools.outcomes import RECOVERED, by_importance
from runspan.devtools.prompt import own_step
from runspan.devtools.rules import ERROR
from runspan.devtools.summary import RunSummary
from runspan.devtools.tree import Node, TraceRun
from runspan.devtools.web.step_detail import View, milliseconds, reply_text, retries

MAX_SEARCHED = 2000
"""Characters of each value that the page's search looks through."""
_SEARCHED = (
    *(names.TOOL_ARGUMENTS, names.TOOL_RESULT, names.FIELDS),
    *(names.RUN_QUERY, names.RUN_REPLY, names.OUTPUT_MESSAGES, names.ERROR_TYPE),
)
_KINDS = {"retrieval": "search", "step": "other", "span": "other"}


def run_line(run: RunSummary) -> View:
    outcome, tone = _outcome(run)
    nameless = "Calls outside a run" if run.state == "no_run" else f"Run {run.run_id[:8]}"
    return {
        "id": run.run_id,
        "name": run.agent or nameless,
        "query": run.query,
        "gist": run.first_bad.title if run.first_bad else run.model,
        "outcome": outcome,
        "tone": tone,
        "started": None if run.start_ns is None else run.start_ns // 10**6,
        "duration": run.duration_ms,
        "model_calls": run.llm_calls,
        "tool_calls": run.tool_calls,
        "tokens": run.total_tokens,
        "tokens_partial": run.usage_partial,
        "cost": run.cost_usd,
        "cost_partial": run.cost_partial,
    }


def _outcome(run: RunSummary) -> tuple[str, str]:
    outcome = wording.outcome(run)
    if outcome == "error" and run.state == "partial":
        return "Failed, partial", "error"
    if outcome != "ok":
        return ("Failed", "error") if outcome == "error" else (outcome.capitalize(), "open")
    if errors := [finding for finding in run.findings if finding.severity == ERROR]:
        recovered = all(finding.outcome == RECOVERED for finding in errors)
        return "Recovered" if recovered else "Ended with errors", "warn"
    return ("Warnings", "warn") if run.findings else ("Succeeded", "ok")


def run_view(run: TraceRun) -> View:
    line, rows = run_line(run), _rows(run)
    # The run's own totals may cover calls that left no span.
    rows[0] |= {key: value for key, value in line.items() if key.startswith(("tokens", "cost"))}
    rows[0]["name"] = line["name"]
    return line | {
        "steps": rows,
        "verdict": _first_verdict(run),
        "findings": [
            {
                "step": run.steps[finding.position].span.span_id,
                "severity": finding.severity,
                "title": finding.title,
                "evidence": finding.evidence,
                "fix": finding.fix,
                "recovered": finding.outcome == RECOVERED,
            }
            for finding in by_importance(run.findings)
        ],
    }


def _rows(run: TraceRun) -> list[View]:
    positions: dict[Node | None, int] = {node: at for at, node in enumerate(run.nodes)}
    origin_ns = min(node.span.start_ns for node in run.nodes)
    rows = [_row(node, positions.get(node.parent), origin_ns) for node in run.nodes]
    for row in reversed(rows[1:]):
        above = rows[row["parent"]]
        for figure in ("tokens", "cost"):
            if row[figure] is not None:
                above[figure] = (above[figure] or 0) + row[figure]
            above[f"{figure}_partial"] |= row[f"{figure}_partial"]
    return rows


def _row(node: Node, parent: int | None, origin_ns: int) -> View:
    span, kind = node.span, node.kind
    tokens, cost = node.spent
    failed = span.error is not None
    billed = kind == "model" and (tokens is not None or not failed)
    severities = {finding.severity for finding in node.findings}
    searched = [span.error, *map(span.attributes.get, _SEARCHED)]
    searched += [finding.title for finding in node.findings]
    return {
        "id": span.span_id,
        "parent": parent,
        "kind": _KINDS.get(kind, kind),
        "name": node.label,
        "number": None if span.is_run else node.step_index,
        "status": "unfinished" if node.state == "unfinished" else span.status,
        "failed": failed,
        "severity": ERROR if ERROR in severities else next(iter(severities), None),
        "preview": (span.error or reply_text(span))[:200] or node.detail,
        "text": " ".join(str(value)[:MAX_SEARCHED] for value in searched if value),
        "start": (span.start_ns - origin_ns) / 1e6,
        "duration": max(span.duration_ms, 0),
        "first_chunk": milliseconds(span.attributes.get(names.TIME_TO_FIRST_CHUNK)),
        "backoffs": [((at - origin_ns) / 1e6, wait) for at, wait, _ in retries(span)],
        "tokens": tokens,
        "tokens_partial": billed and tokens is None,
        "cost": cost,
        "cost_partial": billed and cost is None,
    }


def _first_verdict(run: TraceRun) -> View:
    diagnosis = diagnose(run)
    headline = run.first_bad.title if run.first_bad else diagnosis.what_went_wrong.rstrip(".")
    return verdict_view(run, diagnosis, headline) | {"what": None}


def verdict_view(run: TraceRun, diagnosis: TraceDiagnosis, headline: str) -> View:
    tone = {"error": "error", "ok": "ok"}.get(wording.outcome(run), "open")
    if tone != "error" and not diagnosis.healthy:
        tone = "warn"
    step = _blamed(run, diagnosis.first_bad_step)
    return {
        "tone": tone,
        "headline": headline,
        "what": diagnosis.what_went_wrong,
        "cause": diagnosis.root_cause,
        "fix": diagnosis.suggested_fix,
        "step": None if step is None else step.span.span_id,
    }


def _blamed(run: TraceRun, number: int | None) -> Node | None:
    """A diagnosis counts the outer run's steps; the findings may know the nested one within."""
    if number is None:
        return None
    likeliest = [run.steps[run.first_bad.position]] if run.first_bad else []
    own = [node for node in run.steps if node.run_id == run.run_id]
    return next(
        (node for node in likeliest + own + run.steps if own_step(run, node) == number), None
    )
