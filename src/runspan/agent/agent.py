"""The reference agent: ask the model, run the tools that it asks for, and repeat."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping
from contextlib import aclosing
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypedDict, Unpack, overload
from weakref import WeakKeyDictionary

from opentelemetry import context as otel_context

from runspan.agent import governed
from runspan.agent.approvals import Reviewer
from runspan.agent.interception import Moment, Scene, intercept
from runspan.agent.reply import LLMResponse, Message, as_response
from runspan.agent.toolbox import Toolbox
from runspan.agent.waiting import BLOCKING, SUSPENDING, Waiter, complete, iterate
from runspan.budget.limits import RunLimits, checked_limits
from runspan.events.lifecycle import LifecycleEvent
from runspan.events.lifecycle_summary import TraceSummary, send_trace, summarize_trace
from runspan.instrumentation.registry import prepare_for_run
from runspan.recording.context import Resumable, current_frame, open_frame, pipeline_for
from runspan.recording.handle import Run
from runspan.recording.hooks import Hook, checked_hooks, listens, with_hooks
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.wrapping import traced
from runspan.tracer import Tracer

DEFAULT_LIMITS = RunLimits(max_llm_calls=50)


def _copy_reply(reply: LLMResponse) -> LLMResponse:
    return replace(reply, tool_calls=copy.deepcopy(reply.tool_calls))


_BEFORE = Moment("before_model", "before_model_request", copy.deepcopy, list)
_AFTER = Moment("after_model", "after_model_response", _copy_reply, LLMResponse)

_last_runs: ContextVar[Mapping[Agent, _Slot]] = ContextVar("runspan.last_runs")
"""By agent. Never changed in place, since the tasks that a caller starts share the object."""


class _Options(TypedDict, total=False):
    """What `run` and `arun` take. All but `trace` are passed on to the run."""

    trace_carrier: object
    trace: bool
    user_id: object
    scope: object
    parent_trace_id: str | None
    run_group_id: str | None
    conversation_id: object


@dataclass(frozen=True)
class RunResult:
    content: str
    trace_id: str
    """The run's id."""
    trace: list[LifecycleEvent] = field(repr=False)
    usage: dict[str, int | None] | None
    run: Run

    def __str__(self) -> str:
        return self.content


class Agent:
    """A model with tools. It keeps no history, so one may serve many threads and tasks.

    `llm` is any object with `chat(messages, **kwargs)`. With no `limits`, a run may make 50 model
    calls.
    """

    def __init__(
        self,
        name: str,
        llm: Any,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        system_prompt: str | None = None,
        tracer: Tracer | None = None,
        hooks: Iterable[Hook] = (),
        limits: RunLimits | None = None,
        reviewer: Reviewer | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Agent() takes a name first, not {type(name).__name__}")
        if not callable(getattr(llm, "chat", None)):
            raise TypeError(
                f"llm needs a chat(messages) method, as LLMClient has; got {type(llm).__name__}"
            )
        governed.check_tracer(tracer)
        self.name, self.llm, self.system_prompt, self.tracer = name, llm, system_prompt, tracer
        self.hooks, self.limits = checked_hooks(hooks), checked_limits(limits)
        self.toolbox = Toolbox(tools, reviewer)

    @overload
    def run(
        self,
        text: str,
        *,
        result_format: Literal["text", "str"] = "text",
        stream: Literal[False] = False,
        **options: Unpack[_Options],
    ) -> str: ...
    @overload
    def run(
        self, text: str, *, result_format: Literal["object"], **options: Unpack[_Options]
    ) -> RunResult: ...
    @overload
    def run(
        self, text: str, *, stream: Literal[True], **options: Unpack[_Options]
    ) -> Generator[str, None, None]: ...
    def run(self, text: str, **options: Any) -> Any:
        """As `arun`, but it blocks, also inside a running event loop. Tools run on this thread."""
        turn = _Turn(self, BLOCKING, text, **options)
        return iterate(turn.pieces()) if turn.stream else complete(turn.result())

    def arun(
        self,
        text: str,
        *,
        result_format: Literal["text", "str", "object"] = "text",
        stream: bool = False,
        **options: Unpack[_Options],
    ) -> Any:
        """Await this for the reply; with `stream=True`, use `async for` for its pieces."""
        # Not `async def`: the run is the caller's last even if another task awaits it.
        turn = _Turn(self, SUSPENDING, text, result_format, stream, **options)
        return _Pieces(turn.pieces()) if stream else turn.result()

    @property
    def last_run(self) -> Run | None:
        """The run that this thread or task last asked this agent for."""
        slot = _last_runs.get({}).get(self)
        return slot.run if slot else None

    def export_trace(self) -> list[LifecycleEvent]:
        return run.export_trace() if (run := self.last_run) else []

    def summarize_trace(self, pricing: Mapping[str, float] | None = None) -> TraceSummary:
        run = self.last_run
        return run.summarize_trace(pricing) if run else summarize_trace([], pricing=pricing)

    def export_trace_to(
        self,
        exporter: Any,
        metadata: Mapping[str, Any] | None = None,
        *,
        pricing: Mapping[str, float] | None = None,
    ) -> Any:
        if run := self.last_run:
            return run.export_trace_to(exporter, metadata, pricing=pricing)
        return send_trace(exporter, [], self.summarize_trace(pricing), None)

    def __repr__(self) -> str:
        return f"<Agent {self.name!r}>"


class _Pieces:
    """A streamed reply, for `async for`. Awaiting it first is allowed."""

    def __init__(self, pieces: AsyncGenerator[str, None]) -> None:
        self._pieces, self.aclose = pieces, pieces.aclose

    def __await__(self) -> Generator[Any, None, AsyncGenerator[str, None]]:
        return SUSPENDING.result(self._pieces).__await__()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        return await anext(self._pieces)


class _Slot:
    """Holds a run once it starts. It must not hold the agent, which is its weak key."""

    run: Run | None = None


class _Turn:
    """One call of `run` or `arun`. It belongs where it was asked for, wherever it is read."""

    def __init__(
        self,
        agent: Agent,
        waiter: Waiter,
        text: str,
        result_format: str = "text",
        stream: bool = False,
        trace: bool = False,
        **run_options: Any,
    ) -> None:
        if unknown := run_options.keys() - _Options.__optional_keys__:
            raise TypeError(f"an agent's run got an unexpected keyword argument {min(unknown)!r}")
        if not isinstance(text, str):
            raise TypeError(f"an agent takes text, not {type(text).__name__}")
        if result_format not in ("text", "str", "object"):
            raise ValueError(f"result_format must be 'text' or 'object', not {result_format!r}")
        if stream and result_format == "object":
            raise ValueError("a stream yields text: read agent.last_run after it for the rest")
        self._agent, self._waiter, self._text = agent, waiter, text
        self.stream, self._result_format = stream, result_format
        self._frame, self._otel = open_frame(current_frame()), otel_context.get_current()
        prepare_for_run(agent.limits)
        tracer = agent.tracer or pipeline_for(self._frame)
        self._options = RunOptions(
            agent.name,
            tracer or (Tracer(exporters=[]) if trace else None),
            query=text,
            limits=agent.limits or DEFAULT_LIMITS,
            metadata={"stream": stream, "result_format": result_format},
            **run_options,
        )
        self._slot, self._content = _Slot(), ""
        _last_runs.set(WeakKeyDictionary({**_last_runs.get({}), agent: self._slot}))

    def _begin(self, *_: object) -> RunStep:
        with Resumable(self._frame, self._otel):
            step = RunStep(self._options, self._frame, late=True)
            step.may_outlast = self.stream
            self._slot.run = run = with_hooks(step, self._agent.hooks)
        self._scene = Scene(run, step, self._waiter, self._agent.hooks)
        return step

    def pieces(self) -> AsyncGenerator[str, None]:
        return traced(self._converse, self._begin, even_when_idle=True)()

    async def result(self) -> str | RunResult:
        async for _ in self.pieces():
            pass
        run = self._slot.run
        if run is None or self._result_format != "object":
            return self._content
        return RunResult(self._content, run.run_id, run.export_trace(), run.usage.to_dict(), run)

    async def _converse(self) -> AsyncGenerator[str, None]:
        agent = self._agent
        messages: list[Message] = [{"role": "user", "content": self._text}]
        if agent.system_prompt:
            messages.insert(0, {"role": "system", "content": agent.system_prompt})
        while True:
            async with aclosing(self._ask(messages)) as items:
                async for item in items:
                    if isinstance(item, str):
                        yield item
                    else:
                        reply = item
            if not reply.tool_calls:
                break
            messages.append(_assistant_message(reply))
            for request in reply.tool_calls:
                messages.append(await self._use_tool(request))
        self._content = reply.content
        self._scene.run.set_reply(reply.content)

    async def _use_tool(self, request: dict[str, Any]) -> Message:
        before = _last_runs.get({})
        try:
            return await self._agent.toolbox.answer(self._scene, request)
        finally:
            _last_runs.set(before)  # what a tool asks of an agent is not the caller's last run

    async def _ask(self, history: list[Message]) -> AsyncGenerator[str | LLMResponse, None]:
        """One model call: its text, and then its reply."""
        agent, waiter = self._agent, self._waiter
        messages = await intercept(self._scene, _BEFORE, list(history))
        options = {"tools": agent.toolbox.definitions} if agent.toolbox.definitions else {}
        # Text that has gone out cannot be blocked, so it waits for any hook that reads replies.
        live = self.stream and hasattr(agent.llm, "stream")
        live = live and not any(listens(hook, _AFTER.method) for hook in agent.hooks)
        if live:
            async with aclosing(governed.stream(waiter, agent.llm, messages, options)) as items:
                async for item in items:
                    yield item
            governed.enforce_spending(self._scene.step.run)
            return
        reply = as_response(await governed.chat(waiter, agent.llm, messages, options))
        reply = await intercept(self._scene, _AFTER, reply)
        if reply.content:
            yield reply.content
        yield reply


def _assistant_message(reply: LLMResponse) -> Message:
    message: Message = {"role": "assistant", "content": reply.content or None}
    if reply.reasoning_content is not None:  # DeepSeek wants it back, even if it is empty
        message["reasoning_content"] = reply.reasoning_content
    # agentmaker's clients keep here what a provider needs back, such as signed reasoning.
    message |= getattr(reply.raw, "assistant_message", None) or {}
    return message | {"tool_calls": reply.tool_calls}
