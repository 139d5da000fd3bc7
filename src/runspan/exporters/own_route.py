"""Exports by itself, over OTLP or to the console, for an application with no tracer provider."""

import os
import sys
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, TraceFlags

from runspan import process
from runspan.batching import Batcher
from runspan.exporters.routes import Route, context_under
from runspan.guard import warn_once
from runspan.redaction.text import Redactor
from runspan.settings import setting
from runspan.spans import Attributes, Span


def chosen_sampler() -> Any:
    """The one that `OTEL_TRACES_SAMPLER` names, or None to go by the parent's flag."""
    if not (name := os.environ.get("OTEL_TRACES_SAMPLER", "").strip().lower()):
        return None
    from importlib.metadata import entry_points

    from opentelemetry.sdk.trace import sampling

    argument, root = os.environ.get("OTEL_TRACES_SAMPLER_ARG"), name.removeprefix("parentbased_")
    try:
        if root == "traceidratio":
            sampler: Any = sampling.TraceIdRatioBased(float(argument or 1))
        elif root in ("always_on", "always_off"):
            sampler = getattr(sampling, root.upper())
        else:
            return entry_points(group="opentelemetry_traces_sampler")[name].load()(argument)
    except Exception:
        warn_once("OTEL_TRACES_SAMPLER or its argument is not known, so the default is used")
        return None
    return sampler if root == name else sampling.ParentBased(sampler)


class OwnRoute(Route):
    """`owner` keeps the queue of spans for OTLP alive; with none, they go to the console alone."""

    def __init__(self, owner: object, scope_name: str, *, console: bool) -> None:
        super().__init__()
        self._console, self._sampler = console, chosen_sampler()
        self.exported = owner is not None
        self.has_default_sampler = self.exported and self._sampler is None
        if owner is not None:
            from runspan.otlp.sender import OtlpSender

            sender = OtlpSender(scope_name)
            self.batcher = Batcher(
                owner,
                sender.send,
                delay=setting("OTEL_BSP_SCHEDULE_DELAY", 1000, least=0) / 1000,
                batch_records=setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512),
                queue_records=setting("OTEL_BSP_MAX_QUEUE_SIZE", sys.maxsize),
                on_stop=sender.close,
            )

    def open(
        self,
        name: str,
        kind: str,
        attributes: Attributes,
        parent: SpanContext | None,
        start_ns: int,
        redactor: Redactor | None,
    ) -> tuple[SpanContext, Any]:
        if self.batcher is not None:
            self.batcher.start()
        context = context_under(parent)
        if self._sampler is None:
            return context, None
        under = parent and trace.set_span_in_context(NonRecordingSpan(parent))
        result = self._sampler.should_sample(
            under or Context(), context.trace_id, name, SpanKind[kind], attributes
        )
        attributes |= dict(result.attributes or {}) | attributes
        flags = TraceFlags(context.trace_flags & ~TraceFlags.SAMPLED | result.decision.is_sampled())
        state = context.trace_state if result.trace_state is None else result.trace_state
        return SpanContext(context.trace_id, context.span_id, False, flags, state), None

    def export(self, span: Span) -> None:
        if not span.trace_flags & TraceFlags.SAMPLED:
            return
        if self.batcher is not None:
            self.batcher.put(span, span.approximate_bytes())
            if (span.parent_id is None or span.is_run) and process.is_pool_worker():
                self.batcher.hurry()
        if self._console:
            from runspan.exporters.console import print_span

            print_span(span)
