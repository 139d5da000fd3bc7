"""A person's or a policy's say on a tool call, before it runs."""

from __future__ import annotations

import copy
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from runspan.agent.interception import Scene
from runspan.budget.limits import RunStopped
from runspan.guard import contain


@dataclass(frozen=True)
class ApprovalRequest:
    tool_name: str
    arguments: dict[str, Any]
    run_id: str
    request_id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass(frozen=True)
class ApprovalDecision:
    action: Literal["approve", "reject", "edit"]
    reason: str | None = None
    arguments: dict[str, Any] | None = None
    reviewer_id: str | None = None

    def __post_init__(self) -> None:
        if self.action not in ("approve", "reject", "edit"):
            raise ValueError(f"action must be approve, reject or edit, not {self.action!r}")
        if self.action == "edit" and not isinstance(self.arguments, dict):
            raise TypeError("an edit needs the tool's new arguments, as a dict")

    @classmethod
    def approve(
        cls, reason: str | None = None, *, reviewer_id: str | None = None
    ) -> ApprovalDecision:
        return cls("approve", reason, None, reviewer_id)

    @classmethod
    def reject(
        cls, reason: str | None = None, *, reviewer_id: str | None = None
    ) -> ApprovalDecision:
        return cls("reject", reason, None, reviewer_id)

    @classmethod
    def edit(
        cls, arguments: dict[str, Any], reason: str | None = None, *, reviewer_id: str | None = None
    ) -> ApprovalDecision:
        """Run the tool with `arguments` in place of the model's."""
        return cls("edit", reason, arguments, reviewer_id)


Reviewer = Callable[[ApprovalRequest], ApprovalDecision | bool | Awaitable[ApprovalDecision | bool]]


async def review(
    scene: Scene, reviewer: Reviewer, tool_name: str, arguments: dict[str, Any], **noted: object
) -> ApprovalDecision:
    """Ask the reviewer. Anything but a clear yes, its own failure included, rejects the call."""
    run = scene.run
    request = ApprovalRequest(tool_name, copy.deepcopy(arguments), run.run_id)
    event = {"request_id": request.request_id, "tool_name": tool_name, **noted}
    run.record("approval_required", **event, reason=None, reviewer_id=None, arguments=arguments)
    try:
        decision = _as_decision(await scene.waiter.call(partial(reviewer, request)))
    except RunStopped:
        raise
    except Exception as error:
        contain("the reviewer", error)
        decision = ApprovalDecision.reject(f"the reviewer failed with {type(error).__name__}")
    event |= {"reason": decision.reason, "reviewer_id": decision.reviewer_id}
    if decision.action == "edit":
        event["arguments"] = decision.arguments
    run.record(f"approval_{decision.action}", **event)
    return decision


def _as_decision(answer: object) -> ApprovalDecision:
    if isinstance(answer, ApprovalDecision):
        return answer
    if isinstance(answer, bool):
        return ApprovalDecision("approve" if answer else "reject")
    return ApprovalDecision.reject(
        f"the reviewer returned {type(answer).__name__}, not a bool or an ApprovalDecision"
    )
