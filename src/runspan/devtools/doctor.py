"""A hook that explains a failed run on the console."""

import asyncio
import sys
import threading
from typing import Any

from runspan.devtools import wording
from runspan.devtools.clients import client_from_environment, diagnosed_by
from runspan.devtools.diagnosis import DiagnosisError, diagnose
from runspan.devtools.rules import ERROR, WARN
from runspan.devtools.sources.base import SpanList
from runspan.devtools.sources.flat import run_spans
from runspan.devtools.tree import TraceRun
from runspan.events.flat import Event
from runspan.recording.handle import Run
from runspan.recording.hooks import Hook
from runspan.spans import Span
from runspan.tracer import Tracer

_MAX_LISTED = 10
_MAX_AT_ONCE = 4
"""Runs that fail while this many are being diagnosed get their findings alone."""


class DoctorHook(Hook):
    """Prints what went wrong, its cause and a fix, when a run raises or ends with findings.

    With no `llm`, it asks `provider`, or the first provider that has a key in the environment.
    With no key either, it prints the findings.
    """

    def __init__(
        self,
        tracer: Tracer | None,
        *,
        llm: Any = None,
        provider: str | None = None,
        model: str | None = None,
        severity: str = ERROR,
    ) -> None:
        if severity not in (ERROR, WARN):
            raise ValueError(f'severity must be "error" or "warn", not {severity!r}')
        self.tracer, self.severity = tracer, severity
        self._llm, self._provider, self._model = llm, provider, model
        self._slots = threading.Semaphore(_MAX_AT_ONCE)
        self._has_warned = False

    def on_run_end(self, run: Run) -> None:
        if not run.spans:
            if not self._has_warned:
                self._has_warned = True
                _say("this run was not recorded: give it the tracer, or call runspan.init()")
            return
        try:
            source = SpanList([*run.spans, *self._nested_spans(run)])
            summary = next((each for each in source.runs() if each.run_id == run.run_id), None)
            if summary and any(self.severity in (WARN, f.severity) for f in summary.findings):
                self._consult(source.load(run.run_id))
        except Exception as error:
            _say(f"diagnosis failed: {type(error).__name__}")

    def _nested_spans(self, run: Run) -> list[Span]:
        """A run keeps only its own steps. Those of the runs inside it are in the tracer."""
        nested: dict[str, list[Event]] = {}
        for event in self.tracer.events if self.tracer else ():
            if event.get("root_run_id") == run.run_id:
                nested.setdefault(str(event.get("run_id")), []).append(event)
        return [span for events in nested.values() for span in run_spans(events, set())]

    def _consult(self, run: TraceRun) -> None:
        try:
            self._llm = self._llm or client_from_environment(self._provider, self._model)
        except DiagnosisError as error:
            _say(f"no model to ask: {error}")
        if self._llm is None or not self._slots.acquire(blocking=False):
            _report(run, None)
            return
        try:
            # Waiting here would stall every other task. asyncio.run() waits for it at the end.
            asyncio.get_running_loop().run_in_executor(None, self._ask, run)
        except RuntimeError:
            self._ask(run)

    def _ask(self, run: TraceRun) -> None:
        try:
            _report(run, self._llm)
        except DiagnosisError as error:
            _say(f"diagnosis of run {run.run_id[:8]} failed: {error}")
        finally:
            self._slots.release()


def _report(run: TraceRun, llm: Any) -> None:
    verdict = diagnose(run, llm)
    ending = "failed" if run.status == "error" else "ended with findings"
    lines = [f"run {run.run_id[:8]} of {run.root.label} {ending}; diagnosed {diagnosed_by(llm)}"]
    if llm is None:
        lines += [
            f"  [{f.severity}] step {f.step_index}, {f.code}: {f.sentence}"
            for f in run.findings[:_MAX_LISTED]
        ]
    _say(*lines, *(f"  {label}: {text}" for label, text in wording.verdict_parts(verdict)))


def _say(*lines: str) -> None:
    text = "Trace Detective: " + "\n".join(map(wording.inert, lines)) + "\n"
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(text.encode(encoding, "replace").decode(encoding), end="", flush=True)
