"""Reads spans that any tracer wrote, as OTLP/JSON or as Jaeger's JSON download."""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from runspan import conventions as names
from runspan.devtools.sources.base import sharing_text
from runspan.devtools.sources.lines import DAMAGED, Lines, LineSource, as_id, as_line, spool
from runspan.otlp import decode
from runspan.otlp.decode import hex_id, nanoseconds
from runspan.pipeline.intake import take_in
from runspan.spans import Attributes, Scope, Span, SpanEvent, SpanLink, resource_of
from runspan.usage.tokens import as_dict, as_list

_RESOURCE = list(Span.__dataclass_fields__).index("resource")


def is_foreign(record: Any) -> bool:
    return bool(decode.resource_groups(record) or _jaeger_traces(record))


class ForeignSource(LineSource):
    """A trace may be spread over many lines, so its spans are copied out, one to a line."""

    format = "spans"

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        self._file = spool()
        started: dict[str, int] = {}
        self._traces: dict[str, str] = {}
        """The trace of each id that a run may go by."""
        self._resources: dict[str, Attributes] = {}
        """Each distinct resource, by the digest that stands for it in a row."""
        resource, digest = None, ""
        with lines.file:
            for number, _, _, record in self._scan(lines):
                for span in self._convert(number, record):
                    if span.resource is not resource:
                        resource, digest = span.resource, self._keep(span.resource)
                    if (line := as_line(_as_row(span, digest))) == DAMAGED:
                        self._skip_line(number, "nested too deep")
                        continue
                    self._add(trace := span.trace_id, *self._copy(line))
                    started[trace] = min(started.get(trace, span.start_ns), span.start_ns)
                    if names.OPERATION in span.attributes or names.STEP_TYPE in span.attributes:
                        self._traces[trace] = trace
                        self._traces[span.run_id or span.span_id] = trace
        self._last_stretch = {k: v for k, v in self._last_stretch.items() if k in self._traces}
        self._sort(started)

    def _convert(self, number: int, record: Any) -> Iterator[Span]:
        if not is_foreign(record):
            self._skip_line(number, "holds no spans")
        found: list[Any] = [(decode.decode_span, each) for each in decode.listed_spans(record)]
        found += [(_from_jaeger, each) for each in _jaeger_spans(record)]
        for place, (convert, arguments) in enumerate(found, 1):
            try:
                yield take_in(convert(*arguments))
            except decode.MALFORMED:
                self.skip(f"{self._unit} {number}, span {place}", "a field is missing or malformed")
            except RecursionError:
                self.skip(f"{self._unit} {number}, span {place}", "nested too deep")

    def _keep(self, resource: Attributes) -> str:
        digest = hashlib.sha256(as_line(resource)).hexdigest()[:16]
        service = as_id(resource.get(names.SERVICE_NAME))  # readers take it to be text
        others = {key: value for key, value in resource.items() if key != names.SERVICE_NAME}
        self._resources.setdefault(digest, resource_of(service) | others)
        return digest

    def _groups_with(self, prefix: str) -> Iterable[str]:
        keys = [prefix] if prefix in self._traces else self._traces
        return dict.fromkeys(self._traces[key] for key in keys if key.startswith(prefix))

    def _spans(self, group: str) -> Iterator[Span]:
        for row in chain.from_iterable(self._parts(group)):
            span = Span(*row)
            span.resource = self._resources[row[_RESOURCE]]
            span.events = tuple(SpanEvent(*event) for event in span.events)
            span.links = tuple(SpanLink(*link) for link in span.links)
            span.scope = Scope(*span.scope or [""])
            yield sharing_text(span)


def _as_row(span: Span, resource_digest: str) -> list[Any]:
    row = [getattr(span, field) for field in Span.__dataclass_fields__]
    row[_RESOURCE] = resource_digest
    return row


def _jaeger_traces(record: Any) -> list[Any]:
    traces = as_list(as_dict(record).get("data")) or [record]
    return [trace for trace in traces if {"traceID", "spans"} <= as_dict(trace).keys()]


def _jaeger_spans(record: Any) -> Iterator[tuple[Any, Attributes]]:
    for trace in _jaeger_traces(record):
        resources = {
            key: _jaeger_tags(as_dict(process).get("tags"))
            | {names.SERVICE_NAME: as_dict(process).get("serviceName")}
            for key, process in as_dict(trace.get("processes")).items()
        }
        for span in as_list(trace["spans"]):
            yield span, resources.get(str(as_dict(span).get("processID")), {})


def _from_jaeger(given: Any, resource: Attributes) -> Span:
    """Jaeger keeps in tags those fields of OTLP's that it lacks."""
    tags, events = _jaeger_tags(given.get("tags")), []
    for log in given.get("logs") or ():
        fields = _jaeger_tags(log.get("fields"))
        time_ns = nanoseconds(log["timestamp"], 1000)
        events.append(SpanEvent(str(fields.pop("event", "log")), time_ns, fields))
    trace_id, parent_id, links = hex_id(given["traceID"].zfill(32), 32), None, []
    for reference in given.get("references") or ():
        its_trace = hex_id(reference.get("traceID", trace_id).zfill(32), 32)
        its_span = hex_id(reference["spanID"].zfill(16), 16)
        if reference.get("refType") == "CHILD_OF" and its_trace == trace_id and not parent_id:
            parent_id = its_span
        else:
            links.append(SpanLink(its_trace, its_span, {}))
    code, message = tags.pop("otel.status_code", None), tags.pop("otel.status_description", "")
    failed = tags.pop("error", None) in (True, "true") or code == "ERROR"
    name = tags.pop("otel.scope.name", tags.pop("otel.library.name", ""))
    version = tags.pop("otel.scope.version", tags.pop("otel.library.version", ""))
    start_ns = nanoseconds(given["startTime"], 1000)
    return Span(
        str(given.get("operationName", "")),
        trace_id,
        hex_id(given["spanID"].zfill(16), 16),
        parent_id,
        start_ns,
        nanoseconds(start_ns + nanoseconds(given["duration"], 1000)),
        tags,
        events=tuple(events),
        error=str(message) if failed else None,
        kind=str(tags.pop("span.kind", "internal")).upper(),
        trace_state=str(tags.pop("w3c.tracestate", "")),
        resource=resource,
        scope=Scope(str(name), str(version)),
        links=tuple(links),
        marked_ok=code == "OK" and not failed,
    )


def _jaeger_tags(tags: Any) -> Attributes:
    return {str(tag["key"]): tag.get("value") for tag in as_list(tags) if "key" in as_dict(tag)}
