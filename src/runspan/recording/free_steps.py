"""Steps whose fields are the user's own: `step()` blocks and emitted events."""

import time
from collections.abc import Mapping
from typing import Any, Self

import orjson

from runspan import conventions as names
from runspan.events.flat import describe_step, latency_ms, span_kind
from runspan.events.summary import total_tokens
from runspan.pipeline.delivery import Pipeline
from runspan.pipeline.ownership import EMITTED, Sighting
from runspan.recording import context
from runspan.recording.admission import attempt, attempt_async
from runspan.recording.billing import Vantage
from runspan.recording.context import Block, Frame, current_frame
from runspan.recording.model_call import ModelCall
from runspan.recording.step import Reader, Step
from runspan.recording.tools import admit_tool
from runspan.redaction.text import cut
from runspan.redaction.values import MAX_NAME_LEN, Cleaner, WholeKeys
from runspan.usage.tokens import Usage, as_dict
from runspan.usage.units import billing_in
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

# Names and ids are kept whole, whatever max_value_len and extra_secret_keys say.
_NAMES: WholeKeys = {
    **dict.fromkeys(("type", "tool", "status", "error_type", "finish_reason"), Cleaner.name),
    "model": Cleaner.identifier,
    "run_id": lambda _, run_id: cut(run_id, MAX_NAME_LEN),
}
_FRAMEWORKS_NAMES: WholeKeys = {**_NAMES, "name": Cleaner.name}
_MAX_FIELDS = 2000
_NO_TOKENS = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}
_JUST_BEFORE_NS = 10**9
"""How far back an event with no latency is matched with a traced call."""
_SPENDING = ("usage", "cost_usd")


def begin_step(
    event: Mapping[str, Any],
    outer: Frame | None,
    pipeline: Pipeline | None = None,
    *,
    end_ns: int = 0,
    not_before_ns: int = 0,
    by_framework: bool = False,
) -> Step | None:
    """A step of the event's type. An `llm_call` or `tool_call` counts toward its run.

    With `end_ns`, the step is already over, so no limit can refuse it. A framework's step is named
    after its field `name`. None if it is a call that has a step already.
    """
    step: Step | None = Step(outer, pipeline)
    assert step is not None
    step.by_framework = by_framework
    fields = {"type": "event"} | _clean(step, event)
    start_ns = end_ns and end_ns - round(min(latency_ms(fields) * 1e6, end_ns - 1))
    if end_ns and 0 <= not_before_ns - start_ns < 1_000_000:  # latencies are often rounded
        start_ns = not_before_ns + 1
    owner = _traced_already(step, fields, start_ns, end_ns) if end_ns else None
    if owner is not None and not owner.is_priced and "cost_usd" in fields:
        fields, owner = fields | {"usage": _NO_TOKENS}, None  # it adds its cost alone
    if owner is not None:
        fields = {key: value for key, value in fields.items() if key not in _SPENDING}
    elif fields["type"] == names.LLM_CALL:
        provider = provider if type(provider := fields.get("provider")) is str else None
        step = ModelCall.begin(
            *(outer, Exchange(fields), Server(provider), Vantage.FRAMEWORK),
            pipeline=pipeline,
            is_over=bool(end_ns),
            start_ns=start_ns,
        )
        if step is not None:
            step.fields, step.reader = fields, _MODEL_CALL
        return step
    if fields["type"] == names.TOOL_CALL:
        if not admit_tool(step, str(fields.get("tool")), "step", enforce=not end_ns):
            return None
    step.fields = fields
    step.track()
    if step.records:
        name, attributes, error = _describe(step)
        step.kind = span_kind(attributes)
        if owner is not None:
            attributes[names.COUNTED_BY] = f"{owner.span_id:016x}"
        step.open(name, attributes, start_ns=start_ns)
        if step.span is not None:
            step.span.error = error
        if not end_ns:
            step.reader = FIELDS
    return step


def _traced_already(
    step: Step, fields: dict[str, Any], start_ns: int, end_ns: int
) -> Sighting | None:
    """The call that an emitted `llm_call` repeats."""
    if fields["type"] != names.LLM_CALL:
        return None
    written = Usage.from_dict(fields.get("usage")).output_tokens
    if start_ns == end_ns and written is None:
        return None
    start_ns -= _JUST_BEFORE_NS * (start_ns == end_ns)
    sighting = Sighting(names.CHAT, str(fields.get("model") or ""), (EMITTED,), start_ns, end_ns)
    sighting.output_tokens = written
    sighting.root_run_id = step.run.root.run_id if step.run else None
    owner = sighting.earlier_sighting()
    if owner is None or owner.output_tokens is None:
        return None
    owner.join(sighting)
    return owner


def update(step: Step, fields: Mapping[str, Any]) -> None:
    """Add to the fields of a step that `begin_step` gave."""
    if not step.ended and len(step.fields) < _MAX_FIELDS:
        step.fields |= _clean(step, fields)


def _clean(step: Step, fields: Mapping[str, Any]) -> dict[str, Any]:
    whole = _FRAMEWORKS_NAMES if step.by_framework else _NAMES
    cleaned = step.cleaner.value(fields, items=_MAX_FIELDS, known=step.known_secrets, whole=whole)
    if type(cleaned) is not dict:
        raise TypeError("the fields of an event could not be read")
    return cleaned


def _describe(step: Step) -> tuple[str, dict[str, Any], str | None]:
    fields, kind = dict(step.fields), step.fields["type"]
    if type(kind) is str:  # a type of any other kind travels with the fields
        del fields["type"]
    name, attributes, error = describe_step(str(kind), fields)
    if step.by_framework and fields.get("name"):
        name = f"{kind} {fields['name']}"
    return name, attributes, error


def _write_fields(step: Step, error: BaseException | None, interrupted: bool) -> None:
    if (span := step.span) is None:
        return
    if error is not None:
        error_type = step.attributes[names.ERROR_TYPE].rpartition(".")[2]
        step.fields |= {"status": names.ERROR, "error_type": error_type, "message": span.error}
    elif interrupted:
        step.fields["status"] = names.INTERRUPTED
    span.name, attributes, stated_error = _describe(step)
    step.attributes |= attributes
    if error is None:
        span.error = stated_error


def _write_model_call(call: ModelCall, error: BaseException | None, interrupted: bool) -> None:
    fields, exchange = call.fields, call.exchange
    usage = Usage.from_dict(fields.get("usage"))
    exchange.reported_cost = fields.get("cost_usd")
    if call.inner is None or usage.total_tokens is not None:
        exchange.billed_units, exchange.billed_under = billing_in(as_dict(fields.get("usage")))
        exchange.response_model = fields.get("model")
        call.take_stated(usage, total_tokens(fields) or 0)
    if call.inner is None:
        _write_fields(call, error, interrupted)
    else:  # the request itself was seen, and has the last word on what it used
        own = {key: value for key, value in fields.items() if key not in _SPENDING}
        call.attributes[names.FIELDS] = orjson.dumps(own).decode()


FIELDS = Reader(end=_write_fields)
_MODEL_CALL = Reader(lambda call, _: call.follow_inner(), end=_write_model_call)


def record_event(
    event: Mapping[str, Any], outer: Frame | None, pipeline: Pipeline | None, not_before_ns: int = 0
) -> int:
    """Record a flat event as a span that ends now and is `latency_ms` wide. Returns that time."""
    now, step = time.time_ns(), None
    try:
        if not isinstance(event, Mapping):
            raise TypeError(f"an event is a dict, not {type(event).__name__}")
        step = begin_step(event, outer, pipeline, end_ns=now, not_before_ns=not_before_ns)
    except Exception as error:
        if pipeline is not None:
            pipeline.cleaner.withheld += 1
        context.contain_for(pipeline, "recording an event", error)
    if step is not None:
        step.end(end_ns=now)
    return now


class StepBlock(Block):
    """What `step()` returns. Add fields while it is open, by `set(hits=3)` or `["hits"] = 3`."""

    def __init__(self, event: dict[str, Any]) -> None:
        super().__init__()
        self._event = event

    def __enter__(self) -> Self:
        if not context.is_idle():
            frame = current_frame()
            step = attempt(lambda *_: begin_step(self._event, frame), (), {})
            self.enter(step or Frame.within(frame))
        return self

    async def __aenter__(self) -> Self:
        if not context.is_idle():
            frame = current_frame()
            step = await attempt_async(lambda *_: begin_step(self._event, frame), (), {})
            self.enter(step or Frame.within(frame))
        return self

    def set(self, **fields: object) -> None:
        if isinstance(step := self.open_here(), Step):
            try:
                update(step, fields)
            except Exception as error:
                step.contain("adding fields to a step", error)

    def __setitem__(self, name: str, value: object) -> None:
        self.set(**{name: value})


def step(type: str, /, **fields: object) -> StepBlock:
    """Time a block as a step: `rag_retrieve`, `memory_search`, `context_block` or your own."""
    return StepBlock({**fields, "type": type})
