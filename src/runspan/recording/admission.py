"""Starts a step past its run's limits: waits for its turn, and records a refusal."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from runspan import conventions as names
from runspan.budget import waiting
from runspan.budget.limits import RunStopped
from runspan.budget.ticket import MustWait, Ticket
from runspan.events.flat import describe_step
from runspan.recording import context
from runspan.recording.step import Step, refusal_at

Begin = Callable[[tuple[Any, ...], dict[str, Any]], Step | None]

granted_ticket: ContextVar[Ticket | None] = ContextVar("runspan.ticket", default=None)
"""Of a call that has waited for its turn, and is being begun again."""


def attempt(begin: Begin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step | None:
    """Start a step. Only a run's limit, or strict mode, may keep the user's call from happening."""
    try:
        return begin(args, kwargs)
    except MustWait as wait:
        ticket, turns = wait.ticket, wait.turns
    except Exception as error:
        return _failed(error)
    ticket.blocks = True
    try:
        waiting.block(turns)
    except Exception as error:
        return _failed(error)
    return _begin_with(ticket, begin, args, kwargs)


async def attempt_async(begin: Begin, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Step | None:
    """As `attempt`, without blocking an event loop."""
    try:
        return begin(args, kwargs)
    except MustWait as wait:
        ticket, turns = wait.ticket, wait.turns
    except Exception as error:
        return _failed(error)
    ticket.blocks = waiting.current_task() is None
    try:
        await waiting.suspend(turns)
    except Exception as error:
        return _failed(error)
    return _begin_with(ticket, begin, args, kwargs)


def _begin_with(ticket: Ticket, begin: Begin, *arguments: Any) -> Step | None:
    token = granted_ticket.set(ticket)
    try:
        return attempt(begin, *arguments)
    finally:
        if granted_ticket.get() is ticket:
            ticket.take_back()
        granted_ticket.reset(token)


def _failed(error: Exception) -> Step | None:
    """Raises a refusal. Any other error is ours, and the call goes on without a step."""
    frame = context.current_frame()
    if not isinstance(error, RunStopped):
        context.contain_for(context.pipeline_for(frame), "starting a step", error)
        return None
    if not error.is_recorded:
        error.is_recorded = True
        (step := Step(frame)).guarded(_record_refusal, step, error)
    if (raised := refusal_at(frame, error)) is error:
        raise error
    raise raised from None


def _record_refusal(step: Step, refusal: RunStopped) -> None:
    if not step.records:
        return
    known = {name: getattr(refusal, name, None) for name in ("limit", "allowed", "used", "budget")}
    fields = {name: value for name, value in known.items() if value is not None}
    fields |= {"status": names.ERROR, "error_type": type(refusal).__name__, "message": str(refusal)}
    fields = step.cleaner.value(fields, known=step.known_secrets)
    name, attributes, error = describe_step(names.LIMIT_HIT, fields)
    step.track()
    step.open(name, attributes, start_ns=(now := time.time_ns()))
    assert step.span is not None
    step.span.error = error
    step.end(end_ns=now)
