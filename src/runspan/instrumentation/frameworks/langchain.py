"""LangChain's tools, retrievers and retry middleware.

Here and for its models and chains, methods are wrapped and no callback handler is added: a handler
can neither make a step current for the SDK call inside it, nor refuse a call.
"""

from typing import Any

from runspan.instrumentation.driver import as_step, bounded, catching, like
from runspan.instrumentation.frameworks.steps import (
    both,
    framework_step,
    stage,
)
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall


def _read_tools_result(call: ToolCall, result: Any) -> None:
    if getattr(result, "type", None) == "tool":  # a ToolMessage
        call.set_outcome(result.content, result.status)
    else:
        call.set_outcome(result)


@framework_step(Reader(_read_tools_result))
def _tool(frame: Frame | None, tool: Any, /, tool_input: Any, *_: Any, **options: Any) -> Any:
    if isinstance(tool_input, dict):
        # What LangGraph injects, such as the whole state, is no argument of the model's.
        arguments = tool._filter_injected_args(tool_input)
    else:
        arguments = {"input": tool_input}
    return ToolCall.begin(frame, tool.name, arguments, "langchain", options.get("tool_call_id"))


def _count_hits(step: Step, documents: Any) -> None:
    update(step, {"hits": len(documents) if isinstance(documents, list) else None})


@framework_step(Reader(_count_hits))
def _retrieval(frame: Frame | None, retriever: Any, /, input: Any, *_: Any, **__: Any) -> Any:
    return stage(frame, "rag_retrieve", query=input, retriever=retriever.get_name())


def _unseen(frame: Frame | None, /, *_: Any, **__: Any) -> Step:
    """A step with no span."""
    (step := Step(frame)).track()
    step.by_framework = True
    return step


def _retry_loop(method: Any) -> Any:
    """Only the loop is sealed against a refusal. Its handler has the user's code inside."""
    loop, attempt = as_step(bounded(_unseen, sealed=True))(method), as_step(bounded(_unseen))

    def plain(middleware: Any, /, request: Any, handler: Any) -> Any:
        return loop(middleware, request, attempt(handler))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    return like(method, plain, coroutine)


_TOOLS = "langchain_core.tools.base"
PATCHES = [
    *both(_TOOLS, "BaseTool.{a}run", _tool),
    # No callback hears of an error that the tool is set to handle.
    Patch(_TOOLS, "_handle_tool_error", catching),
    Patch(_TOOLS, "_handle_validation_error", catching),
]
RETRIEVERS = both("langchain_core.retrievers", "BaseRetriever.{a}invoke", _retrieval)
_MIDDLEWARE = "langchain.agents.middleware"
MIDDLEWARE = [
    *both(_MIDDLEWARE, "ModelRetryMiddleware.{a}wrap_model_call", _retry_loop),
    *both(_MIDDLEWARE, "ToolRetryMiddleware.{a}wrap_tool_call", _retry_loop),
]
