"""The OpenAI Agents SDK: agents, handoffs and guardrails.

No trace processor is added. The SDK calls processors only while its own tracing, which uploads to
OpenAI, is on, and a user who turns that off must not lose this.
"""

import sys
import weakref
from dataclasses import dataclass, field
from typing import Any

from runspan.budget.limits import RunStopped
from runspan.instrumentation.driver import adapting
from runspan.instrumentation.frameworks.openai_agents_calls import CALL_PATCHES
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    in_framework,
    source_of,
    stage,
)
from runspan.instrumentation.patching import Patch, Wrap
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step, refusal_at
from runspan.usage.tokens import as_dict, as_list

_groups: weakref.WeakKeyDictionary[Any, object] = weakref.WeakKeyDictionary()
"""The `group_id` of each of the SDK's traces, which keep none while its tracing is off."""


@dataclass
class _Runner:
    """What is kept with one call of `Runner`. Each agent after its first is a nested run."""

    first_agent: str | None
    """Until that has begun."""
    streamed_result: Any = None
    parts: dict[int, tuple[Step, BaseException | None]] = field(default_factory=dict)
    """Open steps by the id of the SDK's own span, with the error being handled at its start."""


@adapting
def _noting_group(trace: Any, /, *_: Any, group_id: object = None, **__: Any) -> Any:
    if group_id is not None:
        _groups[trace] = group_id
    return trace


def _group_of(config: Any) -> Any:
    from agents import get_current_trace

    group = (
        config.get("group_id") if isinstance(config, dict) else getattr(config, "group_id", None)
    )
    trace = get_current_trace()
    return group or (trace and _groups.get(trace))


def _begin_run(frame: Frame | None, agent: Any, given: Any, named: dict[str, Any]) -> RunStep:
    for item in as_list(given)[-1:]:
        given = as_dict(item).get("content") if as_dict(item).get("role") == "user" else None
    session = getattr(named.get("session"), "session_id", None)
    group = _group_of(named.get("run_config"))
    options = RunOptions(
        agent.name,
        query=given if isinstance(given, str) else None,
        conversation_id=named.get("conversation_id") or session or group,
        run_group_id=group,
    )
    run = RunStep(options, frame)
    run.source = _Runner(agent.name, named.get("streamed_result"))
    return run


def _read_reply(run: RunStep, result: Any) -> None:
    run.set_reply((result or run.source.streamed_result).final_output)


def _end_parts(run: RunStep, error: BaseException | None, interrupted: bool) -> None:
    while run.source.parts:
        run.source.parts.popitem()[1][0].end(error, interrupted=interrupted)
    run.source.streamed_result = None


_run_step = framework_step(Reader(_read_reply, end=_end_parts))


@_run_step
def _run(frame: Frame | None, _: Any, /, starting_agent: Any, input: Any, **named: Any) -> Any:
    return _begin_run(frame, starting_agent, input, named)


@_run_step
def _streamed_run(frame: Frame | None, /, **named: Any) -> RunStep:
    return _begin_run(frame, named["starting_agent"], named["starting_input"], named)


def _runner_around(frame: Frame | None) -> _Runner | None:
    while frame is not None and not isinstance(source_of(frame), _Runner):
        frame = frame.outer
    return source_of(frame)  # type: ignore[no-any-return]


@in_framework
def _span_started(step: Step, span: Any, /, mark_as_current: bool = False) -> None:
    data = span.span_data
    if data.type not in ("agent", "handoff") or (runner := _runner_around(step)) is None:
        return
    if data.type == "handoff":
        part = stage(step, "handoff", source_agent=data.from_agent)
    elif data.name != runner.first_agent:
        part = RunStep(RunOptions(data.name), step)
    else:
        part = runner.first_agent = None
    if part is not None:
        runner.parts[id(span)], part.by_framework = (part, sys.exception()), True
        part.enter()


@in_framework
def _span_finished(step: Step, span: Any, /, reset_current: bool = False) -> None:
    runner = _runner_around(step)
    if runner is None or id(span) not in runner.parts:
        return
    part, unrelated = runner.parts.pop(id(span))
    if span.span_data.type == "handoff":
        update(part, {"target_agent": span.span_data.to_agent, "name": span.span_data.to_agent})
    part.leave()
    # The SDK finishes its spans in `finally`, and does not pass the error on.
    error = None if sys.exception() is unrelated else sys.exception()
    if error is not None and isinstance(error.__cause__, RunStopped):  # a tool's, as a `UserError`
        error = refusal_at(part.outer, error.__cause__)
    part.end(error)


def _read_verdict(step: Step, result: Any) -> None:
    if hasattr(result, "behavior"):
        update(step, {"triggered": result.behavior["type"] != "allow"})
    else:
        update(step, {"triggered": bool(result.output.tripwire_triggered)})


def _guardrail(when: str) -> Wrap:
    @framework_step(Reader(_read_verdict))
    def begin(frame: Frame | None, guardrail: Any, /, *_: Any, **__: Any) -> Step | None:
        return stage(frame, "guardrail", name=guardrail.get_name(), stage=when)

    return begin


PATCHES = [
    Patch("agents.run", "AgentRunner.run", _run),
    # `run_streamed` returns before the work begins. This is the task that does it.
    Patch("agents.run", "start_streaming", _streamed_run),
    Patch("agents.tracing.provider", "DefaultTraceProvider.create_trace", _noting_group),
    *CALL_PATCHES,
    Patch("agents.guardrail", "InputGuardrail.run", _guardrail("input")),
    Patch("agents.guardrail", "OutputGuardrail.run", _guardrail("output")),
    Patch("agents.tool_guardrails", "ToolInputGuardrail.run", _guardrail("tool_input")),
    Patch("agents.tool_guardrails", "ToolOutputGuardrail.run", _guardrail("tool_output")),
    *[
        Patch("agents.tracing.spans", f"{kind}.{method}", wrap)
        for kind in ("SpanImpl", "NoOpSpan")
        for method, wrap in (("start", _span_started), ("finish", _span_finished))
    ],
]
if "agents.tracing.span_data" not in sys.modules:  # a package of the application's own
    PATCHES = []
