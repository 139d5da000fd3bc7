"""Sends spans through the stock OTLP exporter, as the `OTEL_*` variables say."""

import os
from collections.abc import Iterable
from importlib import import_module, metadata

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags, TraceState

from runspan.exporters.batching import TryAgain
from runspan.guard import RunspanError
from runspan.redaction.processor import mask_attributes
from runspan.redaction.text import BUILT_IN
from runspan.spans import Span

_SAMPLED = TraceFlags(TraceFlags.SAMPLED)
_UNSET = Status()
_NO_STATE = TraceState()
_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}


class OtlpSender:
    def __init__(self, scope_name: str = "runspan") -> None:
        protocol = (
            os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL")
            or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
            or "http/protobuf"
        ).strip()
        if protocol not in _PROTOCOLS:
            raise RunspanError(f"the OTLP protocol is {protocol!r}; use {' or '.join(_PROTOCOLS)}")
        try:
            module = import_module(
                f"opentelemetry.exporter.otlp.proto.{_PROTOCOLS[protocol]}.trace_exporter"
            )
        except ImportError:
            raise RunspanError("OTLP needs the otel extra: pip install 'runspan[otel]'") from None
        self._exporter_class = module.OTLPSpanExporter
        self._exporter: SpanExporter | None = None
        self._process = os.getpid()
        self.converter = SpanConverter(scope_name)

    def send(self, spans: list[Span]) -> int:
        if self._exporter is None or self._process != os.getpid():  # a socket is not for sharing
            self._exporter, self._process = self._exporter_class(), os.getpid()
        if self._exporter.export(self.converter.convert(spans)) is not SpanExportResult.SUCCESS:
            raise TryAgain("the OTLP endpoint did not take them")
        return 0

    def close(self) -> None:
        exporter, self._exporter = self._exporter, None
        if exporter is not None and self._process == os.getpid():
            exporter.shutdown()


class SpanConverter:
    """Gives our spans the form that the SDK's exporters take."""

    def __init__(self, scope_name: str = "runspan") -> None:
        self._scope = InstrumentationScope(scope_name, metadata.version("runspan"))
        # Detected now, since detection uses a thread pool, which cannot start at exit.
        self._detected = mask_attributes(Resource.create().attributes, BUILT_IN)
        self._resources: dict[str | None, Resource] = {}

    def convert(self, spans: Iterable[Span]) -> list[ReadableSpan]:
        return [self._readable(span) for span in spans]

    def _readable(self, span: Span) -> ReadableSpan:
        trace_id = int(span.trace_id, 16)
        state = TraceState.from_header([span.trace_state]) if span.trace_state else _NO_STATE
        return ReadableSpan(
            span.name,
            SpanContext(trace_id, int(span.span_id, 16), False, _SAMPLED, state),
            SpanContext(trace_id, int(span.parent_id, 16), False) if span.parent_id else None,
            self._resource(span.service),
            span.attributes,
            [Event(event.name, event.attributes, event.time_ns) for event in span.events],
            kind=SpanKind[span.kind],
            status=_UNSET if span.error is None else Status(StatusCode.ERROR, span.error),
            start_time=span.start_ns,
            end_time=span.end_ns,
            instrumentation_scope=self._scope,
        )

    def _resource(self, service: str | None) -> Resource:
        if service not in self._resources:
            named = {SERVICE_NAME: service} if service else {}
            self._resources[service] = _SharedResource(self._detected | named)
        return self._resources[service]


class _SharedResource(Resource):
    """The encoder hashes the resource of each span, and the stock hash serialises it every time."""

    __hash__ = object.__hash__
