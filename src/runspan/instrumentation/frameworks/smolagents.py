"""smolagents: agents, managed agents, tools, the code that a model writes, and local models.

Methods are wrapped and no step callback is added: one is called only once its step is over.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from runspan.instrumentation.driver import adapting, around, as_boundary, catching, layers
from runspan.instrumentation.frameworks.async_steps import whole_once_answered
from runspan.instrumentation.frameworks.outcomes import (
    following,
    not_for_refusals,
    note_answer,
    note_invalid_call,
)
from runspan.instrumentation.frameworks.steps import (
    framework_step,
    is_frameworks,
    source_of,
    stage,
    unless_traced,
)
from runspan.instrumentation.patching import Patch, Wrap
from runspan.recording.billing import Vantage
from runspan.recording.context import Frame, current_frame
from runspan.recording.model_call import ModelCall
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall
from runspan.redaction.objects import answer_of
from runspan.usage.tokens import Usage
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server


def _plain(value: Any) -> Any:
    """smolagents wraps text in a subclass of `str`."""
    return str(value) if isinstance(value := answer_of(value), str) else value


def _read_step(run: RunStep, step: Any) -> None:
    if type(step).__name__ == "FinalAnswerStep":
        run.set_reply(_plain(step.output))


@framework_step(Reader(item=_read_step, end=whole_once_answered))
def _run(frame: Frame | None, agent: Any, /, task: Any, *_: Any, **__: Any) -> RunStep | None:
    if source_of(frame) is agent:  # a managed agent has put its task into a prompt, and runs that
        return None
    run = RunStep(RunOptions(agent.name or type(agent).__name__, query=task), frame)
    run.source = agent
    return run


@adapting
def _reading_answer(result: Any, agent: Any, /, *_: Any, **__: Any) -> Any:
    if isinstance(run := current_frame(), RunStep) and run.source is agent:
        result = following(run, result)
        if not run.streaming:
            run.set_reply(_plain(result))
    return result


@framework_step(Reader(lambda call, result: call.set_outcome(_plain(result))))
def _tool(
    frame: Frame | None, tool: Any, /, *args: Any, sanitize_inputs_outputs: Any = None, **named: Any
) -> ToolCall | None:
    if tool.name == "final_answer":  # that is the run's reply, which no limit on tools may refuse
        note_answer(frame)
        return None
    if len(args) == 1 and isinstance(args[0], dict) and args[0].keys() <= tool.inputs.keys():
        named, args = args[0] | named, ()
    arguments = dict(zip(tool.inputs, args, strict=False)) | named
    return ToolCall.begin(frame, tool.name, arguments, "smolagents")


@contextlib.contextmanager
def _noting_invalid_call(agent: Any, name: Any = None, arguments: Any = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_frameworks(current_frame()) and isinstance(name, str):
            is_known = name in agent.tools or name in agent.managed_agents
            if not is_known or type(error).__name__ == "AgentToolCallError":
                note_invalid_call(name, arguments, str(error))
        raise


@framework_step()
def _code(frame: Frame | None, executor: Any, /, *_: Any, **__: Any) -> Step | None:
    return stage(frame, "code_execution", executor=type(executor).__name__)


def _read_message(exchange: Exchange, message: Any) -> None:
    """A whole reply or a piece of one, whose counts are increments."""
    exchange.add_text(message.content)
    if (used := message.token_usage) is not None:
        exchange.usage = (exchange.usage or Usage()) + Usage(used.input_tokens, used.output_tokens)


def _local_model(streamed: bool) -> Wrap:
    @framework_step(unless_traced(_read_message, _read_message))
    def begin(frame: Frame | None, model: Any, /, *_: Any, **__: Any) -> ModelCall | None:
        exchange = Exchange({"model": model.model_id or type(model).__name__, "stream": streamed})
        return ModelCall.begin(frame, exchange, Server(None), Vantage.FRAMEWORK)

    return begin


_AGENTS, _MODELS = "smolagents.agents", "smolagents.models"
PATCHES = [
    Patch(_AGENTS, "MultiStepAgent.run", layers(_run, _reading_answer)),
    Patch(_AGENTS, "MultiStepAgent.__call__", _run),
    Patch(_AGENTS, "ToolCallingAgent.execute_tool_call", around(_noting_invalid_call)),
    Patch("smolagents.tools", "Tool.__call__", _tool),
    Patch("smolagents.tools", "PipelineTool.__call__", _tool),
    Patch("smolagents.local_python_executor", "LocalPythonExecutor.__call__", _code),
    Patch("smolagents.remote_executors", "RemotePythonExecutor.__call__", _code),
    Patch("smolagents.utils", "AgentError.__init__", not_for_refusals),
    # Any error with "429" in its text is retried after a minute, and a refusal quotes numbers.
    Patch("smolagents.utils", "Retrying.__call__", as_boundary()),
    Patch(_MODELS, "is_rate_limit_error", catching),
    *[
        Patch(_MODELS, f"{kind}Model.generate", _local_model(streamed=False))
        for kind in ("MLX", "Transformers", "VLLM")
    ],
    Patch(_MODELS, "TransformersModel.generate_stream", _local_model(streamed=True)),
]
