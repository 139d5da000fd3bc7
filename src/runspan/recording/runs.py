"""A run: one invocation of an agent, with its totals, limits and steps."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

import orjson
from opentelemetry import trace

from runspan import conventions as names
from runspan import process
from runspan.budget.ledger import Ledger
from runspan.budget.limits import RunLimits, checked_limits
from runspan.events.flat import Event, event_type, to_event
from runspan.events.lifecycle import LifecycleEvent, lifecycle_events
from runspan.events.lifecycle_summary import TraceSummary, send_trace, summarize_trace
from runspan.guard import contain
from runspan.ids import new_trace_id
from runspan.recording import context
from runspan.recording.carriers import headers_for, trace_headers
from runspan.recording.context import Block, Frame, current_frame
from runspan.recording.current_span import as_attribute
from runspan.recording.feedback import record_feedback
from runspan.recording.free_steps import record_event
from runspan.recording.hooks import Hook, checked_hooks
from runspan.recording.step import is_interruption
from runspan.recording.wrapping import Call, Function, traced
from runspan.spans import Attributes, Span
from runspan.usage.tokens import Usage

if TYPE_CHECKING:
    from runspan.recording.tracer import Tracer

MAX_KEPT_SPANS = 10_000


@dataclass(slots=True)
class RunOptions:
    name: str
    tracer: Tracer | None = None
    query: object = None
    trace_carrier: object = None
    limits: RunLimits | None = None
    hooks: tuple[Hook, ...] = ()
    scope: object = None
    user_id: object = None
    conversation_id: object = None
    parent_trace_id: str | None = None
    run_group_id: str | None = None
    metadata: Mapping[str, object] | None = None


class RunBlock(Block):
    """What `run()` returns: a block for `with` or `async with`, or a decorator."""

    def __init__(self, options: RunOptions) -> None:
        self.options = options
        self._runs: list[Run] = []

    def __enter__(self) -> Run:  # type: ignore[override]
        run = self._begin()
        self._runs.append(run)
        run.enter()
        return run

    async def __aenter__(self) -> Run:  # type: ignore[override]
        return self.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        # One block may be open in several tasks at once, each with a run of its own.
        frame = current_frame()
        run = frame.run if frame is not None and frame.run in self._runs else self._runs[-1]
        assert run is not None
        self._runs.remove(run)
        run.leave()
        run.end(error)

    def __call__(self, function: Function) -> Function:
        return traced(function, self._begin, even_when_idle=True)

    def _begin(self, *_: object) -> Run:
        patch_clients_for(self.options.limits)
        return Run(self.options, current_frame())


class Run(Call):
    """Totals include nested runs. `events` and the lifecycle trace hold this run's own steps.

    The public names are `run_id`, `otel_trace_id`, `usage`, `cost_usd`, `cost_partial`, `events`,
    `record`, `set_reply`, `feedback`, `export_trace`, `summarize_trace` and `export_trace_to`.
    """

    def __init__(self, options: RunOptions, outer: Frame | None, *, late: bool = False) -> None:
        """A `late` run was asked for while `outer` was open, and is part of it even now."""
        enclosing = outer.run if outer is not None else None
        super().__init__(outer if late else open_frame(outer), options.tracer)
        self.options = options
        self.parent = parent = self.run
        self.run = self
        self.root: Run = parent.root if parent else self
        self.run_id = f"{new_trace_id():032x}"
        self.scope: object = options.scope
        if self.scope is None and parent is not None:
            self.scope = parent.scope
        self.ledger: Ledger = Ledger(
            options.name, options.limits, parent.ledger if parent else None
        )
        self.headers: dict[str, str] = parent.headers if parent else {}
        self.shared_attributes: Attributes = {names.RUN_ID: self.run_id}
        self.dropped_spans = 0
        """How many of the oldest steps `spans` and `events` no longer hold."""
        self._spans: deque[Span] = deque(maxlen=MAX_KEPT_SPANS)
        try:
            self._open_span(enclosing)
        except Exception as error:  # limits and totals hold even so
            self.contain("starting a run", error)
        self.track()
        self._tell_hooks("on_run_start")

    def _open_span(self, enclosing: Run | None) -> None:
        options, name = self.options, self.cleaner.name
        attributes: Attributes = {}
        if self.records:
            shared = self.shared_attributes
            if self.parent is not None:
                shared |= self.parent.shared_attributes | shared
                shared[names.ROOT_RUN_ID] = self.root.run_id
                shared.setdefault(names.RUN_GROUP_ID, self.root.run_id)
            for key, given in (
                (names.USER_ID, options.user_id),
                (names.CONVERSATION_ID, options.conversation_id),
                (names.RUN_GROUP_ID, options.run_group_id),
            ):
                if given is not None:
                    shared[key] = name(given)  # type: ignore[arg-type]
            attributes = {names.OPERATION: names.INVOKE_AGENT, names.AGENT_NAME: name(options.name)}
            if self.parent is None:
                attributes[names.OUTERMOST_RUN] = True
            if parent_id := options.parent_trace_id or (enclosing and enclosing.run_id):
                attributes[names.PARENT_RUN_ID] = self.cleaner.identifier(parent_id)
            if options.metadata:
                metadata = self.cleaner.value(options.metadata, known=self.known_secrets)
                attributes[names.RUN_METADATA] = orjson.dumps(metadata).decode()
            for key, given in ((names.RUN_SCOPE, options.scope), (names.RUN_QUERY, options.query)):
                if given is not None:
                    attributes[key] = self._attribute_for(given)
        headers = None
        if options.trace_carrier is not None:
            try:
                headers = trace_headers(options.trace_carrier)
            except Exception as error:  # the carrier's own code; a bad one never stops a run
                contain("reading trace_carrier", error)
            self.headers = headers or self.headers
        self.open(f"{names.INVOKE_AGENT} {name(options.name)}", attributes, headers=headers)
        if not self.records and self.outer is not None and self.outer.anchor is not None:
            self.anchor = self.outer.anchor  # a span that nobody has is no parent

    @property
    def otel_trace_id(self) -> str | None:
        return f"{self.context.trace_id:032x}" if self.context else None

    @property
    def usage(self) -> Usage:
        process.run_deferred()
        return self.ledger.usage

    @property
    def cost_usd(self) -> float | None:
        """The sum of the known costs; None if calls were made and none has one."""
        process.run_deferred()
        return self.ledger.cost_usd

    @property
    def cost_partial(self) -> bool:
        """Whether `cost_usd` leaves out a call that is unpriced, uncounted or still open."""
        process.run_deferred()
        return self.ledger.cost_partial

    @property
    def spans(self) -> list[Span]:
        """In the order that they ended. The run's own span is among them once it has ended."""
        process.run_deferred()
        return list(self._spans)

    @property
    def events(self) -> list[Event]:
        return [event for span in self.spans if (event := to_event(span)) is not None]

    def record(self, type: str, /, **data: object) -> None:
        """Note a point in time, such as an approval. It may come after the run has ended."""
        frame = current_frame()
        inside = frame is not None and frame.run is self
        record_event({**data, "type": type}, frame if inside else self, self.tracer)

    def feedback(
        self,
        rating: float | None = None,
        label: str | None = None,
        comment: str | None = None,
        *,
        reviewer_id: str | None = None,
        metadata: Mapping[str, object] | None = None,
    ) -> None:
        """Record a person's verdict under this run, during it or at any time after."""
        verdict = {"rating": rating, "label": label, "comment": comment}
        record_feedback(self, verdict | {"reviewer_id": reviewer_id, "metadata": metadata or {}})

    def export_trace(self) -> list[LifecycleEvent]:
        """The lifecycle events so far; none if the run has no tracer."""
        if not self.records or self.context is None:
            return []
        steps, span = self.spans, self.span
        return lifecycle_events(span or self.snapshot(time.time_ns()), steps, ended=bool(span))

    def summarize_trace(self, pricing: Mapping[str, float] | None = None) -> TraceSummary:
        """`pricing` has `input_per_million` and `output_per_million`, to use for every call."""
        return self._summarize(self.export_trace(), pricing)

    def export_trace_to(
        self,
        exporter: Any,
        metadata: Mapping[str, Any] | None = None,
        *,
        pricing: Mapping[str, float] | None = None,
    ) -> Any:
        """Call `exporter`, or its `export`, with `(events, summary, metadata)`, all redacted."""
        events = self.export_trace()
        cleaned = self.cleaner.value(metadata, known=self.known_secrets)
        return send_trace(exporter, events, self._summarize(events, pricing), cleaned)

    def _summarize(
        self, events: list[LifecycleEvent], pricing: Mapping[str, float] | None
    ) -> TraceSummary:
        partial = self.dropped_spans > 0 or (pricing is None and self.cost_partial)
        return summarize_trace(events, self.usage, self.cost_usd, pricing=pricing, partial=partial)

    def set_reply(self, reply: object) -> None:
        """Keep the run's final answer on its span, redacted and cut like its query."""
        if self.records and not self.ended and reply is not None:
            self.attributes[names.RUN_REPLY] = self._attribute_for(reply)

    def _attribute_for(self, value: object) -> Any:
        return as_attribute(self.cleaner.value(value, items=200, known=self.known_secrets))

    def adopt(self, span: Span) -> None:
        """Number and keep a span of this run that has just ended."""
        attributes = span.attributes
        if attributes[names.RUN_ID] == self.run_id and event_type(span) is not None:
            attributes.setdefault(names.STEP_INDEX, self.ledger.count_step())
        if len(self._spans) == MAX_KEPT_SPANS:
            self.dropped_spans += 1
        self._spans.append(span)

    def settle(self, error: BaseException | None, interrupted: bool) -> None:
        process.run_deferred()
        self.attributes |= self.ledger.to_attributes()

    def _finish(self, error: BaseException | None, interrupted: bool, end_ns: int) -> None:
        try:
            super()._finish(error, interrupted, end_ns)
        finally:
            if error is not None and not is_interruption(error):
                self._tell_hooks("on_error", error)
            self._tell_hooks("on_run_end")

    def _tell_hooks(self, moment: str, *details: object) -> None:
        for hook in self.options.hooks:
            try:
                if (listener := getattr(hook, moment, None)) is not None:
                    listener(self, *details)
            except Exception as error:
                contain(f"{type(hook).__name__}.{moment}", error)

    def __repr__(self) -> str:
        return f"<Run {self.options.name!r} {self.run_id}>"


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
    limits, hooks = checked_limits(limits), checked_hooks(hooks)
    return RunBlock(
        RunOptions(
            *(name, None, query, trace_carrier, limits, hooks, scope, user_id),
            *(conversation_id, parent_trace_id, run_group_id, metadata),
        )
    )


def open_frame(frame: Frame | None) -> Frame | None:
    """Work that outlives a run, and starts one of its own, is not bound by the old limits."""
    while frame is not None and frame.run is not None and frame.run.ended:
        frame = frame.run.outer
    return frame


def patch_clients_for(limits: RunLimits | None) -> None:
    """Limits would stop nothing if no client were patched. `init()` makes its own choice."""
    import_module("runspan.instrumentation.patching").repair()
    if limits is not None and context.default_tracer is None:
        # By name, since instrumentation builds on this module.
        if not import_module("runspan.instrumentation.patching").is_installed():
            import_module("runspan.bootstrap").instrument()


def current_run() -> Run | None:
    frame = current_frame()
    return frame.run if frame is not None else None


def current_run_id() -> str | None:
    return found.run_id if (found := current_run()) else None


def current_step() -> int:
    """How many steps of the current run have ended; 0 outside a run."""
    return found.ledger.steps_ended if (found := current_run()) else 0


def current_scope() -> Any:
    return found.scope if (found := current_run()) else None


def current_trace_carrier() -> dict[str, str] | None:
    """Trace headers for a call to another service, or None outside a run.

    They name the current step, unless no backend gets it and the run has a parent that one does.
    """
    frame = current_frame()
    if frame is None or frame.run is None:
        return None
    step = frame.anchor or frame.run
    parent = step.upstream or step.context
    current = trace.get_current_span().get_span_context()
    if parent is not None and step.route.shares_provider and current.trace_id == parent.trace_id:
        parent = current
    return headers_for(parent, frame.run.headers) if parent else {}
