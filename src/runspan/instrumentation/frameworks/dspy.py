"""DSPy: a run for each module, and a step for each tool and retriever.

Methods are wrapped and no callback is added: DSPy logs and drops whatever a callback raises, and
`dspy.configure(callbacks=...)` would replace ours.
"""

import functools
import inspect
from typing import Any

from runspan.instrumentation.driver import as_boundary
from runspan.instrumentation.frameworks.steps import framework_step, is_frameworks, source_of, stage
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall

_ONE_CALL = ("dspy.predict.predict", "dspy.predict.chain_of_thought")
_QUESTIONS = ("question", "query", "request", "message")
_BOOKKEEPING = ("trajectory", "history", "termination_reason")
_THOUGHTS = ("reasoning", "plan")  # what `ChainOfThought` puts before the outputs


def _query(args: tuple[Any, ...], inputs: dict[str, Any]) -> str | None:
    """The input that is named as a question, or else the only text. Others may be documents."""
    named = [inputs[name] for name in _QUESTIONS if name in inputs][:1]
    texts = [each for each in named or (*args, *inputs.values()) if isinstance(each, str)]
    return texts[0] if len(texts) == 1 else None


def _read_reply(run: RunStep, result: Any) -> None:
    from dspy import Prediction

    if isinstance(result, Prediction):
        outputs = [(name, value) for name, value in result.items() if name not in _BOOKKEEPING]
        if len(outputs) > 1 and outputs[0][0] in _THOUGHTS:
            del outputs[0]
        result = outputs[0][1] if len(outputs) == 1 else dict(outputs) or None
    run.set_reply(result)


@framework_step(Reader(_read_reply))
def _module(frame: Frame | None, module: Any, /, *args: Any, **inputs: Any) -> RunStep | None:
    """Within another module, one that only calls the model has that call as its span."""
    if type(module).__module__ in _ONE_CALL and is_frameworks(frame):
        return None
    return RunStep(RunOptions(type(module).__name__, query=_query(args, inputs)), frame)


@framework_step()
def _tool(frame: Frame | None, tool: Any, /, **arguments: Any) -> ToolCall | None:
    # ReAct's `submit` and `finish` are how the model answers, which no limit on tools may refuse.
    if str(getattr(tool.func, "__module__", "")).startswith("dspy.predict.react"):
        return None
    return ToolCall.begin(frame, tool.name, arguments, "dspy")


def _count_hits(step: Step, result: Any) -> None:
    passages = getattr(result, "passages", result)
    update(step, {"hits": len(passages) if isinstance(passages, list) else None})


@framework_step(Reader(_count_hits))
def _retrieval(frame: Frame | None, retriever: Any, /, *args: Any, **named: Any) -> Step | None:
    if source_of(frame) is _retrieval:  # `Retrieve` asks the configured retriever
        return None
    query = args[0] if args else named.get("query") or named.get("query_or_queries")
    if step := stage(frame, "rag_retrieve", query=query, retriever=type(retriever).__name__):
        step.source = _retrieval
    return step


def _letting_refusals_out(streamify: Any) -> Any:
    @functools.wraps(streamify)
    def bounded_streamify(*args: Any, **kwargs: Any) -> Any:
        streamer = streamify(*args, **kwargs)
        return as_boundary()(streamer) if inspect.isasyncgenfunction(streamer) else streamer

    return bounded_streamify


# By the module that has them, since DSPy loads its parts lazily.
_TARGETS = {
    "dspy.primitives.module": {"Module.__call__": _module, "Module.acall": _module},
    "dspy.adapters.types.tool": {"Tool.__call__": _tool, "Tool.acall": _tool},
    "dspy.retrievers.retrieve": {"Retrieve.__call__": _retrieval},
    "dspy.retrievers.embeddings": {"Embeddings.__call__": _retrieval},
    "dspy.dsp.colbertv2": {"ColBERTv2.__call__": _retrieval},
    # `Evaluate`, `Parallel` and `batch` take an error for a failed example.
    "dspy.utils.parallelizer": {"ParallelExecutor.execute": as_boundary()},
    # DSPy 3.2 raises a stream's error in a group, and drops it if the stream is not async.
    "dspy.streaming.streamify": {
        "streamify": _letting_refusals_out,
        "apply_sync_streaming": as_boundary(),
    },
}


def patches_for(module: str) -> list[Patch]:
    targets = _TARGETS[module].items()
    return [Patch(module, name, wrap, rebind=name == "streamify") for name, wrap in targets]
