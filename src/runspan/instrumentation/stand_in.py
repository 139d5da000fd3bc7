"""Stands in for a tracer provider where there is none, and joins one that is set later."""

import functools
import time
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry import trace
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind

from runspan import dialects
from runspan.exporters.routes import OUR_SPAN
from runspan.guard import contain
from runspan.instrumentation.driver import adapting
from runspan.instrumentation.patching import Patch
from runspan.recording import context
from runspan.recording.collector import Collector
from runspan.recording.context import current_frame, foreign_frames, innermost, open_frame
from runspan.recording.foreign import ForeignStep, is_wanted
from runspan.recording.model_call import is_request
from runspan.spans import Scope


def _collect(
    scope: Scope,
    ids: SpanContext | None,
    name: str,
    context: Any = None,
    kind: SpanKind = SpanKind.INTERNAL,
    attributes: Any = None,
    links: Any = None,
    start_time: int | None = None,
    *_: Any,
    **__: Any,
) -> trace.Span | None:
    """A span that we keep, if it is wanted. After `ids` come the arguments of `start_span`.

    With `ids`, a provider's sampler has dropped the span, and only a GenAI one is wanted.
    """
    is_genai = dialects.may_be_genai(name, scope.name, attributes)
    frame = current_frame()
    if not is_genai and (ids is not None or (frame is None and not foreign_frames)):
        return None
    above = trace.get_current_span(context).get_span_context()
    parent = above if above.is_valid else None
    place = open_frame(innermost(frame, parent))
    if is_genai and is_request(place):
        # An SDK's own span of the request would add nothing, and send our ids to its provider.
        return None if ids else trace.INVALID_SPAN
    ours = place.nearest_span if place is not None else None
    is_set_apart = parent is None and ours is not None and ours.route.visible and not is_genai
    if is_set_apart or not is_wanted(place, is_genai):
        return None
    span = Collector(name, trace.INVALID_SPAN_CONTEXT, parent)
    span.kind, span.instrumentation_scope = kind, scope
    span.start_time = start_time or time.time_ns()
    span.set_attributes(attributes or {})
    for link in links or ():
        span.add_link(link.context, link.attributes)
    step = ForeignStep(frame, place, span, parent, ids)
    span.context, span.on_end, span.cleaner = step.ids, step.ending, step.cleaner
    span.exported_context = step.span.exported_context if step.span else parent
    return span


class _StandIn(trace.NoOpTracer):
    """The tracer of a library that has no provider. The spans that we do not want stay no-ops."""

    def __init__(self, name: str, version: str | None) -> None:
        self._scope = Scope(name, version or "")

    def start_span(self, *args: Any, **kwargs: Any) -> trace.Span:
        try:
            span = _collect(self._scope, None, *args, **kwargs)
        except Exception as error:
            contain("standing in for a tracer", error)
            span = None
        return span or super().start_span(*args, **kwargs)


_stand_in = functools.lru_cache(maxsize=256)(_StandIn)


def _standing_in(tracer_of: Any) -> Any:
    @functools.wraps(tracer_of)
    def tracer(proxy: Any) -> Any:
        if type(found := tracer_of(proxy)) is not trace.NoOpTracer:
            return found
        if type(trace.get_tracer_provider()) is not trace.ProxyTracerProvider:
            return found  # the application has chosen to record nothing
        name = getattr(proxy, "_instrumenting_module_name", "")
        return _stand_in(name, getattr(proxy, "_instrumenting_library_version", ""))

    return tracer


@adapting
def _joining(result: None, *_: Any, **__: Any) -> None:
    """So that the new provider's very first span is masked."""
    if context.default_tracer is not None:
        context.default_tracer.route()


def _beside_a_provider(start_span: Any) -> Any:
    @functools.wraps(start_span)
    def start(tracer: Any, name: str, context: Any = None, *args: Any, **kwargs: Any) -> Any:
        above = trace.get_current_span(context)
        if type(above) is Collector and above.exported_context is not above.context:
            # This provider is not the one that we export to, and its backend lacks our span.
            parent = NonRecordingSpan(above.exported_context or trace.INVALID_SPAN_CONTEXT)
            return start_span(
                tracer, name, trace.set_span_in_context(parent, context), *args, **kwargs
            )
        span = start_span(tracer, name, context, *args, **kwargs)
        if span.is_recording() or otel_context.get_value(OUR_SPAN, context):
            return span
        try:  # events and totals must not depend on sampling
            ids = span.get_span_context()
            if ids.is_valid and ids != above.get_span_context():
                scope = getattr(tracer, "_instrumentation_scope", None) or Scope("")
                return _collect(scope, ids, name, context, *args, **kwargs) or span
        except Exception as error:
            contain("standing in for a tracer", error)
        return span

    return start


PATCHES = [
    # Every way to start a span asks this for its tracer, even a decorator applied before `init()`.
    Patch("opentelemetry.trace", "ProxyTracer._tracer", _standing_in),
    # The public setter is usually imported by name, and so is out of reach.
    Patch("opentelemetry.trace", "_set_tracer_provider", _joining),
]
SDK_PATCHES = [Patch("opentelemetry.sdk.trace", "Tracer.start_span", _beside_a_provider)]
