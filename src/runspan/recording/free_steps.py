"""Steps whose fields are the user's own: `step()` blocks and emitted events."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from runspan import conventions as names
from runspan.budget.ledger import Charge
from runspan.budget.limits import RunStopped
from runspan.events.flat import describe_step, latency_ms
from runspan.events.summary import total_tokens
from runspan.guard import contain
from runspan.recording import context
from runspan.recording.context import Block, Frame, current_frame
from runspan.recording.emitted_runs import EmittedRun, run_named_by
from runspan.recording.step import Step
from runspan.redaction.text import cut
from runspan.redaction.values import MAX_NAME_LEN, Cleaner, WholeKeys
from runspan.usage.prices import CATALOGUE, Conditions, Price
from runspan.usage.tokens import Usage, as_dict
from runspan.wire.exchange import billing_in

if TYPE_CHECKING:
    from runspan.recording.tracer import Tracer

# Names and ids are kept whole, whatever max_value_len and extra_secret_keys say.
_NAMES: WholeKeys = {
    **dict.fromkeys(("type", "tool", "status", "error_type", "finish_reason"), Cleaner.name),
    "model": Cleaner.identifier,
    "run_id": lambda _, run_id: cut(run_id, MAX_NAME_LEN),
}
_MAX_FIELDS = 2000


class FreeStep(Step):
    """A step of any type. One of type `llm_call` or `tool_call` counts toward its run."""

    _changed = False

    def __init__(
        self,
        event: Mapping[str, Any],
        outer: Frame | None,
        tracer: Tracer | None = None,
        *,
        end_ns: int = 0,
    ) -> None:
        """With `end_ns`, the step is already over, so no limit can refuse it."""
        super().__init__(outer, tracer)
        self.fields = self._clean(event)
        kind = self.fields.get("type", "event")
        if type(kind) is str:  # a type of any other kind travels with the fields
            self.fields.pop("type", None)
        self._type = str(kind)
        if self.run is not None and self._type == names.TOOL_CALL:
            self.run.ledger.admit_tool_call(enforce=not end_ns)
        elif self.run is not None and self._type == names.LLM_CALL:
            model = self.fields.get("model")
            self.run.ledger.admit_model_call(model, lambda: bool(self._price()), enforce=not end_ns)
        self.track()
        if self.records:
            start_ns = end_ns and end_ns - round(min(latency_ms(self.fields) * 1e6, end_ns - 1))
            if end_ns and isinstance(outer, EmittedRun):
                start_ns = outer.start_of_step(start_ns)
            name, attributes, self.error = describe_step(self._type, self.fields)
            self.open(name, attributes, start_ns=start_ns)

    def _clean(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        cleaned = self.cleaner.value(
            fields, items=_MAX_FIELDS, known=self.known_secrets, whole=_NAMES
        )
        if type(cleaned) is not dict:
            raise TypeError("the fields of an event could not be read")
        return cleaned

    def update(self, fields: Mapping[str, Any]) -> None:
        if not self.ended and len(self.fields) < _MAX_FIELDS:
            self.fields |= self._clean(fields)
            self._changed = True

    def _price(self, conditions: Conditions = ()) -> Price | None:
        model, provider = self.fields.get("model"), self.fields.get("provider")
        if type(model) is not str:
            return None
        book = self.tracer.prices if self.tracer else CATALOGUE
        return book.find(provider if type(provider) is str else None, model, conditions=conditions)

    def settle(self, error: BaseException | None, interrupted: bool) -> None:
        if error is not None and self.records:
            error_type = self.attributes[names.ERROR_TYPE].rpartition(".")[2]
            self.fields |= {"status": names.ERROR, "error_type": error_type, "message": self.error}
        elif interrupted:
            self.fields["status"] = names.INTERRUPTED
        if self._changed or error is not None or interrupted:
            self.name, attributes, stated_error = describe_step(self._type, self.fields)
            self.attributes |= attributes
            if error is None:
                self.error = stated_error
        if self._type == names.LLM_CALL:
            self._charge()

    def _charge(self) -> None:
        usage = Usage.from_dict(stated := self.fields.get("usage"))
        usage.partial = usage.input_tokens is None or usage.output_tokens is None
        cost = self.attributes.get(names.COST_USD)
        if cost is None and not usage.partial:
            units, conditions = billing_in(as_dict(stated))
            price = self._price(conditions)
            if price and (cost := price.cost(usage, units)) is not None:
                self.attributes[names.COST_USD] = cost
        if self.run is None:
            return
        charge = Charge(usage, cost)
        if (usage.partial or cost is None) and self.run.ledger.caps_spending:
            charge = Charge.unseen(usage, cost, self._price(), total_tokens(self.fields) or 0)
        self.run.ledger.settle(charge)


def record_event(event: Mapping[str, Any], outer: Frame | None, tracer: Tracer | None) -> None:
    """Record a flat event as a span that ends now and is `latency_ms` wide."""
    now = time.time_ns()
    try:
        if not isinstance(event, Mapping):
            raise TypeError(f"an event is a dict, not {type(event).__name__}")
        named_run = run_named_by(event, outer, tracer, now)
        step = FreeStep(event, named_run or outer, tracer, end_ns=now)
    except Exception as error:
        if tracer is not None:
            tracer.cleaner.withheld += 1
        contain("recording an event", error, strict=tracer is not None and tracer.strict)
    else:
        step.end(end_ns=now)
        if named_run is not None:
            named_run.after(event, now)


class StepBlock(Block):
    """What `step()` returns. Add fields while it is open, by `set(hits=3)` or `["hits"] = 3`."""

    def __init__(self, event: dict[str, Any]) -> None:
        self._event = event
        self._steps: list[FreeStep] = []

    def __enter__(self) -> Self:
        if context.is_idle():
            return self
        frame = current_frame()
        try:
            step = FreeStep(self._event, frame)
        except RunStopped:
            raise
        except Exception as error:
            tracer = context.tracer_for(frame)
            contain("starting a step", error, strict=tracer is not None and tracer.strict)
        else:
            self._steps.append(step)
            step.enter()
        return self

    def _open_here(self) -> FreeStep:
        """One block may be open in several tasks or threads at once, each with its own step."""
        frame = current_frame() if len(self._steps) > 1 else None
        while frame is not None and frame not in self._steps:
            frame = frame.outer
        return frame if isinstance(frame, FreeStep) else self._steps[-1]

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._steps:
            self._steps.remove(step := self._open_here())
            step.leave()
            step.end(error)

    def set(self, **fields: object) -> None:
        if self._steps:
            step = self._open_here()
            try:
                step.update(fields)
            except Exception as error:
                step.contain("adding fields to a step", error)

    def __setitem__(self, name: str, value: object) -> None:
        self.set(**{name: value})


def step(type: str, /, **fields: object) -> StepBlock:
    """Time a block as a step: `rag_retrieve`, `memory_search`, `context_block` or your own."""
    return StepBlock({**fields, "type": type})
