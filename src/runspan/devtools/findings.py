"""Finds what went wrong in a run, with no model.

The rules read flat events, the one view that every source can give: a large flat file is examined
straight from its lines. So any field may be missing or of the wrong type, and none is masked yet.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

import orjson

from runspan import conventions as names
from runspan.devtools.masking import mask_name, quote
from runspan.devtools.rules import ERROR, RULES
from runspan.events.flat import Event
from runspan.usage.tokens import count

FATAL: Final = "fatal"
RECOVERED: Final = "recovered"
UNRESOLVED: Final = "unresolved"

LOOP_WITH_SAME_RESULT = 3
LOOP_WITH_ANY_RESULT = 5
STORM_RETRIES = 3
GROWTH_FACTOR = 4
GROWTH_TOKENS = 8000

_TRUNCATED = ("length", "max_tokens", "max_output_tokens", "model_context_window_exceeded")
_FILTERED = (
    *("content_filter", "content_filtered", "refusal", "guardrail_intervened"),
    *("safety", "recitation", "blocklist", "prohibited_content", "spii"),
)
_SUBJECTS = {
    "run_exception": ("error_type", "an exception"),
    "model_error": ("model", "the model"),
    "step_failed": ("type", "event"),
}
_SORTED = orjson.OPT_SORT_KEYS
_CALLS = (names.LLM_CALL, names.TOOL_CALL)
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


@dataclass(slots=True)
class Finding:
    """One thing that went wrong at one step. Its text is masked as it is read."""

    code: str
    position: int
    """The step's place among all steps of the run, in the order that they ended, from 0."""
    _event: Event
    _note: str = ""
    outcome: str | None = None
    """For an error: `fatal`, `recovered`, or `unresolved` if the run just ended after it."""

    @property
    def severity(self) -> str:
        return RULES[self.code].severity

    @property
    def step_index(self) -> int:
        """Counted within `run_id`, which may be a nested run."""
        index = count(self._event.get("step_index"))
        return self.position + 1 if index is None else index

    @property
    def run_id(self) -> str | None:
        return self._event.get("run_id")

    @property
    def span_id(self) -> str | None:
        return self._event.get("span_id")

    @property
    def title(self) -> str:
        title, get = RULES[self.code].title, self._event.get
        if "{}" not in title:
            return title
        field, unknown = _SUBJECTS.get(self.code, ("tool", "call"))
        return title.format(mask_name(get(field) or get("tool_name")) or unknown)

    @property
    def evidence(self) -> str:
        get = self._event.get
        if self._note:
            said = self._note
        elif get("error_type") and get("error_type") != "_OTHER":
            said = ": ".join(quote(part) for part in (get("error_type"), get("message")) if part)
        else:
            texts = (get(key) for key in ("message", "error", "reason", "result", "query"))
            said = quote(next(filter(None, texts), None) or get("status") or get("type"))
        if get("type") == names.TOOL_CALL and get("params"):
            return f"{said} (arguments: {quote(get('params'))})"
        return said

    @property
    def cause(self) -> str:
        return RULES[self.code].cause

    @property
    def fix(self) -> str:
        return RULES[self.code].fix

    def to_brief_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": RULES[self.code].severity,
            "step_index": self.step_index,
            "title": self.title,
            "outcome": self.outcome,
        }

    def to_dict(self) -> dict[str, Any]:
        return self.to_brief_dict() | {
            "run_id": self.run_id,
            "span_id": self.span_id,
            "evidence": self.evidence,
            "cause": self.cause,
            "fix": self.fix,
        }

    def __repr__(self) -> str:
        return f"<Finding {self.code} at step {self.step_index}>"


def examine(events: Sequence[Event], failure: Event | None) -> list[Finding]:
    """`events` are in the order that they ended. `failure` is the one that ended the run."""
    found: list[Finding] = []
    uncounted: list[Finding] = []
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
        if finding is not None:
            found.append(finding)
    if uncounted:
        found.append(first := uncounted[0])
        first._note = f"{len(uncounted)} of {len(model_calls)} replies had no token counts"
    if len(tool_calls) >= LOOP_WITH_SAME_RESULT:
        found += _loops(events, tool_calls)
    if model_calls:
        found += _model_trends(events, model_calls)
    if found:
        _settle(found, events, failure)
    return found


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
    if not event.get("usage"):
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
    if kind == names.RUN_ERROR:
        text, code = _error_text(event), "run_exception"
        if _LIMIT.search(text):
            code = "limit_hit"
        elif _FROM_A_MODEL.search(text) and not any(_raised(f, event) for f in earlier[-8:]):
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


def _loops(events: Sequence[Event], tool_calls: list[int]) -> list[Finding]:
    alike: dict[bytes, list[int]] = {}
    for position in tool_calls:
        get = events[position].get
        if (arguments := get("params")) is not None:
            try:
                call = orjson.dumps((get("run_id"), get("tool"), arguments), None, _SORTED)
            except orjson.JSONEncodeError:  # too deep, or text that UTF-8 cannot hold
                continue
            alike.setdefault(call, []).append(position)
    loops = []
    for positions in alike.values():
        if len(positions) >= LOOP_WITH_SAME_RESULT:
            results = [events[at].get("result") for at in positions[:LOOP_WITH_ANY_RESULT]]
            stuck = results.count(results[-1]) >= LOOP_WITH_SAME_RESULT
            if stuck or len(positions) >= LOOP_WITH_ANY_RESULT:
                note = f"the same call was made {len(positions)} times"
                loops.append(Finding("repeated_call", positions[1], events[positions[1]], note))
    return loops


def _model_trends(events: Sequence[Event], model_calls: list[int]) -> list[Finding]:
    """Retries that pile up, and prompts that outgrow the first."""
    found = []
    retries, first_retried, largest = 0, -1, 0
    for position in model_calls:
        event = events[position]
        if "retries" in event or event.get("status") == "error":
            retries += count(event.get("retries")) or 0
            retries += event.get("status") == "error" and position != model_calls[-1]
            first_retried = position if first_retried < 0 else first_retried
        elif type(usage := event.get("usage")) is dict:
            size = usage.get("prompt_tokens")
            if type(size) is int and size > largest:
                largest = size
    if retries >= STORM_RETRIES:
        note = f"{retries} attempts failed and were made again"
        found.append(Finding("retry_storm", first_retried, events[first_retried], note))
    if largest >= GROWTH_TOKENS:
        found += _growth(events, model_calls)
    return found


def _growth(events: Sequence[Event], model_calls: list[int]) -> list[Finding]:
    recent: dict[tuple[str | None, str | None], list[int]] = {}
    for position in model_calls:
        event = events[position]
        usage = event.get("usage")
        if type(usage) is dict and (size := count(usage.get("prompt_tokens"))):
            conversation = (mask_name(event.get("run_id")), mask_name(event.get("model")))
            sizes = recent.setdefault(conversation, [])
            before = min(sizes[-3:], default=size)
            if size >= GROWTH_FACTOR * before and size - before >= GROWTH_TOKENS:
                note = f"the prompt went from {before:,} to {size:,} tokens"
                return [Finding("context_growth", position, event, note)]
            sizes.append(size)
    return []


def _raised(finding: Finding, failure: Event) -> bool:
    """Whether `failure` is the error of the finding's step, passed up as it was or wrapped."""
    message, outer = finding._event.get("message"), failure.get("message")
    if type(message) is not str or type(outer) is not str:
        return False
    if message:
        return message[:80] in outer[:2000]
    return not outer and finding._event.get("error_type") == failure.get("error_type")


def _settle(found: list[Finding], events: Sequence[Event], failure: Event | None) -> None:
    """Put the findings in order, and tell the errors that the run got past from the rest."""
    found.sort(key=lambda finding: finding.position)
    errors = [finding for finding in found if RULES[finding.code].severity == ERROR]
    if not errors:
        return
    # A run has got past an error once the model has answered again, or the same tool has worked.
    bad = {finding.position for finding in errors}
    answered = -1
    worked: dict[str | None, int] = {}
    for position in range(len(events) - 1, errors[0].position, -1):
        event = events[position]
        if position not in bad and event["type"] in _CALLS:
            if event["type"] == names.LLM_CALL:
                answered = position
                break
            worked.setdefault(mask_name(event.get("tool")), position)
    for finding in errors:
        position, event = finding.position, finding._event
        if position < answered or (
            event["type"] == names.TOOL_CALL
            and position < worked.get(mask_name(event.get("tool")), -1)
        ):
            finding.outcome = RECOVERED
        else:
            finding.outcome = UNRESOLVED if failure is None else FATAL
    if failure is not None:
        # A call in parallel may have succeeded after the one that sank the run.
        steps = [finding for finding in errors if finding._event is not failure]
        for finding in errors:
            if finding._event is failure:
                finding.outcome = FATAL
        if source := next((each for each in reversed(steps) if _raised(each, failure)), None):
            source.outcome = FATAL
            for finding in steps:
                if finding.outcome == FATAL and finding._event["type"] == names.TOOL_CALL:
                    if not _raised(finding, failure):
                        finding.outcome = RECOVERED


def first_bad(findings: Sequence[Finding]) -> Finding | None:
    """The finding to read first: the start of what sank the run, else the first real trouble."""
    fatal = next((finding for finding in findings if finding.outcome == FATAL), None)
    if fatal is not None:
        return _lead_up(fatal, findings) or fatal
    for outcome in (UNRESOLVED, RECOVERED):
        if error := next((finding for finding in findings if finding.outcome == outcome), None):
            return error
    return next((finding for finding in findings if finding.code != "unknown_usage"), None)


def _lead_up(fatal: Finding, findings: Sequence[Finding]) -> Finding | None:
    """A limit or a full context is only where the trouble showed. It may have begun earlier."""
    earlier = [finding for finding in findings if finding.position < fatal.position]
    if fatal.code == "context_overflow":
        return next((finding for finding in earlier if finding.code == "context_growth"), None)
    if not any(each.code == "limit_hit" and each.outcome == FATAL for each in findings):
        return None
    failures = [(each.code, each.title) for each in findings if each.severity == ERROR]
    repeated = {failure for failure, times in Counter(failures).items() if times > 1}
    for finding in earlier:
        if finding.code in ("repeated_call", "retry_storm", "context_growth"):
            return finding
        if finding.code != "limit_hit" and (finding.code, finding.title) in repeated:
            return finding
    return None
