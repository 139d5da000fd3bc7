"""Gives one tree to events that name their run, and come with no run around them.

That is all that agentmaker tells a tracer: nothing says when its run starts or ends.
"""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from runspan import conventions as names
from runspan import process
from runspan.events.flat import latency_ms
from runspan.recording.context import Frame
from runspan.recording.step import Step

if TYPE_CHECKING:
    from runspan.recording.tracer import Tracer

MAX_RUNS = 1000
_TO_CALL_TOOLS = ("tool_calls", "tool_use")

_lock = threading.RLock()
_runs: dict[tuple[Tracer, str], EmittedRun] = {}


class EmittedRun(Step):
    """It ends with the model's answer or the run's error. Later events still go under it."""

    def __init__(self, run_id: str, start_ns: int, outer: Frame | None, tracer: Tracer) -> None:
        super().__init__(outer, tracer)
        self._last_ns = start_ns
        self.track()
        attributes = {names.OPERATION: names.INVOKE_AGENT, names.OUTERMOST_RUN: True}
        attributes[names.RUN_ID] = self.cleaner.unique_identifier(run_id)
        self.open(names.INVOKE_AGENT, attributes, start_ns=start_ns)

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
    run_id = event.get("run_id")
    if tracer is None or type(run_id) is not str or "step_index" not in event:
        return None
    if outer is not None and (outer.run is not None or outer.muted):
        return None
    with _lock:
        run = _runs.pop((tracer, run_id), None)
        if run is None:
            start_ns = max(1, end_ns - round(latency_ms(event) * 1e6))
            run = EmittedRun(run_id, start_ns, outer, tracer)
        _runs[tracer, run_id] = run
        oldest = _runs.pop(next(iter(_runs))) if len(_runs) > MAX_RUNS else None
    if oldest is not None:
        oldest.end(interrupted=True)
    return run


def _forget_runs() -> None:
    global _lock
    _lock = threading.RLock()
    _runs.clear()


process.around_fork(child=_forget_runs)
