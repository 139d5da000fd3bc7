"""Records into the application's own tracer provider, as a guest."""

import weakref
from collections.abc import Iterable
from importlib import metadata
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Span as SdkSpan
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, StatusCode, TracerProvider

from runspan import conventions as names
from runspan import process
from runspan.batching import EXIT_PATIENCE_SECONDS
from runspan.exporters.routes import Route, context_under
from runspan.guard import within
from runspan.redaction.processor import ALREADY_CLEAN, RedactingSpanProcessor
from runspan.redaction.text import BUILT_IN, Redactor
from runspan.spans import Attributes, Span

_SEES_OUR_REQUEST = "_runspan_sees_our_request"
_FIRST_NAME = "_runspan_first_name"
_VERSION = metadata.version("runspan")


class _GuestProcessor(RedactingSpanProcessor):
    """The one processor that all tracers share on a provider."""

    def __init__(self) -> None:
        super().__init__()
        self.masking = False
        self._extras: tuple[weakref.ref[Redactor], ...] = ()

    def mask_with(self, redactor: Redactor) -> None:
        """Rules outlast their tracer: closing one never uncovers the application's spans."""
        self.masking = True
        live = {extra for reference in self._extras if (extra := reference())}
        self._extras = tuple(map(weakref.ref, (live | {redactor}) - {BUILT_IN}))

    def _redactors(self) -> Iterable[Redactor]:
        if not self._extras:
            return (BUILT_IN,) if self.masking else ()
        return [extra for reference in self._extras if (extra := reference())] or (BUILT_IN,)

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        if hasattr(trace.get_current_span(parent_context), _SEES_OUR_REQUEST):
            setattr(span, _SEES_OUR_REQUEST, True)

    def _remove(self, span: SdkSpan) -> Iterable[str]:
        # An SDK's own span around the same request would make backends count its tokens twice.
        if not hasattr(span, _SEES_OUR_REQUEST) or hasattr(span, ALREADY_CLEAN):
            return ()
        attributes = span.attributes or {}
        repeated = [key for key in attributes if key.startswith(names.USAGE_PREFIX)]
        if attributes.get(names.OPERATION) in names.MODEL_OPERATIONS:
            repeated.append(names.OPERATION)
        return repeated


# By id, since not every provider can be hashed: Logfire's cannot.
_providers: weakref.WeakValueDictionary[int, TracerProvider] = weakref.WeakValueDictionary()
_joining = process.Lock()


class ProviderRoute(Route):
    exported = True
    shares_provider = True

    def __init__(self, provider: TracerProvider, tracer_name: str) -> None:
        self.provider = provider
        self._tracer = provider.get_tracer(tracer_name, _VERSION)
        self._processor: _GuestProcessor | None = None
        if hasattr(provider, "add_span_processor"):
            with _joining:
                if id(provider) not in _providers:
                    vars(provider)["_runspan"] = guest = _GuestProcessor()
                    provider.add_span_processor(guest)
                    _providers[id(provider)] = provider
            self._processor = vars(provider)["_runspan"]
        process.arm(again=True)  # our open spans must end before the provider shuts down

    def mask_with(self, redactor: Redactor | None) -> None:
        if self._processor is not None and redactor is not None:
            with _joining:
                self._processor.mask_with(redactor)

    def open(
        self,
        name: str,
        kind: str,
        attributes: Attributes,
        parent: SpanContext | None,
        start_ns: int,
        redactor: Redactor | None,
    ) -> tuple[SpanContext, Any]:
        under = None
        if parent is not None and parent is not trace.get_current_span().get_span_context():
            under = trace.set_span_in_context(NonRecordingSpan(parent))
        live = self._tracer.start_span(name, under, SpanKind[kind], attributes, None, start_ns)
        context = live.get_span_context()
        if not context.is_valid or context is parent:  # the SDK is disabled
            return context_under(parent), None
        if live.is_recording():
            setattr(live, ALREADY_CLEAN, (redactor, dict(attributes)))
            setattr(live, _FIRST_NAME, name)
            if attributes.get(names.OPERATION) in names.MODEL_OPERATIONS:
                setattr(live, _SEES_OUR_REQUEST, True)
                current = trace.get_current_span()
                around = getattr(current, "attributes", None) or {}
                if around.get(names.OPERATION) in names.MODEL_OPERATIONS:
                    setattr(current, _SEES_OUR_REQUEST, True)
        return context, live

    def close(self, span: Span, context: SpanContext, live: Any) -> None:
        if live is None or not hasattr(live, ALREADY_CLEAN):
            return
        already_set = getattr(live, ALREADY_CLEAN)[1]
        if span.attributes != already_set:
            added = {k: v for k, v in span.attributes.items() if already_set.get(k) is not v}
            live.set_attributes(added)
            already_set |= added
        for event in span.events:
            live.add_event(event.name, event.attributes, event.time_ns)
        if span.error is not None:
            live.set_status(StatusCode.ERROR, span.error)
        if getattr(live, _FIRST_NAME) != span.name:  # else the application may have renamed it
            live.update_name(span.name)
        live.end(span.end_ns)

    def flush(self, timeout: float) -> bool:
        return _force_flush(self.provider, timeout)


def _force_flush(provider: TracerProvider, timeout: float) -> bool:
    flush = getattr(provider, "force_flush", None)
    millis = int(min(timeout * 1000, 2**31))
    return flush is None or within(timeout, lambda: flush(millis) is not False)


def _flush_in_place_of_atexit() -> None:
    # The provider flushes itself through atexit, when that runs.
    if process.skips_atexit():
        for provider in list(_providers.values()):
            _force_flush(provider, EXIT_PATIENCE_SECONDS)


process.at_exit(_flush_in_place_of_atexit, stage=process.DELIVER)
