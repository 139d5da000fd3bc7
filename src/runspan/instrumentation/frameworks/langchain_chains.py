"""LangChain's chains. Only the outermost has a span, which holds its calls together."""

from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Any

from runspan import conventions as names
from runspan.instrumentation.driver import catching
from runspan.instrumentation.frameworks.langchain_batches import BATCH_PATCHES, Batch
from runspan.instrumentation.frameworks.steps import (
    both,
    framework_step,
    is_frameworks,
    source_of,
    stage,
)
from runspan.instrumentation.patching import Patch
from runspan.recording.context import Frame
from runspan.recording.runs import RunOptions, RunStep
from runspan.recording.step import Reader, Step
from runspan.usage.tokens import as_dict

_MAX_PIECES = 20_000
_CONVERSATION_KEYS = ("thread_id", "session_id", "conversation_id")


def conversation_in(*configs: dict[str, Any]) -> object:
    """The id of the thread or session, from the first config that has one."""
    places = [each for config in configs for each in (config, config.get("configurable"))]
    places += [config.get("metadata") for config in configs]
    found = (
        place.get(key)
        for key in _CONVERSATION_KEYS
        for place in places
        if isinstance(place, Mapping)
    )
    return next((each for each in found if each is not None), None)


def _as_output(result: Any) -> Any:
    is_message = getattr(result, "type", None) in ("ai", "AIMessageChunk")
    return str(result.text) if is_message else result


def _read_output(step: Step, result: Any) -> None:
    if isinstance(step, RunStep) and step.content is not None:
        pieces = step.source if isinstance(step.source, list) else ()
        step.content.keep(names.RUN_REPLY, "".join(pieces) or _as_output(result))


def _read_piece(step: Step, piece: Any) -> None:
    if step.source is not None and len(step.source) < _MAX_PIECES:
        if isinstance(text := _as_output(piece), str) and text:
            step.source.append(text)


def _begin(
    frame: Frame | None, chain: Any, asked: Any, config: Any, conversation: object
) -> Step | None:
    name = as_dict(config).get("run_name") or chain.get_name()
    if frame is not None and frame.run is not None:
        return stage(frame, "chain", name=name)
    run = RunStep(RunOptions(name, conversation_id=conversation), frame)
    if run.content is not None:  # a chain's input and output may be whole prompts
        run.source = []
        if not isinstance(asked, Iterator | AsyncIterator):
            run.content.keep(names.RUN_QUERY, asked)
    return run


@framework_step(Reader(_read_output, _read_piece))
def _chain(frame: Frame | None, chain: Any, /, input: Any, config: Any = None, **_: Any) -> Any:
    if is_frameworks(frame):
        return None
    return _begin(frame, chain, input, config, conversation_in(as_dict(config)))


@framework_step(Reader(_read_output))
def _batch(frame: Frame | None, chain: Any, /, inputs: Any, config: Any = None, **_: Any) -> Any:
    """A batch of several inputs has a span even inside another step, to hold its branches."""
    if isinstance(source_of(frame), Batch) or (is_frameworks(frame) and len(inputs) < 2):
        return None
    configs = [
        as_dict(each) for each in (config if isinstance(config, list | tuple) else [config])
    ] or [{}]
    first, *others = map(conversation_in, configs)
    shared = first if all(each == first for each in others) else None
    if (step := _begin(frame, chain, inputs, configs[0], shared)) is not None and len(inputs) > 1:
        step.source = Batch(step, len(inputs))
    return step


def _patches(module: str, chain: str, *methods: str) -> list[Patch]:
    return [
        patch
        for method in methods
        for patch in both(
            f"langchain_core.runnables.{module}",
            f"{chain}.{{a}}{method}",
            _batch if method == "batch" else _chain,
        )
    ]


PATCHES = [
    *_patches("base", "RunnableSequence", "invoke", "batch", "stream", "transform"),
    *_patches("base", "RunnableParallel", "invoke", "transform"),
    *_patches("base", "RunnableLambda", "invoke", "transform"),
    *BATCH_PATCHES,
]
BRANCHES = _patches("branch", "RunnableBranch", "invoke", "stream")
FALLBACKS = _patches("fallbacks", "RunnableWithFallbacks", "invoke", "batch", "stream")
RETRIES = [
    *_patches("retry", "RunnableRetry", "invoke", "batch"),
    Patch("tenacity", "RetryCallState.set_exception", catching),
]
