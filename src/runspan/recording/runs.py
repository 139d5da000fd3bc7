"""A run: one invocation of an agent, as a step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
from opentelemetry import trace
from opentelemetry.context import Context

from runspan import conventions as names
from runspan.budget.limits import RunLimits
from runspan.events.run_content import RunContent
from runspan.exporters.routes import context_under
from runspan.guard import contain
from runspan.ids import new_trace_id
from runspan.pipeline.delivery import Pipeline
from runspan.recording.carriers import headers_for, read_headers, trace_headers, with_baggage
from runspan.recording.context import (
    Frame,
    current_frame,
    current_run,
    inherited_frame,
    innermost,
    is_kept,
    keep_awaited_tasks,
    lease_variable,
    open_frame,
)
from runspan.recording.run_state import RunState
from runspan.recording.step import Step
from runspan.redaction.echoes import environment
from runspan.redaction.tokens import own_ids
from runspan.spans import Attributes


@dataclass(slots=True)
class RunOptions:
    name: str
    pipeline: Pipeline | None = None
    query: object = None
    trace_carrier: object = None
    limits: RunLimits | None = None
    scope: object = None
    user_id: object = None
    conversation_id: object = None
    parent_trace_id: str | None = None
    run_group_id: str | None = None
    metadata: Mapping[str, object] | None = None


class RunStep(Step):
    """A run that runspan began. Users hold a `Run` in its place."""

    run: RunState
    after_end: Callable[[BaseException | None], None] | None = None
    """Called with the run's error, if it has one, once its span has been delivered."""
    may_outlast = True
    """False if it is a generator only inside, and no stream to its caller."""
    content: RunContent | None = None
    """Its input and output, if its tracer captures content."""

    def __init__(self, options: RunOptions, outer: Frame | None, *, late: bool = False) -> None:
        """Work that outlives a run, and starts one of its own, is not bound by the old limits.

        A `late` run was asked for while `outer` was open, and is part of it even now.
        """
        left = inherited_frame() if outer is current_frame() else outer
        enclosing = left.run if left is not None else None
        if enclosing is not None and enclosing.is_left_by(options.user_id):
            enclosing = None
            outer = outer and outer.outside_runs()
        super().__init__(outer if late else open_frame(outer), options.pipeline)
        self.name, self.call = options.name, None
        parent: RunState | None = self.outer.run if self.outer else None
        own_ids.append(run_id := f"{new_trace_id():032x}")
        self.run = run = RunState(run_id, options.name, self.pipeline, parent, options.limits)
        self.known_secrets = run.known_secrets
        if options.user_id is not None:
            run.serve(options.user_id)
        if self.outer is not None and parent is not None:
            run.ledger.outlasts_parent = partial(self._is_kept, self.outer)
        if options.scope is not None:
            run.scope = options.scope
        try:
            self._open_span(options, enclosing if enclosing and enclosing.ended else parent)
        except Exception as error:  # limits and totals hold even so
            self.contain("starting a run", error)
        self.track()

    def _is_kept(self, outer: Frame) -> bool:
        return (self.outlasts_run and self.may_outlast) or is_kept(outer, lease_variable.get())

    def _open_span(self, options: RunOptions, enclosing: RunState | None) -> None:
        run, name, remote = self.run, self.cleaner.name, None
        if options.trace_carrier is not None:
            try:
                remote, incoming = read_headers(trace_headers(options.trace_carrier))
                run.baggage = incoming | run.baggage
            except Exception as error:  # the carrier's own code; a bad one never stops a run
                contain("reading trace_carrier", error)
        if not self.records:
            current = trace.get_current_span().get_span_context()
            is_caller = current.is_valid and (not remote or remote.trace_id == current.trace_id)
            above = remote or (run.parent and run.parent.caller)
            run.caller = current if is_caller else above or context_under(None)
            return
        environment.read_if_resized()
        for key, given in (
            (names.USER_ID, options.user_id),
            (names.CONVERSATION_ID, options.conversation_id),
            (names.RUN_GROUP_ID, options.run_group_id),
        ):
            if given is not None:
                run.attributes[key] = name(given)  # type: ignore[arg-type]
        parent_id = options.parent_trace_id or (enclosing.run_id if enclosing else None)
        attributes = run.identify(
            name(options.name), parent_id and self.cleaner.identifier(parent_id)
        )
        if options.metadata:
            metadata = self.cleaner.value(options.metadata, known=self.known_secrets)
            attributes[names.RUN_METADATA] = orjson.dumps(metadata).decode()
        self._keep(attributes, names.RUN_SCOPE, options.scope)
        self._keep(attributes, names.RUN_QUERY, options.query)
        self.open(f"{names.INVOKE_AGENT} {run.agent}", attributes, remote=remote)
        if self.pipeline is not None and self.pipeline.capture_content:
            self.content = RunContent(self.cleaner, self.known_secrets)
            self.content.keep(names.RUN_QUERY, options.query)

    def otel_context(self) -> Context | None:
        return with_baggage(self.run.baggage, super().otel_context())

    def set_reply(self, reply: object) -> None:
        if self.records and not self.ended:
            self._keep(self.attributes, names.RUN_REPLY, reply)
            if self.content is not None:
                self.content.keep(names.RUN_REPLY, reply)

    def _keep(self, attributes: Attributes, name: str, value: object) -> None:
        """Set an attribute, in a form that every version of the SDK keeps."""
        limit = None if name == names.RUN_SCOPE else self.cleaner.content_len
        value = self.cleaner.value(value, limit=limit, items=200, known=self.known_secrets)
        if value is None:
            return
        if type(value) is list and {*map(type, value)} in ({str}, {bool}, {int}, {float}):
            value = tuple(value)
        attributes[name] = orjson.dumps(value).decode() if type(value) in (list, dict) else value

    def conclude(self, error: BaseException | None, interrupted: bool) -> None:
        ledger = self.run.ledger
        if ledger.limited and (error is not None or ledger.has_refused or ledger.in_flight):
            self.guarded(keep_awaited_tasks, self)
        self.attributes |= self.run.close()
        if self.content is not None and self.span is not None:
            ending = names.SUCCESS if self.span.error is None else names.ERROR
            self.attributes |= self.content.attributes(self.attributes.get(names.STATUS, ending))

    def _finish(self, error: BaseException | None, interrupted: bool, end_ns: int) -> None:
        try:
            super()._finish(error, interrupted, end_ns)
        finally:
            if self.after_end is not None:
                self.after_end(error)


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
    frame = innermost(current_frame())
    if frame is None or frame.run is None:
        return None
    parent = frame.run.caller
    if (span := frame.nearest_span) is not None:
        parent = span.exported_context or span.context
        current = trace.get_current_span().get_span_context()
        if span.route.provider is not None and current.trace_id == parent.trace_id:
            parent = current
    return headers_for(parent, frame.run.baggage)
