"""Writes spans into OTLP's protobuf messages.

Each message is filled in where it lies, since one that is built apart is copied into its parent.
"""

from collections.abc import Iterable, Mapping
from importlib import metadata
from itertools import groupby, islice
from operator import attrgetter
from typing import Any

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from opentelemetry.sdk.trace import SpanLimits

from runspan import conventions as names
from runspan.guard import warn_once
from runspan.otlp.decode import IS_REMOTE, KINDS, KNOWS_IF_REMOTE, TRACE_FLAGS
from runspan.otlp.resource import DetectedResource
from runspan.redaction.repair import fit_attributes, fit_scope, repaired
from runspan.redaction.values import MAX_DEPTH, WITHHELD
from runspan.spans import Attributes, Scope, Span

VERSION = metadata.version("runspan")
_KIND_NUMBERS = {kind: number for number, kind in enumerate(KINDS)}


class SpanEncoder:
    """Makes export requests, within the span limits that the `OTEL_*` variables set.

    `scope_name` is the scope of runspan's own spans. `replaying` says that the spans were recorded
    earlier, so that one which describes its process does not gain the attributes of this one.
    """

    def __init__(self, scope_name: str = "runspan", *, replaying: bool = False) -> None:
        self._scope, self._replaying = Scope(scope_name, VERSION), replaying
        self._detected = DetectedResource()
        try:
            self._limits = SpanLimits()
        except ValueError:
            warn_once("an OTEL_*_LIMIT variable is not a whole number, so none of them is applied")
            self._limits = SpanLimits(*[SpanLimits.UNSET] * 8)

    def encode(self, spans: Iterable[Span]) -> ExportTraceServiceRequest:
        # Keyed by repr, since a resource cannot be hashed.
        groups: dict[str, tuple[Attributes, dict[Scope, list[Span]]]] = {}
        for (resource, scope), alike in groupby(spans, attrgetter("resource", "scope")):
            _, by_scope = groups.setdefault(repr(resource), (resource, {}))
            by_scope.setdefault(scope or self._scope, []).extend(alike)
        request = ExportTraceServiceRequest()
        for resource, by_scope in groups.values():
            group = request.resource_spans.add()
            write_attributes(group.resource.attributes, fit_attributes(self._completed(resource)))
            for scope, alike_spans in by_scope.items():
                self._add(
                    group.scope_spans.add(scope=fit_scope(scope)._asdict()).spans, alike_spans
                )
        return request

    def _completed(self, resource: Attributes) -> Attributes:
        detected = self._detected.attributes()
        if self._replaying and resource.keys() - {names.SERVICE_NAME}:
            return {names.SERVICE_NAME: detected[names.SERVICE_NAME]} | resource
        return detected | resource

    def _add(self, messages: Any, spans: list[Span]) -> None:
        for span in spans:
            message = messages.add()
            try:
                self._write(message, span)
            except (ValueError, TypeError):  # rare, and protobuf checks each value anyway
                message.Clear()
                self._write(message, repaired(span))

    def _write(self, message: Any, span: Span) -> None:
        limits, length = self._limits, self._limits.max_attribute_length
        message.name, message.kind = span.name, _KIND_NUMBERS.get(span.kind, 0)
        message.trace_id = bytes.fromhex(span.trace_id)
        message.span_id = bytes.fromhex(span.span_id)
        message.parent_span_id = bytes.fromhex(span.parent_id or "")
        message.start_time_unix_nano, message.end_time_unix_nano = span.start_ns, span.end_ns
        message.trace_state = span.trace_state
        remote = KNOWS_IF_REMOTE | IS_REMOTE * span.parent_is_remote
        message.flags = span.trace_flags & TRACE_FLAGS | remote
        if span.error is not None:
            message.status.code, message.status.message = Status.STATUS_CODE_ERROR, span.error
        else:
            message.status.code = Status.STATUS_CODE_OK if span.marked_ok else 0
        count, span_length = limits.max_span_attributes, limits.max_span_attribute_length
        _write_within(message, span.attributes, count, span_length)
        for name, time_ns, attributes in span.events[: limits.max_events]:
            event = message.events.add(name=name, time_unix_nano=time_ns)
            _write_within(event, attributes, limits.max_event_attributes, length)
        for trace_id, span_id, attributes, trace_state in span.links[: limits.max_links]:
            link = message.links.add(trace_state=trace_state)
            link.trace_id, link.span_id = bytes.fromhex(trace_id), bytes.fromhex(span_id)
            _write_within(link, attributes, limits.max_link_attributes, length)
        if span.events or span.links:
            message.dropped_events_count = len(span.events) - len(message.events)
            message.dropped_links_count = len(span.links) - len(message.links)


def _write_within(
    message: Any, attributes: Attributes, count: int | None, length: int | None
) -> None:
    if count is not None and len(attributes) > count:
        message.dropped_attributes_count = len(attributes) - count
        attributes = dict(islice(attributes.items(), count))  # our first matter most
    write_attributes(message.attributes, attributes, length)


def write_attributes(
    pairs: Any, attributes: Mapping[str, Any], length: int | None = None, depth: int = 0
) -> None:
    """Add to a repeated `KeyValue` field, with each text cut to `length`."""
    add = pairs.add
    for key, value in attributes.items():
        pair = add()
        pair.key = key
        _write_value(pair.value, value, length, depth)


def _write_value(message: Any, value: Any, length: int | None, depth: int) -> None:
    if isinstance(value, str):
        message.string_value = value[:length]
    elif isinstance(value, bool):
        message.bool_value = value
    elif isinstance(value, int):
        message.int_value = value
    elif isinstance(value, float):
        message.double_value = value
    elif isinstance(value, bytes):
        message.bytes_value = value[:length]
    elif value is None:
        message.SetInParent()
    elif isinstance(value, tuple | list) and depth < MAX_DEPTH:
        message.array_value.SetInParent()
        for item in value:
            _write_value(message.array_value.values.add(), item, length, depth + 1)
    elif isinstance(value, Mapping) and depth < MAX_DEPTH:
        message.kvlist_value.SetInParent()
        write_attributes(message.kvlist_value.values, value, length, depth + 1)
    else:  # a receiver refuses a whole request that is nested too deep
        message.string_value = WITHHELD
