"""Code of the user's that is told how a run goes, and in an `Agent` may step in."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from runspan.guard import contain
from runspan.recording.handle import Run
from runspan.recording.runs import RunStep
from runspan.recording.step import is_interruption

_RUN_MOMENTS = ("on_run_start", "on_error", "on_run_end")
_CALL_MOMENTS = ("before_model", "after_model", "before_tool", "after_tool")


@dataclass(frozen=True)
class HookDecision:
    """What a hook returns to step in. Returning None lets the call go on."""

    action: Literal["continue", "block", "replace"] = "continue"
    payload: Any = None
    reason: str | None = None

    @classmethod
    def continue_(cls) -> HookDecision:
        return cls()

    @classmethod
    def block(cls, reason: str | None = None) -> HookDecision:
        return cls("block", reason=reason)

    @classmethod
    def replace(cls, payload: Any, reason: str | None = None) -> HookDecision:
        """`payload` takes the place of the hook method's last argument."""
        return cls("replace", payload, reason)


Verdict = HookDecision | Awaitable[HookDecision | None] | None


class HookBlocked(Exception):
    """A hook blocked a model request or its reply, which ends the agent's run."""


class Hook:
    """Override what you need. A hook that raises is logged, and the run goes on.

    Any run calls the `on_` methods. Only an `Agent` calls the others, which may be async.
    """

    def on_run_start(self, run: Run) -> None:
        pass

    def on_error(self, run: Run, error: BaseException) -> None:
        """The run raised `error`. Its span has ended, and `on_run_end` follows."""

    def on_run_end(self, run: Run) -> None:
        """The run's span has ended, whatever the outcome."""

    def before_model(self, messages: list[dict[str, Any]]) -> Verdict:
        """Replaced messages serve this request alone."""
        return None

    def after_model(self, response: Any) -> Verdict:
        """Replace with an `LLMResponse`, or with text to change its content alone."""
        return None

    def before_tool(self, name: str, parameters: dict[str, Any]) -> Verdict:
        """If blocked, the tool does not run, and the model is told the reason."""
        return None

    def after_tool(self, name: str, parameters: dict[str, Any], result: Any) -> Verdict:
        """`result` is the exception if the tool raised."""
        return None


def listens(hook: object, moment: str) -> bool:
    method = getattr(hook, moment, None)
    return method is not None and getattr(method, "__func__", None) is not getattr(Hook, moment)


def checked_hooks(hooks: Iterable[Hook]) -> tuple[Hook, ...]:
    """Refuse a hook that would never be called, since its author counts on it."""
    hooks = tuple(hooks)
    for hook in hooks:
        moments = _RUN_MOMENTS + _CALL_MOMENTS
        if isinstance(hook, type) or not any(listens(hook, moment) for moment in moments):
            raise TypeError(
                f"{hook!r} is no hook: pass an instance that defines any of {', '.join(moments)}"
            )
        for moment in _RUN_MOMENTS:
            if inspect.iscoroutinefunction(getattr(hook, moment, None)):
                raise TypeError(f"{type(hook).__name__}.{moment} cannot be async")
    return hooks


def with_hooks(step: RunStep, hooks: tuple[Hook, ...]) -> Run:
    """The handle of a run that has just begun. `hooks` are told of that, and later of its end."""
    run = Run(step)

    def tell(moment: str, *details: object) -> None:
        for hook in hooks:
            try:
                if (listener := getattr(hook, moment, None)) is not None:
                    listener(run, *details)
            except Exception as error:
                contain(f"{type(hook).__name__}.{moment}", error)

    def tell_of_end(error: BaseException | None) -> None:
        if error is not None and not is_interruption(error):
            tell("on_error", error)
        tell("on_run_end")

    if hooks:
        step.after_end = tell_of_end
        tell("on_run_start")
    return run
