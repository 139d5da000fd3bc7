"""What a run may spend, and the errors that stop it."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Protocol


class RunStopped(Exception):
    """Raised in place of a model or tool call that a run's limits forbid."""

    run_id: str | None = None
    """The run whose limit it was."""


class RunLimitExceeded(RunStopped):
    """`limit` names the field of `RunLimits`; `used` is None if it could not be known."""

    def __init__(
        self,
        message: str,
        limit: str = "",
        allowed: float | None = None,
        used: float | None = None,
    ) -> None:
        super().__init__(message)
        self.limit, self.allowed, self.used = limit, allowed, used


class RunCancelled(RunStopped):
    pass


class _Flag(Protocol):
    def is_set(self) -> bool: ...


@dataclass(frozen=True, kw_only=True, slots=True)
class RunLimits:
    """Checked before every model and tool call of a run and of the runs nested in it."""

    max_llm_calls: int | None = None
    max_tool_calls: int | None = None
    max_tokens: int | None = None
    max_cost_usd: float | None = None
    deadline_seconds: float | None = None
    cancel: _Flag | Callable[[], bool] | None = None
    """A `threading.Event`, an `asyncio.Event`, or a function that returns True to stop."""

    def __post_init__(self) -> None:
        for name in ("max_llm_calls", "max_tool_calls", "max_tokens"):
            _check(name, getattr(self, name), Integral, "a whole number")
        for name in ("max_cost_usd", "deadline_seconds"):
            _check(name, getattr(self, name), Real, "a number")
        if not (self.cancel is None or callable(self.cancel) or hasattr(self.cancel, "is_set")):
            raise TypeError(f"cancel must be an Event or a function, not {self.cancel!r}")
        if inspect.iscoroutinefunction(self.cancel):
            raise TypeError("cancel cannot be async: pass an asyncio.Event or a plain function")

    def is_cancelled(self) -> bool:
        return self.cancel is not None and bool(getattr(self.cancel, "is_set", self.cancel)())  # type: ignore[operator]


def checked_limits(limits: object) -> RunLimits | None:
    if limits is not None and not isinstance(limits, RunLimits):
        raise TypeError(f"limits must be a RunLimits, not {type(limits).__name__}")
    return limits


def _check(name: str, value: Any, kind: type, description: str) -> None:
    if value is None:
        return
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if not is_number or math.isnan(value) or value < 0:
        raise ValueError(f"{name} must be {description} of 0 or more, not {value!r}")
