"""Gives our spans the form that the SDK's exporters take."""

import os
import uuid
from collections.abc import Iterable, Mapping
from importlib import metadata
from itertools import islice
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import resources
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits
from opentelemetry.sdk.util import BoundedList
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceState

from runspan.exporters.routes import NO_STATE, SAMPLED
from runspan.guard import warn_once
from runspan.redaction.processor import mask_attributes
from runspan.redaction.repair import fit_attributes, fit_time
from runspan.redaction.text import BUILT_IN, cut
from runspan.spans import Attributes, Span, SpanEvent

_UNSET = Status()


class RemoteChild(Span):
    """A span whose parent is in another process, by which backends find a service's entries."""

    __slots__ = ()


class SpanConverter:
    def __init__(self, scope_name: str = "runspan") -> None:
        self._scope = InstrumentationScope(scope_name, metadata.version("runspan"))
        self._limits = _limits()
        self._detected, self._process = _detect_resource(), os.getpid()
        self._resources: dict[str | None, Resource] = {}

    def convert(self, spans: Iterable[Span]) -> list[ReadableSpan]:
        return [self._readable(span) for span in spans]

    def _readable(self, span: Span) -> ReadableSpan:
        trace_id, limits, parent = int(span.trace_id, 16), self._limits, None
        if span.parent_id:
            parent = SpanContext(trace_id, int(span.parent_id, 16), type(span) is RemoteChild)
        state = TraceState.from_header([span.trace_state]) if span.trace_state else NO_STATE
        return ReadableSpan(
            cut(span.name, None),
            SpanContext(trace_id, int(span.span_id, 16), False, SAMPLED, state),
            parent,
            self.resource(span.service),
            _within(span.attributes, limits.max_span_attributes, limits.max_span_attribute_length),
            self._events(span.events) if span.events else (),
            kind=SpanKind[span.kind],
            status=_UNSET
            if span.error is None
            else Status(StatusCode.ERROR, cut(span.error, None)),
            start_time=fit_time(span.start_ns),
            end_time=fit_time(span.end_ns),
            instrumentation_scope=self._scope,
        )

    def _events(self, events: tuple[SpanEvent, ...]) -> Any:
        limits = self._limits
        kept = [
            Event(
                cut(name, None),
                _within(attributes, limits.max_event_attributes, limits.max_attribute_length),
                fit_time(time_ns),
            )
            for name, time_ns, attributes in events[: limits.max_events]
        ]
        bounded = BoundedList.from_seq(None, kept)
        bounded.dropped = len(events) - len(kept)
        return bounded

    def resource(self, service: str | None) -> Resource:
        if self._process != os.getpid():
            self._detected, self._process = _after_fork(self._detected), os.getpid()
            self._resources = {}
        if service not in self._resources:
            named = {resources.SERVICE_NAME: service} if service else {}
            self._resources[service] = _SharedResource(fit_attributes(self._detected | named))
        return self._resources[service]


class _SharedResource(Resource):
    """The encoder hashes the resource of each span, and the stock hash serialises it every time."""

    __hash__ = object.__hash__


def _limits() -> SpanLimits:
    try:
        return SpanLimits()
    except ValueError:
        warn_once("an OTEL_*_LIMIT variable is not a whole number, so none of them is applied")
        return SpanLimits(*[SpanLimits.UNSET] * 8)


def _within(attributes: Attributes, count: int | None, length: int | None) -> Mapping[str, Any]:
    attributes = fit_attributes(attributes, length)
    if count is None or len(attributes) <= count:
        return attributes
    # Left to itself it logs each drop, and in some releases keeps the last: our first matter most.
    bounded = BoundedAttributes(count, dict(islice(attributes.items(), count)))
    bounded.dropped = len(attributes) - count
    return bounded


def _detect_resource() -> Attributes:
    try:
        resource = Resource.create()
    except RuntimeError:  # it needs a thread pool, and the main thread has already finished
        resource = Resource({resources.SERVICE_NAME: "unknown_service"})
        resource = resource.merge(OTELResourceDetector().detect())
    return mask_attributes(resource.attributes, BUILT_IN)


def _after_fork(detected: Attributes) -> Attributes:
    """Detectors are not run again, since they may use the network, and threads."""
    own: Attributes = {
        resources.PROCESS_PID: os.getpid(),
        resources.PROCESS_PARENT_PID: os.getppid(),
    }
    if resources.SERVICE_INSTANCE_ID not in OTELResourceDetector().detect().attributes:
        own[resources.SERVICE_INSTANCE_ID] = str(uuid.uuid4())
    return {key: own.get(key, value) for key, value in detected.items()}
