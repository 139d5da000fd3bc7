"""A finding, whether the run got past it, and which one to read first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from runspan import conventions as names
from runspan.devtools.masking import mask_name, quote, quote_ends
from runspan.devtools.rules import ERROR, RULES
from runspan.events.flat import Event
from runspan.usage.tokens import count

FATAL: Final = "fatal"
RECOVERED: Final = "recovered"
UNRESOLVED: Final = "unresolved"

_SUBJECTS = {
    "run_exception": ("error_type", "an exception"),
    "model_error": ("model", "the model"),
    "step_failed": ("type", "event"),
}
_CALLS = (names.LLM_CALL, names.TOOL_CALL)


@dataclass(slots=True)
class Finding:
    """One thing that went wrong at one step. Its text is masked as it is read."""

    code: str
    position: int
    """The step's place among all steps of the run, in the order that they ended, from 0."""
    event: Event
    """Masked only in a loaded run."""
    note: str = ""
    outcome: str | None = None
    """For an error: `fatal`, `recovered`, or `unresolved` if the run just ended after it."""

    @property
    def severity(self) -> str:
        return RULES[self.code].severity

    @property
    def step_index(self) -> int:
        """Counted within `run_id`, which may be a nested run."""
        index = count(self.event.get("step_index"))
        return self.position + 1 if index is None else index

    @property
    def run_id(self) -> str | None:
        return self.event.get("run_id")

    @property
    def span_id(self) -> str | None:
        return self.event.get("span_id")

    @property
    def title(self) -> str:
        title, get = RULES[self.code].title, self.event.get
        if "{}" not in title:
            return title
        field, unknown = _SUBJECTS.get(self.code, ("tool", "call"))
        return title.format(mask_name(get(field) or get("tool_name")) or unknown)

    @property
    def evidence(self) -> str:
        get = self.event.get
        if self.note:
            said = self.note
        elif get("error_type") and get("error_type") not in ("_OTHER", names.MCP_TOOL_ERROR):
            said = ": ".join(map(quote_ends, filter(None, (get("error_type"), get("message")))))
        else:
            texts = (get(key) for key in ("message", "error", "reason", "result", "query"))
            said = quote_ends(next(filter(None, texts), None) or get("status") or get("type"))
        if get("type") == names.TOOL_CALL and get("params"):
            return f"{said} (arguments: {quote(get('params'))})"
        return said

    @property
    def sentence(self) -> str:
        """The title and the evidence, without naming an exception twice."""
        title, evidence = self.title, self.evidence
        if self.code == "run_exception":
            evidence = evidence.removeprefix(title.rpartition(" ")[2]).removeprefix(": ")
        return f"{title}: {evidence}" if evidence else title

    @property
    def cause(self) -> str:
        return RULES[self.code].cause

    @property
    def fix(self) -> str:
        return RULES[self.code].fix

    def to_brief_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "severity": self.severity,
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


def raised(finding: Finding, failure: Event) -> bool:
    """Whether `failure` is the error of the finding's step, passed up as it was or wrapped."""
    message, outer = finding.event.get("message"), failure.get("message")
    if type(message) is not str or type(outer) is not str:
        return False
    if message:
        return message[:80] in outer[:2000]
    return not outer and finding.event.get("error_type") == failure.get("error_type")


def settle(found: list[Finding], events: Sequence[Event], failure: Event | None) -> None:
    """Put the findings in order, and tell the errors that the run got past from the rest."""
    found.sort(key=lambda finding: finding.position)
    errors = [finding for finding in found if finding.severity == ERROR]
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
        position, event = finding.position, finding.event
        if event is failure:
            finding.outcome = FATAL
        elif position < answered or (
            event["type"] == names.TOOL_CALL
            and position < worked.get(mask_name(event.get("tool")), -1)
        ):
            finding.outcome = RECOVERED
        else:
            finding.outcome = UNRESOLVED if failure is None else FATAL
    if failure is not None:
        # A call in parallel may have succeeded after the one that sank the run.
        steps = [finding for finding in errors if finding.event is not failure]
        if source := next((each for each in reversed(steps) if raised(each, failure)), None):
            source.outcome = FATAL
            for finding in steps:
                if finding.outcome == FATAL and finding.event["type"] == names.TOOL_CALL:
                    if not raised(finding, failure):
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


def by_importance(findings: Sequence[Finding]) -> list[Finding]:
    """The first bad one, then those that sank the run, other errors, and warnings."""
    first = first_bad(findings)
    return sorted(findings, key=lambda f: (f is not first, f.outcome != FATAL, f.severity != ERROR))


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
