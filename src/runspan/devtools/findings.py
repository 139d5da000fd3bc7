"""Finds what went wrong in a run, with no model.

The rules read flat events, the one view that every source can give: a large flat file is examined
straight from its lines. So any field may be missing or of the wrong type, and none is masked yet.
"""

import re
from collections.abc import Sequence

from runspan import conventions as names
from runspan.devtools.outcomes import Finding, raised, settle
from runspan.devtools.rules import RULES
from runspan.events.flat import Event
from runspan.usage.tokens import count

_PATTERNS = [(code, rule.find) for code, rule in RULES.items() if rule.find is not None]
_TRUNCATED = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_FILTERED = (
    *("content_filter", "content_filtered", "refusal", "guardrail_intervened"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
)
_STATUS = r"(?:code|status|http|error)\W{0,3}"
_MODEL_ERRORS = {
    "context_overflow": re.compile(
        r"context[ _]?(?:length|window|size)|(?:prompt|input) is too long|token count.{0,40}exceeds"
    ),
    "model_rate_limit": re.compile(
        _STATUS + r"429\b|rate[ _]?limit|too ?many ?requests|throttl|resource_?exhausted|quota"
    ),
    "model_auth": re.compile(
        _STATUS + r"40[13]\b|authenticat|unauthori[sz]ed|permissiondenied|accessdenied|api[ _-]key"
    ),
}
_BY_HTTP_STATUS = {401: "model_auth", 403: "model_auth", 429: "model_rate_limit"}
_FROM_A_MODEL = re.compile(r"llm|model|openai|anthropic|completion|error code: \d|ratelimiterror")
_LIMIT = re.compile(
    r"runlimit|usagelimit|graphrecursion|budgetexceeded|max[ _]?(?:turns|steps|retry|\w*iterations)"
)
_BAD_ARGUMENTS = re.compile(
    r"\(\) (?:got an unexpected keyword|missing \d+ required)|invalid (?:tool )?arguments"
)


def examine(events: Sequence[Event], failure: Event | None) -> list[Finding]:
    """`events` are in the order that they ended. `failure` is the one that ended the run."""
    found: list[Finding] = []
    uncounted: list[Finding] = []
    refusals: set[str] = set()
    tool_calls: list[int] = []
    model_calls: list[int] = []
    for position, event in enumerate(events):
        kind = event["type"]
        if kind == "llm_call":
            model_calls.append(position)
            if event.get("finish_reason") in ("stop", "tool_calls") and event.get("usage"):
                if event.get("status") in (None, "success"):
                    continue
            finding = _judge_model_call(position, event)
            if finding is not None and finding.code == "unknown_usage":
                uncounted.append(finding)
                continue
        elif kind == "tool_call":
            tool_calls.append(position)
            if event.get("status") in ("success", None):
                continue
            finding = _judge_tool_call(position, event)
        else:
            finding = _judge_other(position, event, found)
        if finding is not None and not _repeats_refusal(finding, refusals):
            found.append(finding)
    if uncounted:
        found.append(first := uncounted[0])
        first.note = f"{len(uncounted)} of {len(model_calls)} replies had no token counts"
    for code, find in _PATTERNS:
        for position, note in find(events, model_calls, tool_calls):
            found.append(Finding(code, position, events[position], note))
    if found:
        settle(found, events, failure)
    return found


def _repeats_refusal(finding: Finding, refusals: set[str]) -> bool:
    """A refusal also fails each step and run that it passes through."""
    message = str(finding.event.get("message"))[:80]
    if finding.event["type"] == names.LIMIT_HIT:
        refusals.add(message)
        return False
    return message in refusals


def _judge_model_call(position: int, event: Event) -> Finding | None:
    status, reason = event.get("status"), event.get("finish_reason")
    reason = reason.lower() if type(reason) is str else None
    if status == names.ERROR:
        return Finding(_model_error_code(event) or "model_error", position, event)
    if reason in _TRUNCATED or reason in _FILTERED:
        code = "reply_truncated" if reason in _TRUNCATED else "reply_filtered"
        return Finding(code, position, event, f"the finish reason is {reason}")
    if names.INTERRUPTED in (status, reason) or was_left_early(event):
        return Finding("stream_interrupted", position, event, "no finish reason arrived")
    if not (event.get("usage") or event.get("operation")):  # a job never has any to ask for
        return Finding("unknown_usage", position, event)
    return None


def was_left_early(event: Event) -> bool:
    """agentmaker has no status: it writes a stream that was left early with nothing known of it."""
    known = event.get("status") or event.get("finish_reason") or event.get("usage")
    return bool(event.get("streamed")) and not known


def _judge_tool_call(position: int, event: Event) -> Finding | None:
    status = event["status"]
    if status in names.FAILED_STATUSES:
        if status != names.ERROR or _BAD_ARGUMENTS.search(_error_text(event)):
            return Finding("invalid_tool_arguments", position, event)
        return Finding("limit_hit" if _is_our_limit(event) else "tool_failed", position, event)
    if status in ("denied", "rejected", "blocked"):
        return Finding("tool_blocked", position, event)
    return Finding("tool_partial", position, event) if status == "partial" else None


def _judge_other(position: int, event: Event, earlier: list[Finding]) -> Finding | None:
    kind, code = event["type"], None
    if kind == names.LIMIT_HIT:
        code = kind
    elif kind == names.RUN_ERROR:
        text, code = _error_text(event), "run_exception"
        if _LIMIT.search(text):
            code = "limit_hit"
        elif _FROM_A_MODEL.search(text) and not any(raised(f, event) for f in earlier[-8:]):
            code = _model_error_code(event) or code  # some writers keep no failed model call
    elif event.get("status") in names.FAILED_STATUSES:
        code = "limit_hit" if _is_our_limit(event) else "step_failed"
    elif kind in ("rag_retrieve", "memory_search") and event.get("hits") in (0, []):
        return Finding("empty_retrieval", position, event)
    elif kind in ("approval_reject", "hook_block"):
        code = "tool_blocked"
    elif kind.endswith(("_failed", "_pending")) and kind in RULES:
        code = kind
    return Finding(code, position, event) if code else None


def _error_text(event: Event) -> str:
    parts = (event.get("error_type"), event.get("message") or event.get("result"))
    return " ".join([part[:2000] for part in parts if type(part) is str]).lower()


def _is_our_limit(event: Event) -> bool:
    return event.get("error_type") == "RunLimitExceeded"


def _model_error_code(event: Event) -> str | None:
    if code := _BY_HTTP_STATUS.get(count(event.get("http_status")) or 0):
        return code
    text = _error_text(event)
    return next((code for code, pattern in _MODEL_ERRORS.items() if pattern.search(text)), None)
