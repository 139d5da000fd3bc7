"""The steps that every framework's patches are made of.

Frameworks catch errors in order to retry, fall back or tell the model, and a run's limit is no
exception to them. So the step around a refused call remembers it, and raises it again.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from runspan import conventions as names
from runspan.budget.limits import RunStopped
from runspan.instrumentation.driver import as_step, guarded, like
from runspan.instrumentation.patching import Wrap
from runspan.recording.context import Frame, current_frame
from runspan.recording.free_steps import FreeStep
from runspan.recording.model_call import ModelCall
from runspan.recording.runs import Run
from runspan.recording.tools import ToolCall
from runspan.recording.wrapping import Call
from runspan.spans import Attributes
from runspan.usage.prices import CATALOGUE, Price


class FrameworkStep(Call):
    stop: RunStopped | None = None
    """A limit that was hit directly inside this step."""
    caught: BaseException | None = None
    """An error that the framework turned into this step's result."""

    def read_result(self, result: Any) -> None:
        pass

    def read_item(self, item: Any) -> None:
        pass

    def returned(self, result: Any, status: str = names.SUCCESS) -> None:
        self._raise_stop()
        try:
            guarded(self, self.read_result, result)
        finally:
            self.end(self.caught)

    def yielded(self, item: Any) -> None:
        self._raise_stop()
        guarded(self, self.read_item, item)

    def _raise_stop(self) -> None:
        if (stop := self.stop) is not None:
            self.end(stop)
            raise stop

    def end(
        self, error: BaseException | None = None, *, interrupted: bool = False, end_ns: int = 0
    ) -> None:
        if error is not None:
            _remember_stop(self.outer, error)
            # LangGraph pauses a graph, and hands over to its parent, by raising.
            kinds = {kind.__name__ for kind in type(error).__mro__}
            if "GraphBubbleUp" in kinds:
                error, interrupted = None, "ParentCommand" not in kinds
        super().end(error, interrupted=interrupted, end_ns=end_ns)
        self.caught = self.stop = None  # their tracebacks may hold a stream, and so keep it open


def _remember_stop(frame: Frame | None, error: BaseException) -> None:
    if isinstance(error, RunStopped) and isinstance(frame, FrameworkStep) and not frame.ended:
        frame.stop = frame.stop or error


def framework_step(begin: Callable[..., Call | None]) -> Wrap:
    """As `as_step`. Once a limit has been hit, nothing more starts beside the refused call."""

    def begin_unless_stopped(frame: Frame | None, /, *args: Any, **kwargs: Any) -> Call | None:
        if isinstance(frame, FrameworkStep) and frame.stop is not None and not frame.ended:
            raise frame.stop
        try:
            return begin(frame, *args, **kwargs)
        except RunStopped as stop:
            _remember_stop(frame, stop)
            raise

    return as_step(begin_unless_stopped)


def before(observe: Callable[..., object]) -> Wrap:
    """Inside a framework's step, run `observe(step, *args, **kwargs)` before the target."""

    def tell(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if isinstance(step := current_frame(), FrameworkStep):
            guarded(step, observe, step, *args, **kwargs)

    def wrap(original: Any) -> Any:
        def plain(*args: Any, **kwargs: Any) -> Any:
            tell(args, kwargs)
            return original(*args, **kwargs)

        async def coroutine(*args: Any, **kwargs: Any) -> Any:
            tell(args, kwargs)
            return await original(*args, **kwargs)

        return like(original, plain, coroutine)

    return wrap


@before
def noting_caught_error(step: FrameworkStep, /, *args: Any, **kwargs: Any) -> None:
    """For the function in which a framework words an exception for the model."""
    for error in (*args, *kwargs.values()):
        if isinstance(error, BaseException):
            _remember_stop(step, error)
            if isinstance(step, FrameworkTool):
                step.caught = error


def never_retrying_stop(should_retry: Any) -> Any:
    """For a framework's test of whether an error is worth waiting out."""

    @functools.wraps(should_retry)
    def unless_stopped(*args: Any, **kwargs: Any) -> Any:
        return not any(isinstance(arg, RunStopped) for arg in args) and should_retry(
            *args, **kwargs
        )

    return unless_stopped


class FrameworkRun(FrameworkStep, Run):
    pass


class FrameworkTool(FrameworkStep, ToolCall):
    def __init__(
        self, outer: Frame | None, tool_name: str, arguments: object, call_id: object = None
    ) -> None:
        self.tool_name = tool_name
        call_id = call_id if isinstance(call_id, str) else None
        super().__init__(outer, tool_name, arguments, call_id=call_id, layered=True)

    def read_result(self, result: Any) -> None:
        self.set_outcome(result)

    def set_outcome(self, result: object, status: str = names.SUCCESS) -> None:
        self._result, self._status = result, status


class Stage(FrameworkStep, FreeStep):
    """A node, guardrail or the like. Its span is named after the field `name`."""

    def __init__(self, outer: Frame | None, kind: str, **fields: object) -> None:
        super().__init__({"type": kind, **fields}, outer)

    def open(self, name: str, attributes: Attributes, **options: Any) -> None:
        super().open(self._titled(name), attributes, **options)

    def settle(self, error: BaseException | None, interrupted: bool) -> None:
        super().settle(error, interrupted)
        self.name = self._titled(self.name)

    def _clean(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        cleaned = super()._clean(fields)
        if isinstance(name := fields.get("name"), str):
            cleaned["name"] = self.cleaner.name(name)
        return cleaned

    def _titled(self, name: str) -> str:
        return f"{self._type} {self.fields['name']}" if self.fields.get("name") else name


class FrameworkModelCall(FrameworkStep, ModelCall):
    """What a framework says of a call counts only if no SDK that we trace makes the request."""

    def returned(self, result: Any, status: str = names.SUCCESS) -> None:
        super().returned(result if self._inner is None else None)

    def yielded(self, item: Any) -> None:
        self.streaming = True
        if self._inner is None:
            super().yielded(item)

    def _absorb(self, inner: ModelCall) -> None:
        if inner.server.provider:
            self.server = inner.server
        self.asked_for_stream |= inner.asked_for_stream
        for name in inner.attributes.keys() - {names.STATUS, names.HTTP_STATUS}:
            self.attributes.pop(name, None)
        super()._absorb(inner)

    def _listed_price(self) -> Price | None:
        # Before the request, a framework knows a class or a prefix, not the provider.
        book = self.tracer.prices if self.tracer else CATALOGUE
        return super()._listed_price() or book.find(None, str(self.model).rpartition("/")[2])
