"""What a run may spend, and the errors that stop it."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from numbers import Integral, Real
from typing import Protocol

from runspan.budget.amounts import check_amounts
from runspan.budget.shared import Budget


class RunStopped(Exception):
    """Raised in place of a model or tool call that a run's limits forbid."""

    run_id: str | None = None
    """The run whose limit it was."""
    is_recorded = False


class RunLimitExceeded(RunStopped):
    """`limit` names the field of `RunLimits` or `Budget`; `used` is None if it cannot be known."""

    budget: str | None = None
    """The key of the budget, if it was one that refused."""
    resets_at: datetime | None = None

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
    budgets: Sequence[Budget] = ()

    def __post_init__(self) -> None:
        check_amounts(self, Integral, "max_llm_calls", "max_tool_calls", "max_tokens")
        check_amounts(self, Real, "max_cost_usd", "deadline_seconds")
        budgets = self.budgets
        if not (isinstance(budgets, list | tuple) and all(isinstance(b, Budget) for b in budgets)):
            raise TypeError(f"budgets must be a list of Budget, not {budgets!r}")
        object.__setattr__(self, "budgets", tuple(budgets))
        if not (self.cancel is None or callable(self.cancel) or hasattr(self.cancel, "is_set")):
            raise TypeError(f"cancel must be an Event or a function, not {self.cancel!r}")
        if inspect.iscoroutinefunction(self.cancel):
            raise TypeError("cancel cannot be async: pass an asyncio.Event or a plain function")

    @property
    def holders(self) -> "tuple[RunLimits | Budget, ...]":
        """All that may cap tokens or cost: itself, and its budgets."""
        return self, *self.budgets

    def is_cancelled(self) -> bool:
        return self.cancel is not None and bool(getattr(self.cancel, "is_set", self.cancel)())  # type: ignore[operator]


def checked_limits(limits: object) -> RunLimits | None:
    if limits is not None and not isinstance(limits, RunLimits):
        raise TypeError(f"limits must be a RunLimits, not {type(limits).__name__}")
    return limits
