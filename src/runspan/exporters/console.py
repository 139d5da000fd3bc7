"""Prints spans for `OTEL_TRACES_EXPORTER=console`, in the form of the SDK's console exporter."""

import json
from functools import cache

from opentelemetry.sdk.util import ns_to_iso_str

from runspan.otlp.resource import DetectedResource
from runspan.spans import Span, SpanLink

_detected = cache(DetectedResource)


def print_span(span: Span) -> None:
    """Write one span to standard output, as indented JSON."""
    code = "ERROR" if span.error is not None else "OK" if span.marked_ok else "UNSET"
    shown = {
        "name": span.name,
        "context": _context(span),
        "kind": f"SpanKind.{span.kind}",
        "parent_id": span.parent_id and f"0x{span.parent_id}",
        "start_time": ns_to_iso_str(span.start_ns),
        "end_time": ns_to_iso_str(span.end_ns),
        "status": {"status_code": code} | ({"description": span.error} if span.error else {}),
        "attributes": span.attributes,
        "events": [
            {"name": name, "timestamp": ns_to_iso_str(time_ns), "attributes": attributes}
            for name, time_ns, attributes in span.events
        ],
        "links": [{"context": _context(to), "attributes": to.attributes} for to in span.links],
        "resource": {"attributes": _detected().attributes() | span.resource, "schema_url": ""},
    }
    # One write, so that spans from several threads do not mingle. JSON has no bytes.
    print(json.dumps(shown, indent=4, default=repr) + "\n", end="", flush=True)


def _context(of: Span | SpanLink) -> dict[str, str]:
    entries = [entry.strip().partition("=") for entry in of.trace_state.split(",") if entry]
    state = [f"{{key={key}, value={value}}}" for key, _, value in entries]
    return {"trace_id": f"0x{of.trace_id}", "span_id": f"0x{of.span_id}", "trace_state": str(state)}
