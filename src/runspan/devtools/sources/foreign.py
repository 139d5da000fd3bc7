"""Reads spans that any tracer wrote, as OTLP/JSON or as Jaeger's JSON download."""

import base64
import string
from collections.abc import Iterable, Iterator
from typing import Any

from runspan import conventions as names
from runspan.devtools.sources.lines import Lines, LineSource, as_id, as_line, spool
from runspan.pipeline.intake import take_in
from runspan.spans import Attributes, Span, SpanEvent, resource_of
from runspan.usage.tokens import as_dict, as_list

_KINDS = ("INTERNAL", "INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")


def is_foreign(record: Any) -> bool:
    return bool(_otlp_resources(record) or _jaeger_traces(record))


class ForeignSource(LineSource):
    """A trace may be spread over many lines, so its spans are copied out, one to a line."""

    format = "spans"

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        self._file = spool(())
        started: dict[str, int] = {}
        self._traces: dict[str, str] = {}
        """The trace of each id that a run may go by."""
        with lines.file:
            for number, _, _, record in self._scan(lines):
                for span in self._convert(number, record):
                    trace, start = span.trace_id, self._file.tell()
                    self._add(trace, start, start + self._file.write(as_line(_as_row(span))))
                    started[trace] = min(started.get(trace, span.start_ns), span.start_ns)
                    if names.OPERATION in span.attributes or names.STEP_TYPE in span.attributes:
                        self._traces[trace] = trace
                        self._traces[span.run_id or span.span_id] = trace
        self._last_stretch = {k: v for k, v in self._last_stretch.items() if k in self._traces}
        self._sort(started)

    def _convert(self, number: int, record: Any) -> Iterator[Span]:
        if not is_foreign(record):
            self._skip_line(number, "holds no spans")
        found = [(_from_otlp, *each) for each in _otlp_spans(record)]
        found += [(_from_jaeger, *each) for each in _jaeger_spans(record)]
        for place, (convert, given, service) in enumerate(found, 1):
            try:
                yield take_in(convert(given, as_id(service)))
            except (AttributeError, LookupError, TypeError, ValueError, ArithmeticError):
                self.skip(f"{self._unit} {number}, span {place}", "a field is missing or malformed")
            except RecursionError:
                self.skip(f"{self._unit} {number}, span {place}", "nested too deep")

    def _groups_with(self, prefix: str) -> Iterable[str]:
        keys = [prefix] if prefix in self._traces else self._traces
        return dict.fromkeys(self._traces[key] for key in keys if key.startswith(prefix))

    def _spans(self, group: str) -> Iterator[Span]:
        for row in self._read(group):
            span = Span(*row)
            span.events = tuple(SpanEvent(*event) for event in span.events)
            yield span


def _as_row(span: Span) -> list[Any]:
    return [getattr(span, field) for field in Span.__dataclass_fields__]


def _otlp_resources(record: Any) -> Iterable[Any]:
    record = as_dict(as_dict(record).get("result", record))  # as Jaeger's /api/v3 wraps it
    return as_list(record.get("resourceSpans") or record.get("batches"))  # the second is Tempo's


def _otlp_spans(record: Any) -> Iterator[tuple[Any, object]]:
    for resource in map(as_dict, _otlp_resources(record)):
        described = map(as_dict, as_list(as_dict(resource.get("resource")).get("attributes")))
        named = next((each for each in described if each.get("key") == "service.name"), {})
        for scope in as_list(resource.get("scopeSpans")):
            for span in as_list(as_dict(scope).get("spans")):
                yield span, as_dict(named.get("value")).get("stringValue")


def _from_otlp(given: Any, service: str | None) -> Span:
    status, kind = given.get("status") or {}, given.get("kind") or 0
    events = [
        SpanEvent(str(each["name"]), _time(each.get("timeUnixNano", 0)), _otlp_attributes(each))
        for each in given.get("events") or ()
    ]
    return Span(
        str(given.get("name", "")),
        _hex(given["traceId"], 32),
        _hex(given["spanId"], 16),
        _hex(given["parentSpanId"], 16) if given.get("parentSpanId") else None,
        _time(given["startTimeUnixNano"]),
        _time(given["endTimeUnixNano"]),
        _otlp_attributes(given),
        tuple(events),
        str(status.get("message", "")) if status.get("code") in (2, "STATUS_CODE_ERROR") else None,
        _KINDS[kind] if type(kind) is int else str(kind).removeprefix("SPAN_KIND_"),
        str(given.get("traceState", "")),
        resource_of(service),
    )


def _otlp_attributes(holder: Any, key: str = "attributes") -> Attributes:
    return {str(each["key"]): _otlp_value(each.get("value")) for each in holder.get(key) or ()}


def _otlp_value(value: Any) -> Any:
    for kind, given in (value or {}).items():
        if kind == "arrayValue":
            return [_otlp_value(item) for item in given.get("values") or ()]
        if kind == "kvlistValue":
            return _otlp_attributes(given, "values")
        return int(given) if kind == "intValue" else given
    return None


def _jaeger_traces(record: Any) -> list[Any]:
    traces = as_list(as_dict(record).get("data")) or [record]
    return [trace for trace in traces if {"traceID", "spans"} <= as_dict(trace).keys()]


def _jaeger_spans(record: Any) -> Iterator[tuple[Any, object]]:
    for trace in _jaeger_traces(record):
        processes = as_dict(trace.get("processes"))
        for span in as_list(trace["spans"]):
            process = processes.get(str(as_dict(span).get("processID")))
            yield span, as_dict(process).get("serviceName")


def _from_jaeger(given: Any, service: str | None) -> Span:
    tags, events = _jaeger_tags(given.get("tags")), []
    for log in given.get("logs") or ():
        fields = _jaeger_tags(log.get("fields"))
        events.append(
            SpanEvent(str(fields.pop("event", "log")), _time(log["timestamp"], 1000), fields)
        )
    references = given.get("references") or ()
    parents = [each["spanID"] for each in references if each.get("refType") == "CHILD_OF"]
    failed = tags.pop("error", None) in (True, "true") or tags.get("otel.status_code") == "ERROR"
    message = str(tags.pop("otel.status_description", ""))
    start_ns = _time(given["startTime"], 1000)
    return Span(
        str(given.get("operationName", "")),
        _hex(given["traceID"].zfill(32), 32),
        _hex(given["spanID"].zfill(16), 16),
        _hex(parents[0].zfill(16), 16) if parents else None,
        start_ns,
        _time(start_ns + _time(given["duration"], 1000)),
        tags,
        tuple(events),
        message if failed else None,
        str(tags.pop("span.kind", "internal")).upper(),
        str(tags.pop("w3c.tracestate", "")),
        resource_of(service),
    )


def _jaeger_tags(tags: Any) -> Attributes:
    return {str(tag["key"]): tag.get("value") for tag in tags or ()}


def _hex(given: str, digits: int) -> str:
    """OTLP/JSON has ids in hex, but protobuf's own JSON printer writes base64."""
    if len(given) != digits or given.strip(string.hexdigits):
        given = base64.b64decode(given, validate=True).hex()
    if len(given) != digits:
        raise ValueError("an id of the wrong length")
    return given.lower()


def _time(given: Any, nanoseconds: int = 1) -> int:
    time_ns = int(given) * nanoseconds
    if not 0 <= time_ns < 2**63:
        raise ValueError("a time out of range")
    return time_ns
