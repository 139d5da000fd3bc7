"""Carries out the tool calls that a model asks for."""

import copy
import inspect
import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from pydantic_core import to_json

from runspan import conventions as names
from runspan.agent.approvals import Reviewer, review
from runspan.agent.interception import Moment, Scene, intercept
from runspan.agent.reply import Message
from runspan.agent.schemas import InvalidArguments, Tool
from runspan.budget.limits import RunStopped
from runspan.recording.context import Resumable, current_frame
from runspan.recording.hooks import HookBlocked
from runspan.recording.tools import ToolCall
from runspan.usage.tokens import as_dict

_BEFORE = Moment("before_tool", "before_tool_call", copy.deepcopy, dict)
_AFTER = Moment("after_tool", "after_tool_result", lambda result: result, object)
_MAX_ERROR_LEN = 2000


class _Rejected(Exception):
    pass


_REFUSALS = {InvalidArguments: "invalid_args", HookBlocked: "denied", _Rejected: "rejected"}


class Toolbox:
    def __init__(self, functions: Iterable[Callable[..., Any]], reviewer: Reviewer | None) -> None:
        if reviewer is not None and not callable(reviewer):
            raise TypeError(f"reviewer must be a function, not {type(reviewer).__name__}")
        self.reviewer = reviewer
        self.tools: dict[str, Tool] = {}
        for tool in map(Tool, functions):
            if self.tools.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"two tools are named {tool.name!r}")
            if tool.requires_confirmation and reviewer is None:
                raise ValueError(f"tool {tool.name!r} requires confirmation: pass reviewer=")
        self.definitions = [tool.definition for tool in self.tools.values()]

    async def answer(self, scene: Scene, request: dict[str, Any]) -> Message:
        """The message that tells the model how its request went. Only a limit raises."""
        content = await _Use(self, scene, request).carry_out()
        return {"role": "tool", "tool_call_id": request.get("id"), "content": content}


class _Use:
    """One tool call. Its span starts after approval, so a person's delay is not the tool's."""

    def __init__(self, box: Toolbox, scene: Scene, request: dict[str, Any]) -> None:
        self._box, self._scene, self._step, self._waiter = box, scene, scene.step, scene.waiter
        function = as_dict(request.get("function"))
        self._name, self._id = str(function.get("name")), request.get("id")
        self._arguments: Any = function.get("arguments") or {}
        self._noted = {"tool_name": self._name, "tool_call_id": self._id}

    async def carry_out(self) -> str:
        try:
            work = await self._prepare()
        except (InvalidArguments, HookBlocked, _Rejected) as refusal:
            return self._refuse(self._begin(), refusal, _REFUSALS[type(refusal)])
        call = self._begin()
        try:
            with Resumable.inside(call):
                result, failed = await self._attempt(call, work)
                result = await self._ask_hooks(_AFTER, copy.deepcopy(self._arguments), result)
            text = self._describe(result)
        except HookBlocked as refusal:
            return self._refuse(call, refusal, "withheld")
        except BaseException as error:
            call.raised(error)
            raise
        if isinstance(result, Exception):
            call.end(result)
        else:
            call.set_outcome(result, names.ERROR if failed else names.SUCCESS)
            call.end()
        return text

    async def _prepare(self) -> Callable[[], Any]:
        self._parse_arguments()
        if (tool := self._box.tools.get(self._name)) is None:
            known = ", ".join(self._box.tools) or "none"
            raise InvalidArguments(f"there is no tool {self._name!r}; the tools are: {known}")
        if self._step.records and self._scene.hooks:
            # Learn the secrets among the arguments now, since a hook's reason may quote them.
            self._step.cleaner.value(self._arguments, known=self._step.known_secrets)
        self._arguments = await self._ask_hooks(_BEFORE, self._arguments)
        work = tool.bind(self._arguments)
        if not tool.requires_confirmation or (reviewer := self._box.reviewer) is None:
            return work
        noted = {"phase": _BEFORE.phase, "tool_call_id": self._id}
        decision = await review(self._scene, reviewer, self._name, self._arguments, **noted)
        if decision.action == "reject":
            raise _Rejected(f"rejected by the reviewer: {decision.reason or 'no reason given'}")
        if decision.action == "edit":
            self._arguments = decision.arguments
        return tool.bind(self._arguments)

    def _parse_arguments(self) -> None:
        if isinstance(self._arguments, str):
            try:
                self._arguments = json.loads(self._arguments)
            except (ValueError, RecursionError) as error:
                raise InvalidArguments(f"the arguments are not valid JSON: {error}") from None
        if not isinstance(self._arguments, dict):
            raise InvalidArguments("the arguments must be a JSON object")

    async def _ask_hooks(self, moment: Moment, *arguments: Any) -> Any:
        return await intercept(self._scene, moment, self._name, *arguments, **self._noted)

    def _begin(self) -> ToolCall:
        arguments = self._arguments
        if not isinstance(arguments, dict):
            arguments = {"arguments": arguments}
        call = ToolCall.begin(current_frame(), self._name, arguments, "agent", self._id)
        assert call is not None  # directly within a run, it has no call around it
        call.become_boundary()
        return call

    async def _attempt(self, call: ToolCall, work: Callable[[], Any]) -> tuple[Any, bool]:
        """The tool's result or its exception, and whether it failed."""
        try:
            result, failed = await self._waiter.call(work), False
            if inspect.isgenerator(result):
                result = await self._waiter.call(partial(list, result))
            elif inspect.isasyncgen(result):
                result = await self._waiter.result(_drain(result))
        except RunStopped:
            raise
        except Exception as error:
            result, failed = error, True
        call.raised(None)  # a refusal that the tool caught
        return result, failed

    def _describe(self, result: object) -> str:
        if isinstance(result, Exception):
            # An error may quote a password, and this text goes to the model's provider.
            text = f"Error: {type(result).__name__}: {result}"
            return self._step.cleaner.text(text, _MAX_ERROR_LEN, tuple(self._step.known_secrets))
        if isinstance(result, str):
            return result
        try:
            return to_json(result, fallback=str).decode()
        except ValueError:  # a cycle, or bytes that are no text
            return str(result)

    def _refuse(self, call: ToolCall, refusal: Exception, status: str) -> str:
        text = f"Error: {refusal}"
        call.set_outcome(text, status)
        call.end()
        return text


async def _drain(items: Any) -> list[Any]:
    return [item async for item in items]
