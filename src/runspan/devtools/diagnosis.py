"""A verdict on a run: from its findings alone, or from a model that reads them."""

import contextvars
import json
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from threading import Thread
from typing import Any, Literal

from runspan.devtools import prompt
from runspan.devtools.masking import quote
from runspan.devtools.outcomes import FATAL, RECOVERED
from runspan.devtools.sources.opening import Given, open_source
from runspan.devtools.tree import TraceRun
from runspan.guard import RunspanError, logger

TIMEOUT_SECONDS = 120.0
_CONFIDENCES = ("low", "medium", "high")
_TEXTS = ("what_went_wrong", "root_cause", "suggested_fix")
_MAX_REPLY = 20_000
_MAX_TEXT = 2000


class DiagnosisError(RunspanError):
    """The model could not be asked, or gave no usable answer."""


@dataclass(frozen=True, slots=True)
class TraceDiagnosis:
    healthy: bool
    first_bad_step: int | None
    """A `step_index` of the run."""
    what_went_wrong: str
    root_cause: str
    suggested_fix: str
    confidence: Literal["low", "medium", "high"]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def diagnose_trace(
    source: Given, llm: Any = None, *, run_id: str | None = None
) -> tuple[TraceRun, TraceDiagnosis]:
    """Diagnose that run, or the latest, of a trace's text, a path or a list of events."""
    with open_source(source) as opened:
        run = opened.load(run_id)
        if report := opened.damage_report():
            logger.warning("runspan: %s", report)
    return run, diagnose(run, llm)


def diagnose(run: TraceRun, llm: Any = None) -> TraceDiagnosis:
    """`llm` is an `LLMClient`, a `ScriptedLLM`, or None for a verdict from the findings."""
    if llm is None:
        return _from_findings(run)
    # A thread of its own has no event loop to clash with, and no run whose limits it could spend.
    verdict: Future[TraceDiagnosis] = Future()
    work = (_ask_in_thread, run, llm, verdict)
    Thread(target=contextvars.Context().run, args=work, name="runspan doctor", daemon=True).start()
    try:
        return verdict.result(TIMEOUT_SECONDS)
    except TimeoutError:
        raise DiagnosisError(f"the model did not answer in {TIMEOUT_SECONDS:g} seconds") from None


def _from_findings(run: TraceRun) -> TraceDiagnosis:
    first = run.first_bad
    if first is None:
        ended = {"unfinished": "has not ended, or was killed", "interrupted": "was interrupted"}
        ended["partial"] = "has lost steps to the store's size limit"
        note = f" The run {ended[run.state]}." if run.state in ended else ""
        what = f"No {'remaining ' * (run.state == 'partial')}step went wrong.{note}"
        return TraceDiagnosis(True, None, what, "", "", "low" if note else "medium")
    what = first.sentence
    last = next((each for each in reversed(run.findings) if each.outcome == FATAL), None)
    if first.outcome == RECOVERED and last is None:
        what += ". The run recovered."
    elif last is not None and last is not first:
        what += f". {last.title}."
    step = prompt.own_step(run, run.steps[first.position])
    confidence: Any = (
        "high" if first.outcome == FATAL else "medium" if first.outcome or last else "low"
    )
    return TraceDiagnosis(False, step, what, first.cause, first.fix, confidence)


def _ask_in_thread(run: TraceRun, llm: Any, verdict: Future[TraceDiagnosis]) -> None:
    import asyncio

    from runspan.recording.context import suppress

    try:
        with suppress():
            verdict.set_result(asyncio.run(_ask(run, llm)))
    except DiagnosisError as error:
        verdict.set_exception(error)
    except Exception as error:
        key = getattr(llm, "_api_key", None)  # a server may quote it, in a form that no rule knows
        said = str(error).replace(key, "***") if type(key) is str and len(key) > 8 else str(error)
        verdict.set_exception(
            DiagnosisError(f"the model call failed: {type(error).__name__}: {quote(said)}")
        )


async def _ask(run: TraceRun, llm: Any) -> TraceDiagnosis:
    messages = [
        {"role": "system", "content": prompt.INSTRUCTIONS},
        {"role": "user", "content": prompt.describe(run)},
    ]
    steps = {prompt.own_step(run, node) for node in run.steps}
    for _ in range(2):
        reply = str((await llm.chat(messages)).content or "")
        try:
            return _validated(reply, steps)
        except ValueError as error:
            problem = str(error)
        messages = [
            *messages,
            {"role": "assistant", "content": quote(reply, _MAX_TEXT) or "(nothing)"},
            {"role": "user", "content": f"That cannot be used: {problem}. Send the JSON object."},
        ]
    raise DiagnosisError(f"the model gave no valid diagnosis in two tries: {problem}")


def _validated(reply: str, steps: set[int | None]) -> TraceDiagnosis:
    # Models wrap their JSON in fences or remarks, and some think aloud first.
    text = reply[-_MAX_REPLY:].rpartition("</think>")[2]
    try:
        fields, _ = json.JSONDecoder(strict=False).raw_decode(text, text.index("{"))
    except (ValueError, RecursionError):
        raise ValueError("it holds no JSON object") from None
    healthy, step = fields.get("healthy"), fields.get("first_bad_step")
    confidence: Any = str(fields.get("confidence")).lower()
    if type(healthy) is not bool:
        raise ValueError('"healthy" must be true or false')
    if step is not None and (type(step) is not int or step not in steps):
        raise ValueError('"first_bad_step" must be the number of a step in the run, or null')
    if confidence not in _CONFIDENCES:
        raise ValueError('"confidence" must be "low", "medium" or "high"')
    texts = [fields.get(key) or "" if healthy else fields.get(key) for key in _TEXTS]
    for key, given in zip(_TEXTS, texts, strict=True):
        if type(given) is not str:
            raise ValueError(f'"{key}" must be text')
    what, cause, fix = (quote(given, _MAX_TEXT) for given in texts)
    return TraceDiagnosis(healthy, None if healthy else step, what, cause, fix, confidence)
