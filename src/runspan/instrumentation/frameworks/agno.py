"""Agno: agents, teams, workflows and their steps, tools and knowledge.

Methods are wrapped and no hook is added: hooks belong to one agent, and are stored with it.
"""

from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import adapting, catching, layers
from runspan.instrumentation.frameworks.async_steps import whole_once_answered
from runspan.instrumentation.frameworks.outcomes import (
    Streamer,
    following,
    not_for_refusals,
    note_invalid_call,
    step_of,
)
from runspan.instrumentation.frameworks.steps import (
    both,
    framework_step,
    in_framework,
    is_frameworks,
    stage,
)
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.free_steps import update
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.recording.tools import ToolCall
from runspan.redaction.objects import answer_of
from runspan.spans import parsed
from runspan.usage.tokens import as_dict

_EXECUTE = ("execute", "aexecute", "execute_stream", "aexecute_stream")
_IDS = {"Agent": "agent_id", "Team": "team_id", "Workflow": "workflow_id"}
_EVENTS = {"Agent": "Run", "Team": "TeamRun", "Workflow": "Workflow"}  # how their names begin


def _query(given: Any) -> Any:
    if type(given).__name__.endswith(("RunOutput", "WorkflowExecutionInput")):
        given = getattr(given.input, "input_content", given.input)
    last = given[-1] if isinstance(given, list) and given else given
    message = last if isinstance(last, dict) else getattr(last, "__dict__", {})
    if "role" in message:
        return message.get("content") if message["role"] == "user" else None
    return given


def _conclude(run: RunStep, outcome: str, content: Any) -> None:
    """Agno raises nothing for a run that fails, is cancelled or awaits a person."""
    if outcome == "error":
        run.fail("RunError", str(content or ""))
    elif outcome in ("paused", "cancelled"):
        run.attributes[names.STATUS] = names.INTERRUPTED
    elif outcome == "completed":
        run.set_reply(answer_of(content))


def _read_output(run: RunStep, output: Any) -> None:
    if (status := getattr(output, "status", None)) is not None:
        _conclude(run, getattr(status, "value", status).lower(), output.content)
    elif run.source.pieces and run.span is not None and run.span.error is None:
        run.set_reply("".join(run.source.pieces))


def _read_event(run: RunStep, event: Any) -> None:
    source, content = run.source, getattr(event, "content", None)
    name, own = getattr(event, "event", ""), _EVENTS[source.kind]
    # The events of members and steps pass through here too.
    if getattr(event, _IDS[source.kind], None) != source.owner.id:
        return
    if type(event).__name__.endswith("RunOutput"):  # a workflow reads no further than this
        _read_output(run, event)
        run.end()
    elif name.startswith(own):
        outcome = name.removeprefix(own).lower()
        if outcome == "content" and isinstance(content, str | None):
            source.add(content)
        elif outcome in ("content", "completed"):  # a structured answer comes whole
            source.pieces.clear()
            run.set_reply(answer_of(content))
        else:
            _conclude(run, outcome, content or getattr(event, "error", None))


@adapting
def _following_run(result: Any, owner: Any, /, *_: Any, **__: Any) -> Any:
    return following(run, result) if (run := step_of(owner)) else result


def _runs(module: str, kind: str, background: tuple[str, str]) -> list[Patch]:
    """A background run starts once `arun` has returned, in the module and function `background`."""

    @framework_step(Reader(_read_output, _read_event, whole_once_answered))
    def run(frame: Frame | None, owner: Any, /, *args: Any, **named: Any) -> RunStep | None:
        if named.get("background") or step_of(owner):
            return None
        asked = args[0] if args else named.get("execution_input") or named.get("run_response")
        options = RunOptions(owner.name or kind, query=_query(named.get("input") or asked))
        if not is_frameworks(frame):  # a team hands its own to its members
            options.conversation_id = named.get("session_id")
        (step := RunStep(options, frame)).source = Streamer(owner, kind)
        return step

    methods, wrap = ("run", "arun", "continue_run", "acontinue_run"), layers(run, _following_run)
    return [
        *[Patch(module, f"{kind}.{method}", wrap) for method in methods],
        *[Patch(background[0], background[1] + way, run) for way in ("", "_stream")],
    ]


@in_framework
def _noting_session(run: Step, _: Any, /, *__: Any, **named: Any) -> None:
    """Agno makes up a session for a run that is given none, so one from outside outranks it."""
    if isinstance(run, RunStep) and isinstance(run.source, Streamer) and run.records:
        for key, given in ((names.CONVERSATION_ID, "session_id"), (names.USER_ID, "user_id")):
            if (value := named.get(given)) is not None:
                run.attributes[key] = run.run.attributes.setdefault(key, run.cleaner.name(value))


def _read_result(call: ToolCall, outcome: Any) -> None:
    if outcome is None:
        call.set_outcome("".join(call.source.pieces))
    elif outcome.status != "success":
        call.set_outcome(outcome.error, names.ERROR)
    elif not call.streaming:
        call.set_outcome(outcome.result)


def _read_piece(call: ToolCall, piece: Any) -> None:
    """A member's events hold its prompts. Only their text is the tool's result."""
    if not hasattr(piece, "event"):
        call.source.add(str(answer_of(piece)))
    elif piece.event in ("RunContent", "TeamRunContent", "WorkflowCompleted"):
        call.source.add(piece.content)


@framework_step(Reader(_read_result, _read_piece))
def _tool(frame: Frame | None, asked: Any, /) -> ToolCall | None:
    name, arguments = asked.function.name, asked.arguments or {}
    if call := ToolCall.begin(frame, name, arguments, "agno", asked.call_id):
        call.source = Streamer(asked)
    return call


@adapting
def _following_tool(outcome: Any, asked: Any, /) -> Any:
    """A team delegates by a tool that is a generator, which runs only as the team reads it."""
    if (call := step_of(asked)) and (
        result := following(call, outcome.result)
    ) is not outcome.result:
        outcome.result = asked.result = result
    return outcome


@adapting
def _noting_invalid_call(found: Any, asked: Any, /, *_: Any, **__: Any) -> Any:
    if found is None or found.error is not None:
        function, answer = as_dict(asked.get("function")), found.error if found else "no such tool"
        note_invalid_call(function.get("name"), parsed(function.get("arguments")), answer)
    return found


def _read_step(step: Step, output: Any) -> None:
    if type(output).__name__ == "StepOutput" and not output.success:
        update(step, {"status": names.ERROR, "message": output.error})


@framework_step(Reader(_read_step, _read_step))
def _workflow_step(frame: Frame | None, step: Any, /, *_: Any, **__: Any) -> Step | None:
    return stage(frame, "workflow_step", name=step.name)


@framework_step(Reader(lambda step, documents: update(step, {"hits": len(documents)})))
def _search(frame: Frame | None, knowledge: Any, /, query: Any, *_: Any, **__: Any) -> Step | None:
    return stage(frame, "rag_retrieve", query=query, retriever=knowledge.name or "Knowledge")


# Where Agno has caught an error, to retry it or to tell the model, it logs it first.
PATCHES = [
    *_runs("agno.agent.agent", "Agent", ("agno.agent._run", "_arun")),
    Patch("agno.agent._run", "log_warning", catching),
    Patch("agno.run.base", "RunContext.__init__", _noting_session),
    Patch("agno.exceptions", "ModelProviderError.__init__", not_for_refusals),
    Patch("agno.models.base", "get_function_call_for_tool_call", _noting_invalid_call),
    *both("agno.tools.function", "FunctionCall.{a}execute", layers(_tool, _following_tool)),
    Patch("agno.tools.function", "log_exception", catching),
]
TEAMS = [
    *_runs("agno.team.team", "Team", ("agno.team._run", "_arun")),
    Patch("agno.team._run", "log_warning", catching),
]
WORKFLOWS = [
    *_runs("agno.workflow.workflow", "Workflow", ("agno.workflow.workflow", "Workflow._aexecute")),
    *[Patch("agno.workflow.step", f"Step.{method}", _workflow_step) for method in _EXECUTE],
    Patch("agno.workflow.step", "log_warning", catching),
]
KNOWLEDGE = both("agno.knowledge.knowledge", "Knowledge.{a}search", _search)
