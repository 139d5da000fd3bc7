"""Gives one tree to the events that agentmaker emits when it has not been patched.

They name their run, but nothing says when it starts or ends.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runspan import conventions as names
from runspan import process
from runspan.events.flat import latency_ms
from runspan.recording.context import Frame
from runspan.recording.step import Step

if TYPE_CHECKING:
    from runspan.recording.tracer import Tracer

_ROUNDING_NS = 1_000_000
_TO_CALL_TOOLS = ("tool_calls", "tool_use")

_lock = process.Lock()


class EmittedRun(Step):
    """It ends with the model's answer or the run's error. Later events still go under it."""

    def __init__(self, run_id: str, start_ns: int, outer: Frame | None, tracer: Tracer) -> None:
        super().__init__(outer, tracer)
        self._last_ns = start_ns
        self.track()
        attributes = {names.OPERATION: names.INVOKE_AGENT, names.OUTERMOST_RUN: True}
        attributes[names.RUN_ID] = self.cleaner.unique_identifier(run_id)
        self.open(names.INVOKE_AGENT, attributes, start_ns=start_ns)

    def start_of_step(self, start_ns: int) -> int:
        """Latencies are rounded to a millisecond, which must not put a step before the last."""
        return self._last_ns + 1 if 0 <= self._last_ns - start_ns < _ROUNDING_NS else start_ns

    def after(self, event: Mapping[str, Any], end_ns: int) -> None:
        self._last_ns = end_ns
        asks_for_more = event.get("has_tool_calls", event.get("finish_reason") in _TO_CALL_TOOLS)
        is_answer = event.get("type") == names.LLM_CALL and not asks_for_more
        if event.get("type") == names.RUN_ERROR or (is_answer and "origin" not in event):
            self.end()

    def end(
        self, error: BaseException | None = None, *, interrupted: bool = False, end_ns: int = 0
    ) -> None:
        super().end(interrupted=interrupted, end_ns=self._last_ns)


def run_named_by(
    event: Mapping[str, Any], outer: Frame | None, tracer: Tracer | None, end_ns: int
) -> EmittedRun | None:
    """The stand-in for the agentmaker run that is emitting `event`, if there is one."""
    current = getattr(sys.modules.get("agentmaker.runtime.execution.run_context"), "_current", None)
    theirs = current.get() if current is not None else None
    if theirs is None or tracer is None or event.get("run_id") != theirs.run_id:
        return None
    if outer is not None and (outer.run is not None or outer.muted):
        return None
    with _lock:
        # Kept on agentmaker's own record of the run, so as to last exactly as long.
        runs: dict[Tracer, EmittedRun] = vars(theirs).setdefault("_runspan_runs", {})
        if tracer not in runs:
            start_ns = max(1, end_ns - round(latency_ms(event) * 1e6))
            runs[tracer] = EmittedRun(theirs.run_id, start_ns, outer, tracer)
            weakref.finalize(theirs, runs[tracer].end).atexit = False
        return runs[tracer]
