"""Other libraries' OpenTelemetry spans, as steps of the run that they start in."""

import time
import weakref
from functools import partial
from typing import Any

from opentelemetry.trace import SpanContext

from runspan import conventions as names
from runspan import dialects, process
from runspan.exporters.routes import context_under
from runspan.pipeline.intake import drop_content, normalise, span_of
from runspan.pipeline.ownership import Sighting, usage_in
from runspan.recording import context
from runspan.recording.billing import Vantage
from runspan.recording.collector import Collector
from runspan.recording.context import Frame, current_frame, foreign_frames, innermost, open_frame
from runspan.recording.model_call import ModelCall, is_request
from runspan.recording.open_span import OpenSpan, route_under
from runspan.recording.run_state import RunState
from runspan.recording.runs import RunStep
from runspan.recording.step import Step
from runspan.recording.tools import ToolCall
from runspan.redaction.spans import clean_span
from runspan.spans import Attributes, Span
from runspan.usage.catalogue import provider_named
from runspan.usage.tokens import Usage
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

MAX_VALUE_LEN = 2048
"""Of a value that our own spans have no bound for, such as a SQL statement."""


def is_wanted(place: Frame | None, is_genai: bool) -> bool:
    """Whether to follow a span that starts at `place`: a GenAI one always, any other in a run."""
    if is_genai:
        return place is not None or context.default_tracer is not None
    if place is None or place.run is None or place.muted or context.pipeline_for(place) is None:
        return False
    return place.run.gather()


def started(span: Any) -> None:
    """Called as each span starts on the application's provider."""
    frame = current_frame()
    is_genai = dialects.may_be_genai(span.name, span.instrumentation_scope.name, span.attributes)
    if is_genai or frame is not None or foreign_frames:
        place = open_frame(innermost(frame, span.parent))
        # Outside a run, a span between two of ours is needed as the parent of the second.
        is_between = place is not None and place.run is None and place.nearest_span is not None
        if is_between or is_wanted(place, is_genai):
            ForeignStep(frame, place, span, span.parent, span.context)


def ending(span: Any) -> Attributes | None:
    """Called as each ends there. Returns its attributes less any usage that they repeat."""
    step = foreign_frames.get(span.context.span_id)
    if step is None and dialects.is_genai(span.attributes):  # it did not say so at its start
        place = open_frame(innermost(frame := current_frame(), span.parent))
        if is_wanted(place, True):
            step = ForeignStep(frame, place, span, span.parent, span.context)
    return step.ending() if isinstance(step, ForeignStep) else None


class ForeignStep(Step):
    """A span that another library writes, through the SDK or through a `Collector`.

    Its library may say at any time what it is, so that is asked anew before each child starts.
    """

    is_foreign = True
    _operation: object = None
    _given: Span | None = None
    _owner: Sighting | None = None
    """The call that this span repeats."""
    _informs_layer = False
    """It has the counts of a call that a layer of ours around it owns."""
    _is_spare = False
    """A framework has made it unasked, within a step of ours, and no provider has it.

    It is no parent, and is kept only if it turns out to be a run or call that we did not see.
    """
    _has_children = _is_run = _has_totals = False

    def __init__(
        self,
        base: Frame | None,
        outer: Frame | None,
        source: Any,
        parent: SpanContext | None,
        ids: SpanContext | None = None,
    ) -> None:
        """`ids` are those that a provider gave it. With none, we stand in for a provider."""
        super().__init__(outer)
        self.base, self._stands_in, self._seen_ns = base, ids is None, time.time_ns()
        self.source = weakref.proxy(source, partial(self._dropped, source.attributes))
        self._scope = source.instrumentation_scope
        self._beneath: dict[str, Sighting] = {}
        """The first call of each kind directly within it, and under "" the first of any model."""
        self._request = self.call.sighting if self.call and is_request(self.call) else None
        if self.pipeline is not None and self.records:
            above, self.kind = self.nearest_span, source.kind.name
            route = route_under(above, self.pipeline)
            if ids is not None and route.visible and route.provider is None:
                route = self.pipeline.begin_trace()  # the provider was set in the middle of a run
            # Its library could not see our span, which is its parent in our sinks all the same.
            is_seen = above is not None and above.route.visible and (parent or ids)
            if above is not None and (not is_seen or getattr(outer, "_is_spare", False)):
                parent = above.context
                ids = ids and SpanContext(parent.trace_id, ids.span_id, False, ids.trace_flags)
            name = self.cleaner.name(source.name)
            self.start_span(route, name, {}, source.start_time, parent, ids)
            if self._stands_in and isinstance(base, Step) and base.by_framework:
                if self._scope.name.startswith(dialects.ON_BY_DEFAULT):
                    self._is_spare, self.nearest_span = True, above
        self.ids: SpanContext = self.span.context if self.span else ids or context_under(parent)
        self.track()
        foreign_frames[self.ids.span_id] = self
        self._recognise()

    def _dropped(self, attributes: Attributes, _: object) -> None:
        """Its library has let go of the span without ending it. Takes no lock."""
        self.source = left = Collector(self.span.name if self.span else "", self.ids, None)
        left.attributes, left.instrumentation_scope = dict(attributes), self._scope
        process.defer(partial(self.end_quietly, None, True, time.time_ns()))

    def refresh(self) -> None:
        self._recognise()
        self._has_children = True

    def _recognise(self, given: Span | None = None) -> None:
        source = self.source  # None once it has ended, perhaps on another thread
        if (
            self._operation is not None
            or source is None
            or not dialects.is_genai(source.attributes)
        ):
            return
        given = given or normalise(span_of(source))
        self._operation = given.attributes.get(names.OPERATION)
        if given.is_run and (ours := self._same_run()) is not None:
            self._owner = Sighting(names.INVOKE_AGENT, None, (), span_id=ours.context.span_id)
            self._owner.provider = ours.live and ours.route.provider
        elif given.is_run:
            self._become_run(given.attributes)
        elif (sighting := Sighting.of(given)) is not None:
            self.sighting, sighting.span_id = sighting, self.ids.span_id
            if sighting.operation == names.EXECUTE_TOOL:
                if (around := self.same_call(sighting)) is None:
                    self.call, self.nearest_span, self._is_spare = self, self.span, False
                else:
                    self._owner = around.sighting

    def _same_run(self) -> OpenSpan | None:
        """The span of a framework's run, if we trace that too and this lies directly within it."""
        base = self.base
        return base.span if isinstance(base, RunStep) and base.by_framework else None

    def _become_run(self, given: Attributes) -> None:
        name = self.cleaner.name(given.get(names.AGENT_NAME, self.source.name))
        self.run = run = RunState(f"{self.ids.span_id:016x}", name, self.pipeline, self.run)
        run.is_foreign, self.nearest_span, self._is_spare = True, self.span, False
        if (conversation := given.get(names.CONVERSATION_ID)) is not None:
            run.attributes.setdefault(names.CONVERSATION_ID, self.cleaner.name(conversation))
        self.attributes |= run.attributes | run.identify(name)
        self.call, self.known_secrets = None, run.known_secrets
        self._is_run, self._has_totals = True, not self._has_children  # else they lack calls

    def note_call(self, sighting: Sighting, *, is_direct: bool) -> None:
        if sighting.kind != names.EXECUTE_TOOL:
            self._beneath.setdefault("", sighting)
            if is_direct:
                self._beneath.setdefault(sighting.kind, sighting)

    def ending(self) -> Attributes | None:
        """End the step. Returns what the provider's span should hold instead, if anything."""
        given = self._read()
        source, self.source = self.source, None  # so `_dropped` is never called
        self.end(end_ns=given.end_ns)
        owner, route = self._owner, self.span.route if self.span else None
        if owner is None:
            return None
        if not (owner.refused or (route and owner.provider and owner.provider is route.provider)):
            return None  # its backend has no other span with these tokens
        return self._as_repeat(source.attributes.copy(), owner)

    def _read(self) -> Span:
        """Decide what it is and who owns its usage. The collector may be running: take no lock."""
        if self._given is None:
            self._given = given = normalise(span_of(self.source))
            self._recognise(given)
            foreign_frames.pop(self.ids.span_id, None)
            before, self.sighting = self.sighting, Sighting.of(given)
            if (sighting := self.sighting) is not None:
                sighting.observers = before.observers if before else sighting.observers
                sighting.span_id = self.ids.span_id
                # OpenInference holds a stream's span open, but dates its end before the request.
                if self._seen_ns <= given.end_ns:
                    sighting.end_ns = max(given.end_ns, time.time_ns())
                sighting.root_run_id = self.run.root.run_id if self.run else None
            self._owner = self._owner or self._find_owner(given)
            if self._owner is not None and self.sighting is not None:
                self._owner.join(self.sighting)
        return self._given

    def _find_owner(self, given: Span) -> Sighting | None:
        beneath, sighting = self._beneath, self.sighting
        if sighting is None:  # an agent or a chain, whose usage is a sum
            return beneath.get("")
        if self.is_counted:
            return None
        if sighting.kind in beneath:
            return beneath[sighting.kind]
        if self._request is not None and self._request.encloses(sighting):
            return self._request
        if (earlier := sighting.earlier_sighting()) is not None:
            return earlier
        if isinstance(layer := self.same_call(sighting), ModelCall) and layer.awaits_request:
            self._informs_layer = True
            return layer.sighting
        above = self.outer.sighting if self.outer is not None and self.outer.is_foreign else None
        has_no_usage = sighting.kind != names.EXECUTE_TOOL and not usage_in(given.attributes)
        return above if above and has_no_usage and above.encloses(sighting) else None

    def _as_repeat(self, attributes: Attributes, owner: Sighting) -> Attributes:
        for key in usage_in(attributes):
            del attributes[key]
        if self.sighting is not None or owner.operation == names.INVOKE_AGENT:
            attributes[names.COUNTED_BY] = f"{owner.span_id:016x}"
        return attributes

    def conclude(self, error: BaseException | None, interrupted: bool) -> None:
        given, sighting = self._read(), self.sighting
        if sighting is not None and sighting.kind == names.EXECUTE_TOOL:
            if self._owner is None and not self.is_counted and self.run is not None:
                self.run.ledger.admit_tool_call(enforce=False)
        elif self._owner is None or self._informs_layer:
            if sighting is not None or (given.is_run and usage_in(given.attributes)):
                self._count_model_call(given)
        if self._owner is not None:
            self._as_repeat(given.attributes, self._owner)
        if self._is_run and self.run is not None:
            totals = self.run.close()
            self.attributes |= totals if self._has_totals else {}
        if self.outer is None and not (self._has_children or dialects.is_genai(given.attributes)):
            self.owns_span = False  # only its name was like a GenAI span's
        elif self._is_spare and (sighting is None or self._owner is not None):
            self.owns_span = False
            # It was the current span within the tool, whose own code may have written to it.
            if isinstance(tool := self.base, ToolCall) and self._owner is tool.sighting:
                given.attributes.pop(names.COUNTED_BY, None)
                given.attributes.pop(names.ERROR_TYPE, None)
                given.error = None
                self._write(given, tool.span)
        else:
            self._write(given, self.span)

    def _write(self, given: Span, span: OpenSpan | None) -> None:
        if span is not None:
            if not span.pipeline.capture_content:
                drop_content(given)
            span.written = clean_span(given, self.cleaner, self.known_secrets, MAX_VALUE_LEN)

    def _count_model_call(self, given: Span) -> None:
        get = given.attributes.get
        exchange = Exchange({"model": get(names.REQUEST_MODEL)})
        exchange.operation = get(names.OPERATION, names.CHAT)
        exchange.response_id = get(names.RESPONSE_ID)
        exchange.response_model = get(names.RESPONSE_MODEL)
        exchange.reported_cost = given.attributes.pop(names.COST_USD, None)
        server = Server(provider_named(get(names.PROVIDER, "")) or None)
        call = ModelCall(self, exchange, server, Vantage.REPORT)
        call.take_stated(Usage.from_attributes(given.attributes))
        if given.error is not None:
            exchange.error = "", given.error
        sighting = self.sighting or Sighting(names.CHAT, None, ("agent",))
        sighting.provider = self.span and not self._stands_in and self.span.route.provider
        if call.admit(sighting, enforce=False):
            call.end()
        if call.charge is not None and call.charge.cost_usd is not None:
            given.attributes[names.COST_USD] = call.charge.cost_usd
