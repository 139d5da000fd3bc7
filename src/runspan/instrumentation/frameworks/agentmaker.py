"""agentmaker: runs, model calls and tool calls as they happen, with or without `tracer=`."""

from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import adapting, catching
from runspan.instrumentation.frameworks.agentmaker_events import listening, ours, record
from runspan.instrumentation.frameworks.agentmaker_models import Turn, governing, tracing_client
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    stage,
)
from runspan.instrumentation.patching import Patch
from runspan.recording import context
from runspan.recording.context import Frame, current_frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall


def _read_piece(run: RunStep, piece: Any) -> None:
    if isinstance(piece, str) and len(run.source.streamed) < 10_000:
        run.source.streamed.append(piece)


def _read_reply(run: RunStep, result: Any) -> None:
    run.set_reply("".join(run.source.streamed) or getattr(result, "final_output", None))
    if getattr(result, "interrupted", False):  # it awaits a person's approval
        run.attributes[names.STATUS] = names.INTERRUPTED


def _end_last_call(run: RunStep, _error: object, interrupted: bool) -> None:
    # agentmaker leaves an abandoned stream to its event loop, which may never run again.
    if interrupted and run.source.last_call is not None:
        run.source.last_call.end(interrupted=True)


@framework_step(Reader(_read_reply, _read_piece, _end_last_call), even_when_idle=True)
def _run(frame: Frame | None, agent: Any, /, *args: Any, **named: Any) -> RunStep | None:
    tracer = ours(getattr(getattr(agent, "harness", None), "tracer", None))
    tracer = tracer or ours(agent._harness_cfg.tracer)
    if tracer is None and context.is_idle():
        return None
    given = args[0] if args else named.get("input_text")
    scope = named.get("scope") or agent.scope
    options = RunOptions(agent.name, tracer, given if isinstance(given, str) else None)
    options.trace_carrier, options.scope = named.get("trace_carrier"), scope
    options.user_id = getattr(scope, "user", None)
    options.conversation_id = getattr(scope, "session", None)
    run = RunStep(options, frame)
    run.source, run.run.on_event = Turn(), record
    return run


@adapting
def _sharing_run_id(run_id: str) -> str:
    """So that `RunResult.run_id` finds the run in a backend or in `runspan show`."""
    run = current_frame()
    return run.run.run_id if isinstance(run, RunStep) and isinstance(run.source, Turn) else run_id


@framework_step(Reader(lambda call, result: call.set_outcome(result[0].text, result[0].status)))
def _tool(frame: Frame | None, _: Any, name: str, parameters: Any, /, **__: Any) -> Any:
    return ToolCall.begin(frame, name, parameters, "agentmaker")


def _count_hits(step: Step, hits: Any) -> None:
    update(step, {"hits": len(hits)})


@framework_step(Reader(_count_hits))
def _retrieval(frame: Frame | None, retriever: Any, /, query: Any, **_: Any) -> Step | None:
    """One that has a tracer of ours emits the event by itself."""
    return None if ours(retriever.tracer) else stage(frame, "rag_retrieve", query=query)


_HARNESS = "agentmaker.runtime.harness"
_TOOLS = "agentmaker.tools.registry"
PATCHES = [
    Patch("agentmaker.agents.base", "BaseAgent.arun", _run),
    Patch("agentmaker.agents.base", "BaseAgent.aresume", _run),
    Patch("agentmaker.agents.agent", "Agent.astream_run", _run),
    Patch("agentmaker.agents.base", "new_run_id", _sharing_run_id),
    Patch(_HARNESS, "Harness.acall_llm", tracing_client),
    Patch(_HARNESS, "Harness.astream_llm", tracing_client),
    Patch(_HARNESS, "Harness.trace", listening),
    Patch("agentmaker.runtime.execution.run_context", "governed_chat", governing, rebind=True),
    Patch(_TOOLS, "ToolRegistry.aexecute_tool_checked", _tool),
    Patch(_TOOLS, "ToolRegistry._exec_error", catching),
]
_RAG = "agentmaker.rag.retriever"
RAG = [
    Patch(_RAG, "RagRetriever.retrieve", _retrieval),
    Patch(_RAG, "RagRetriever._stream_answer", tracing_client),
]
