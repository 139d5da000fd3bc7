"""Numbers, outcomes and verdicts as text that is safe to print."""

import re
from datetime import datetime

from runspan.devtools.diagnosis import TraceDiagnosis
from runspan.devtools.summary import RunSummary

# Control codes, line separators, and the marks that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: object) -> str:
    """One line in which no escape code takes effect."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def duration(ms: float) -> str:
    if ms < 1:
        return "<1 ms" if ms else "0 ms"
    if ms < 999.5:
        return f"{ms:.0f} ms"
    if ms < 60_000:
        return f"{ms / 1000:.{2 if ms < 9995 else 1}f} s"
    minutes, seconds = divmod(round(ms / 1000), 60)
    return f"{minutes}m {seconds:02}s" if minutes < 60 else f"{minutes // 60}h {minutes % 60:02}m"


def tokens(count: int | None, partial: bool = False) -> str:
    """`?` is unknown, and `+` marks a total that leaves some calls out."""
    return "?" if count is None else f"{count:,}{'+' * partial}"


def dollars(cost: float | None, partial: bool = False) -> str:
    if cost is None:
        return "?"
    if 0 < cost < 5e-7 and not partial:
        return "<$0.000001"
    digits = 0 if cost == 0 else 2 if cost >= 1 else 4 if cost >= 0.001 else 6
    return f"${cost:,.{digits}f}{'+' * partial}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def started(run: RunSummary, pattern: str = "%Y-%m-%d %H:%M:%S") -> str:
    if run.start_ns is None:
        return ""
    return datetime.fromtimestamp(run.start_ns / 1e9).strftime(pattern)


def outcome(run: RunSummary) -> str:
    if run.status == "error":
        return "error"
    return run.state if run.state in ("interrupted", "unfinished", "partial") else "ok"


def verdict_parts(verdict: TraceDiagnosis) -> list[tuple[str, str]]:
    parts = [
        ("First bad step", verdict.first_bad_step),
        ("Verdict" if verdict.healthy else "What went wrong", verdict.what_went_wrong),
        ("Cause", verdict.root_cause),
        ("Fix", verdict.suggested_fix),
        ("Confidence", verdict.confidence),
    ]
    return [(label, inert(text)) for label, text in parts if text not in (None, "")]
