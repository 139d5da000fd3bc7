"""A branch for each input of a chain's `batch`.

LangChain takes all the inputs through one link before the next, so no function surrounds the work
for one of them. Its callback managers say which input a link is working for.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from runspan.instrumentation.driver import like, observing
from runspan.instrumentation.frameworks.steps import both, source_of, stage
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Resumable, current_frame
from runspan.recording.step import Step
from runspan.usage.tokens import as_dict


class Batch:
    """What is kept with the step of a batch. It ends the branches that LangChain does not."""

    def __init__(self, step: Step, size: int) -> None:
        self.size = size
        self.branches: list[Step] = []
        self.by_run: dict[object, Step] = {}
        """By LangChain's id of each input's run, and of each run within those."""
        self._end, step.reader = step.reader.end, step.reader._replace(end=self._end_branches)

    def _end_branches(self, step: Step, error: BaseException | None, interrupted: bool) -> None:
        for branch in self.branches:
            branch.end(error, interrupted=interrupted)
        if self._end is not None:
            self._end(step, error, interrupted)


_in_batch = functools.partial(observing, lambda step: isinstance(step.source, Batch))


@_in_batch
def _run_started(step: Step, manager: Any, /, *_: Any, **__: Any) -> Callable[[Any], None] | None:
    batch: Batch = step.source
    branch = batch.by_run.get(manager.parent_run_id)
    if branch is not None:
        return lambda run: batch.by_run.update({run.run_id: branch})
    if len(batch.branches) == batch.size:  # a link that has not passed its config on
        return None
    new = stage(step, "batch_input", index=len(batch.branches))
    assert new is not None
    batch.branches.append(new)

    def remember(run: Any) -> None:
        new.source, batch.by_run[run.run_id] = run.run_id, new

    return remember


def _end_branch(step: Step, run: Any, error: BaseException | None) -> None:
    branch = step.source.by_run.pop(run.run_id, None)
    if branch is not None and branch.source == run.run_id:
        branch.end(error)


@_in_batch
def _run_ended(step: Step, run: Any, /, *_: Any, **__: Any) -> None:
    _end_branch(step, run, None)


@_in_batch
def _run_failed(step: Step, run: Any, /, error: BaseException, **_: Any) -> None:
    _end_branch(step, run, error)


class _Link:
    """Stands in for a link of the chain in LangChain's own `batch`, which invokes it many times."""

    def __init__(self, link: Any, batch: Batch) -> None:
        self._link, self._batch = link, batch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._link, name)

    def _branch(self, config: Any) -> AbstractContextManager[Any]:
        run_id = getattr(as_dict(config).get("callbacks"), "parent_run_id", None)
        branch = self._batch.by_run.get(run_id)
        return nullcontext() if branch is None else Resumable.inside(branch)

    def invoke(self, input: Any, config: Any, /, **options: Any) -> Any:
        with self._branch(config):
            return self._link.invoke(input, config, **options)

    async def ainvoke(self, input: Any, config: Any, /, **options: Any) -> Any:
        with self._branch(config):
            return await self._link.ainvoke(input, config, **options)


def _branching(method: Any) -> Any:
    def plain(link: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(batch := source_of(current_frame()), Batch):
            link = _Link(link, batch)
        return method(link, *args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await plain(*args, **kwargs)

    return like(method, plain, coroutine)


BATCH_PATCHES = [
    *both("langchain_core.runnables.base", "Runnable.{a}batch", _branching),
    *[
        Patch("langchain_core.callbacks.manager", kind + target, wrap)
        for kind in ("", "Async")
        for target, wrap in (
            ("CallbackManager.on_chain_start", _run_started),
            ("CallbackManagerForChainRun.on_chain_end", _run_ended),
            ("CallbackManagerForChainRun.on_chain_error", _run_failed),
        )
    ],
]
