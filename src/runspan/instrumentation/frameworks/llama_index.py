"""LlamaIndex's query engines, chat engines and retrievers. Its agents are workflows.

Methods are wrapped and no handler is added: the dispatcher drops whatever a handler raises.
"""

import inspect
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.frameworks.outcomes import Streamer
from runspan.instrumentation.frameworks.steps import both, framework_step, stage
from runspan.instrumentation.streams import follow
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall


def _text_of(query: Any) -> str | None:
    text = getattr(query, "query_str", query)
    return text if isinstance(text, str) else None


def _read_answer(run: RunStep, response: Any) -> None:
    """A streamed answer is asked of the model only as it is read, so the run lasts until then."""
    stream = vars(response).get("response_gen") if hasattr(response, "__dict__") else None
    if run.streaming:
        run.set_reply("".join(run.source.pieces))
    elif inspect.isgenerator(stream) or inspect.isasyncgen(stream):
        run.source = Streamer(None)
        response.response_gen = follow(stream, run)
    else:
        run.set_reply(getattr(response, "response", None))


@framework_step(Reader(_read_answer, lambda run, piece: run.source.add(piece)))
def _engine(frame: Frame | None, engine: Any, /, *args: Any, **named: Any) -> RunStep:
    query = args[0] if args else named.get("str_or_query_bundle", named.get("message"))
    return RunStep(RunOptions(type(engine).__name__, query=_text_of(query)), frame)


@framework_step(Reader(lambda step, nodes: update(step, {"hits": len(nodes)})))
def _retrieval(frame: Frame | None, retriever: Any, /, str_or_query_bundle: Any) -> Step | None:
    query = _text_of(str_or_query_bundle)
    return stage(frame, "rag_retrieve", query=query, retriever=type(retriever).__name__)


def read_tool_output(call: ToolCall, output: Any) -> None:
    """LlamaIndex catches a tool's error, and hands it on in a `ToolOutput`."""
    if output.is_error and output.exception is not None:
        call.caught = output.exception
    else:
        call.set_outcome(output.content, names.ERROR if output.is_error else names.SUCCESS)


@framework_step(Reader(read_tool_output))
def _tool(frame: Frame | None, /, tool: Any, arguments: Any) -> ToolCall | None:
    """One that is called without an agent, as by `predict_and_call`."""
    return ToolCall.begin(frame, tool.metadata.get_name(), arguments, "llama-index")


_CHAT_ENGINES = ("Simple", "Context", "CondenseQuestion", "CondensePlusContext")
PATCHES = [
    patch
    for module, target, wrap in (
        ("base.base_retriever", "BaseRetriever.{a}retrieve", _retrieval),
        ("base.base_query_engine", "BaseQueryEngine.{a}query", _engine),
        ("query_engine.custom", "CustomQueryEngine.{a}query", _engine),
        *[("chat_engine", kind + "ChatEngine.{a}chat", _engine) for kind in _CHAT_ENGINES],
        ("tools.calling", "{a}call_tool", _tool),
    )
    for patch in both(f"llama_index.core.{module}", target, wrap)
]
