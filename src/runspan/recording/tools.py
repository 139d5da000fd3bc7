"""Tool calls: the `@tool` decorator and the step behind it."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, overload

import orjson

from runspan import conventions as names
from runspan.pipeline.ownership import Sighting
from runspan.recording.context import Frame, current_frame
from runspan.recording.step import Reader, Step
from runspan.recording.wrapping import Function, decorated, is_traced_in_place
from runspan.recording.yields import Yields

MAX_ITEMS = 200
"""Of the arguments, and of the result."""
_TEXT_IN_ALL = 20  # times max_value_len


def admit_tool(
    step: Step, tool_name: str, observer: str, *, enforce: bool = True, alias: str | None = None
) -> bool:
    """Count `step` as a tool call, or raise. False if a step of ours around it is that call.

    If another library's span around it is, `step` shares that span.
    """
    sighting = Sighting(names.EXECUTE_TOOL, tool_name, (observer,), alias=alias)
    around = step.same_call(sighting)
    if around is None or around.sighting is None:
        step.become_call(sighting)
    else:
        around.sighting.join(sighting)
        if around.is_counted:
            return False
        around.is_counted = True
        if step.records and around.span is not None:
            step.share(around.span)
    if step.run is not None:
        step.run.ledger.admit_tool_call(enforce=enforce)
    step.is_counted = True
    return True


class ToolCall(Step):
    """One call of a tool, with its arguments and outcome."""

    _yielded: Yields | None = None
    _result: Any = None
    _status = names.SUCCESS
    error_type = "_OTHER"
    """Its `error.type`, should its outcome be `error` with no exception."""

    @classmethod
    def begin(
        cls,
        outer: Frame | None,
        tool_name: str,
        arguments: object,
        observer: str,
        call_id: object = None,
        alias: str | None = None,
        **opening: Any,
    ) -> "ToolCall | None":
        """None if the call has a step already. `observer` names the library that sees it."""
        call = cls(outer)
        call.kind = opening.pop("kind", call.kind)
        if not admit_tool(call, tool_name, observer, alias=alias):
            return None
        call.track()
        if call.records:
            tool_name = call.cleaner.name(tool_name)
            attributes = {
                names.OPERATION: names.EXECUTE_TOOL,
                names.TOOL_NAME: tool_name,
                names.TOOL_ARGUMENTS: orjson.dumps(call._clean(arguments)).decode(),
            }
            if call_id and isinstance(call_id, str):
                attributes[names.TOOL_CALL_ID] = call.cleaner.unique_identifier(call_id)
            call.open(f"{names.EXECUTE_TOOL} {tool_name}", attributes, **opening)
        return call

    def _clean(self, value: object) -> Any:
        cleaner = self.cleaner
        limit = cleaner.content_len
        characters = max(_TEXT_IN_ALL * max(cleaner.max_len, 200), limit)
        return cleaner.value(
            value, limit=limit, items=MAX_ITEMS, characters=characters, known=self.known_secrets
        )

    def keep_item(self, item: Any) -> None:
        if self.records:
            self._yielded = self._yielded or Yields(self.cleaner, self._clean, self.known_secrets)
            self._yielded.add(item)

    def set_outcome(self, result: object, status: str = names.SUCCESS) -> None:
        """`status` may be any of the flat dialect's, such as `error` or `rejected`."""
        self._result, self._status = result, status

    reader = Reader(set_outcome, keep_item)

    def conclude(self, error: BaseException | None, interrupted: bool) -> None:
        result, yielded, self._result, self._yielded = self._result, self._yielded, None, None
        if self.span is None:
            return
        given = result
        result = yielded and yielded.cleaned() if given is None else self._clean(given)
        if type(result) is str:
            self.attributes[names.TOOL_RESULT] = result
        elif result is not None:
            self.attributes[names.TOOL_RESULT] = orjson.dumps(result).decode()
            self.attributes[names.RESULT_IS_JSON] = True
        if self._status not in (names.SUCCESS, names.ERROR):
            self.attributes[names.STATUS] = self._status
        if error is None and self._status in names.FAILED_STATUSES:
            self.attributes[names.ERROR_TYPE] = (
                self.error_type if self._status == names.ERROR else self._status
            )
            self.span.error = self.attributes.get(names.TOOL_RESULT, "")
            if type(given) is str:
                self.span.error = self.cleaner.error(given, self.known_secrets)


@overload
def tool(
    function: Function,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    requires_confirmation: bool = False,
) -> Function: ...
@overload
def tool(
    *, name: str | None = None, description: str | None = None, requires_confirmation: bool = False
) -> Callable[[Function], Function]: ...
def tool(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    requires_confirmation: bool = False,
) -> Any:
    """Record each call of a function as a tool call. It stays callable exactly as before.

    `description` and `requires_confirmation` are for an `Agent` that is given the tool.
    """
    decorate = partial(
        tool, name=name, description=description, requires_confirmation=requires_confirmation
    )
    if function is None:
        return decorate
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__))
    if not callable(function):
        raise TypeError(f'@tool takes a function; to name a tool, write @tool(name="{function}")')
    alias = name_of(function)  # by which a framework may know it
    tool_name = name or alias
    positional, rest = _parameter_names(function)
    is_constructor = is_traced_in_place(function)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> ToolCall | None:
        args = args[is_constructor:]
        arguments = dict(zip(positional, args, strict=False))
        arguments.pop("self", None)
        arguments.pop("cls", None)
        if len(args) > len(positional):
            arguments[rest] = list(args[len(positional) :])
        return ToolCall.begin(current_frame(), tool_name, arguments | kwargs, "@tool", None, alias)

    wrapper = decorated(function, begin)
    wrapper.tool_name, wrapper.tool_description = tool_name, description
    wrapper.requires_confirmation = requires_confirmation
    return wrapper


def layers_of(function: Any) -> list[Any]:
    """A function and what it wraps, by decorators or `partial`, outermost first."""
    inner = getattr(function, "func" if isinstance(function, partial) else "__wrapped__", None)
    return [function] if inner is None else [function, *layers_of(inner)]


def mark_of(function: Callable[..., Any], name: str) -> Any:
    """The outermost value that is set for an attribute."""
    return next(filter(None, (getattr(layer, name, None) for layer in layers_of(function))), None)


def name_of(function: Callable[..., Any]) -> str:
    name = mark_of(function, "tool_name") or mark_of(function, "__name__")
    return name if isinstance(name, str) else type(function).__name__


def _parameter_names(function: Callable[..., Any]) -> tuple[list[str], str]:
    """The names of the positional parameters, and that of `*args`."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # some built-ins have no signature
        parameters = []
    positional = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
    return positional, next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
