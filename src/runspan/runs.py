"""`run()`: the block or decorator that makes its work one run."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from runspan.budget.limits import RunLimits, checked_limits
from runspan.instrumentation import bodies, registry
from runspan.recording.context import Block, current_frame
from runspan.recording.handle import Run
from runspan.recording.hooks import Hook, checked_hooks, with_hooks
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.wrapping import Function, decorated


class _Endpoint(RunStep):
    """The run of a decorated function. If that returns a streamed body, it lasts as long."""

    def returned(self, result: Any, *, exhausted: bool = False) -> Any:
        if not exhausted and result is not None:
            followed = self.guarded(bodies.follow, result, self)
            result = result if followed is None else followed
        return super().returned(result, exhausted=exhausted)


class RunBlock(Block):
    """What `run()` returns: a block for `with` or `async with`, or a decorator."""

    def __init__(self, options: RunOptions, hooks: tuple[Hook, ...]) -> None:
        super().__init__()
        self.options, self._hooks = options, hooks

    def __enter__(self) -> Run:  # type: ignore[override]
        step, run = self._begin()
        self.enter(step)
        return run

    async def __aenter__(self) -> Run:  # type: ignore[override]
        return self.__enter__()

    def __call__(self, function: Function) -> Function:
        return decorated(function, self._begin_call, even_when_idle=True)  # type: ignore[no-any-return]

    def _begin_call(self, *_: object) -> RunStep:
        return self._begin(_Endpoint)[0]

    def _begin(self, kind: type[RunStep] = RunStep) -> tuple[RunStep, Run]:
        registry.prepare_for_run(self.options.limits)
        outer = current_frame()
        # A daemon thread serves whoever has work for it, not only the run that started it.
        if outer is not None and outer.is_in_background:
            outer = outer.outside_runs()
        step = kind(self.options, outer)
        return step, with_hooks(step, self._hooks)

    def __reduce__(self) -> tuple[Any, ...]:
        # A decorated function that is sent to another process records to that one's tracer.
        return RunBlock, (replace(self.options, pipeline=None), self._hooks)


def run(
    name: str,
    *,
    query: object = None,
    trace_carrier: object = None,
    limits: RunLimits | None = None,
    hooks: Iterable[Hook] = (),
    scope: object = None,
    user_id: object = None,
    conversation_id: object = None,
    parent_trace_id: str | None = None,
    run_group_id: str | None = None,
    metadata: Mapping[str, object] | None = None,
) -> RunBlock:
    """One invocation of an agent: use it in `with`, in `async with`, or as a decorator."""
    if not isinstance(name, str):
        raise TypeError(
            f'run() takes a name first, as in @run("support"), not {type(name).__name__}'
        )
    options = RunOptions(
        *(name, None, query, trace_carrier, checked_limits(limits), scope, user_id),
        *(conversation_id, parent_trace_id, run_group_id, metadata),
    )
    return RunBlock(options, checked_hooks(hooks))
