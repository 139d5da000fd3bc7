"""Asks an agent's hooks about a call, and records what they decide."""

from collections.abc import Callable
from typing import Any, NamedTuple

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
    method: str
    phase: str
    """Its name in the lifecycle dialect."""
    copy: Callable[[Any], Any]
    """Keeps a hook that changes its payload, and then perhaps fails, from changing the call."""
    accept: Callable[[Any, Any], Any]
    """Takes the payload and a hook's replacement, and returns the new payload."""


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
            payload = moment.accept(payload, decision.payload)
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


def replacing_with(kind: type) -> Callable[[Any, Any], Any]:
    """A bad replacement raises: going on would let through what the hook meant to change."""

    def accept(_payload: object, replacement: object) -> object:
        if not isinstance(replacement, kind):
            raise TypeError(
                f"this hook's replacement must be a {kind.__name__}, "
                f"not {type(replacement).__name__}"
            )
        return replacement

    return accept
