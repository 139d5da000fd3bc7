"""agentmaker's own events.

An agent that is given a runspan `Tracer` emits one after each call. Those are dropped where the
call has its span already.
"""

import functools
from typing import Any

from agentmaker.runtime.execution.run_context import current_run_id

from runspan import conventions as names
from runspan.pipeline.delivery import Pipeline
from runspan.recording import context
from runspan.recording.context import current_frame, pipeline_for
from runspan.recording.free_steps import record_event
from runspan.usage.tokens import as_dict


def ours(tracer: object) -> Pipeline | None:
    return tracer if isinstance(tracer, Pipeline) else None


class _Relay:
    """Stands in for a tracer of ours while agentmaker makes a call that has a span already."""

    def __init__(self, tracer: Any) -> None:
        self._tracer = tracer

    def emit(self, event: Any) -> None:
        if not record(event, self._tracer):
            self._tracer.emit(event)


def relayed(tracer: object) -> object:
    return _Relay(tracer) if ours(tracer) else tracer


def record(event: Any, tracer: Pipeline | None) -> bool:
    """Record an event of agentmaker's, unless it is known already. False if it is not one."""
    fields, frame = as_dict(event), current_frame()
    kind, run = fields.get("type"), frame.run if frame is not None else None
    in_agent = run is not None and run.on_event is record
    if fields.get("run_id") != current_run_id() or not fields:
        return False
    # A tool call that a gate stopped never ran, and has no latency.
    if kind in (names.LLM_CALL, names.TOOL_CALL) and "latency_ms" in fields:
        has_span = tracer is pipeline_for(frame) or (run is None and kind == names.LLM_CALL)
        if not has_span:
            record_event(event, None, tracer)  # apart from the run, which has counted it
        return True
    if in_agent and kind != names.RUN_ERROR:  # which the run's own span will say
        # agentmaker numbers a nested agent's steps as its parent's.
        own = {key: value for key, value in fields.items() if key not in ("run_id", "step_index")}
        record_event(own, frame, tracer)
    return in_agent


def listening(trace: Any) -> Any:
    """Gives the run what its agent has to say, such as a denied tool, whatever its tracer."""

    @functools.wraps(trace)
    def listen(harness: Any, event: Any) -> Any:
        tracer, frame = ours(harness.tracer), current_frame()
        if context.is_idle() or isinstance(harness.tracer, _Relay):
            return trace(harness, event)
        if not record(event, tracer or pipeline_for(frame)) or tracer is None:
            return trace(harness, event)
        return None

    return listen
