"""Finds the run of an emitted event, and makes one for agentmaker's when that is not patched.

Its events name their run, but nothing says when it starts or ends.
"""

import sys
import time
import weakref
from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan import process
from runspan.events.flat import latency_ms
from runspan.pipeline.delivery import Pipeline
from runspan.recording.context import Frame, current_frame
from runspan.recording.free_steps import record_event
from runspan.recording.step import Step

_TO_CALL_TOOLS = ("tool_calls", "tool_use")
_lock = process.fork_safe_lock()


def emit(event: Mapping[str, Any], pipeline: Pipeline) -> None:
    frame = current_frame()
    run = frame.run if frame is not None else None
    if run is not None and run.on_event is not None and run.on_event(event, pipeline):
        return
    if run is None and (theirs := _agentmakers_run(event)) and not (frame and frame.muted):
        with _lock:
            # Kept on agentmaker's own record of the run, so as to last exactly as long.
            runs = vars(theirs).setdefault("_runspan_runs", {})
            if pipeline not in runs:
                runs[pipeline] = _EmittedRun(event, frame, pipeline)
                weakref.finalize(theirs, runs[pipeline].end).atexit = False
        runs[pipeline].record(event)
    else:
        record_event(event, frame, pipeline)


def _agentmakers_run(event: object) -> Any:
    """The one that is current, if `event` names it."""
    current = getattr(sys.modules.get("agentmaker.runtime.execution.run_context"), "_current", None)
    theirs = current.get() if current is not None and isinstance(event, Mapping) else None
    return theirs if theirs is not None and event.get("run_id") == theirs.run_id else None  # type: ignore[attr-defined]


class _EmittedRun:
    """A run that ends with the model's answer or an error. Later events still go under it."""

    def __init__(self, first: Mapping[str, Any], outer: Frame | None, pipeline: Pipeline) -> None:
        self._step = step = Step(outer, pipeline)
        self._last_ns = max(1, time.time_ns() - round(latency_ms(first) * 1e6))
        attributes = {names.OPERATION: names.INVOKE_AGENT, **names.OUTERMOST_MARKS}
        attributes[names.RUN_ID] = step.cleaner.unique_identifier(first["run_id"])
        step.track()
        if step.records:
            step.open(names.INVOKE_AGENT, attributes, start_ns=self._last_ns)

    def record(self, event: Mapping[str, Any]) -> None:
        self._last_ns = record_event(event, self._step, self._step.pipeline, self._last_ns)
        asks_for_more = event.get("has_tool_calls", event.get("finish_reason") in _TO_CALL_TOOLS)
        is_answer = event.get("type") == names.LLM_CALL and not asks_for_more
        if event.get("type") == names.RUN_ERROR or (is_answer and "origin" not in event):
            self.end()

    def end(self) -> None:
        self._step.end(end_ns=self._last_ns)
