"""Asks an agent's hooks about a call, and records what they decide."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from runspan.agent.reply import LLMResponse
from runspan.agent.waiting import Waiter
from runspan.budget.limits import RunStopped
from runspan.guard import contain
from runspan.recording.handle import Run
from runspan.recording.hooks import Hook, HookBlocked, HookDecision, listens
from runspan.recording.runs import RunStep


class Scene(NamedTuple):
    """One run of an agent, and how its hooks and tools are to be called."""

    run: Run
    step: RunStep
    waiter: Waiter
    hooks: tuple[Hook, ...]


class Moment(NamedTuple):
    """A point in a run at which hooks are asked."""

    method: str
    phase: str
    """Its name in the lifecycle dialect."""
    copy: Callable[[Any], Any]
    """Keeps a hook that changes its payload, and then perhaps fails, from changing the call."""
    kind: type
    """What a hook's replacement for the payload must be."""


async def intercept(scene: Scene, moment: Moment, *arguments: Any, **noted: object) -> Any:
    """The payload, which is the last of `arguments`, as the hooks leave it; or `HookBlocked`."""
    run, _, waiter, hooks = scene
    *leading, payload = arguments
    for hook in hooks:
        if not listens(hook, moment.method):
            continue
        name = type(hook).__name__
        event = {"phase": moment.phase, "hook": name, **noted}
        try:
            answer = getattr(hook, moment.method)(*leading, moment.copy(payload))
            decision = _as_decision(await waiter.result(answer))
        except RunStopped:
            raise
        except Exception as error:
            contain(f"{name}.{moment.method}", error)
            reason = f"{type(error).__name__}: {error}"
            run.record("hook_decision", **event, action="error", reason=reason)
            continue
        if decision.action == "replace":
            payload = _replaced(payload, decision.payload, moment.kind)
        if decision.action != "continue":
            run.record("hook_decision", **event, action=decision.action, reason=decision.reason)
        if decision.action == "block":
            run.record("hook_block", **event, reason=decision.reason)
            raise HookBlocked(f"blocked by {name}: {decision.reason or 'no reason given'}")
    return payload


def _as_decision(answer: object) -> HookDecision:
    if answer is False:
        return HookDecision.block()
    return answer if isinstance(answer, HookDecision) else HookDecision()


def _replaced(payload: Any, replacement: object, kind: type) -> object:
    """The new payload. A bad one raises, or what the hook meant to change would go through."""
    if kind is LLMResponse and isinstance(replacement, str):
        return replace(payload, content=replacement)
    if not isinstance(replacement, kind):
        raise TypeError(
            f"this hook's replacement must be a {kind.__name__}, not {type(replacement).__name__}"
        )
    return replacement
