"""Exports over OTLP by itself, for an application that has no tracer provider."""

import os
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import sampling
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, TraceFlags

from runspan.exporters.batching import Batcher
from runspan.exporters.otlp import OtlpSender
from runspan.exporters.routes import Route, context_under
from runspan.guard import warn_once
from runspan.redaction.text import Redactor
from runspan.spans import Attributes, Span


class OtlpRoute(Route):
    exported = True

    def __init__(self, owner: object, scope_name: str) -> None:
        sender = OtlpSender(scope_name)
        self.batcher = Batcher(
            owner,
            sender.send,
            delay=_setting("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000,
            batch_spans=_setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512),
            on_stop=sender.close,
        )
        sampler = sampling._get_from_env_or_default()
        # The default sampler copies the parent's flag, as context_under does.
        self._sampler = None if sampler is sampling.DEFAULT_ON else sampler

    def open(
        self,
        name: str,
        kind: str,
        attributes: Attributes,
        parent: SpanContext | None,
        start_ns: int,
        redactor: Redactor | None,
    ) -> tuple[SpanContext, Any]:
        self.batcher.start()
        context = context_under(parent)
        if self._sampler is None:
            return context, None
        under = (
            trace.set_span_in_context(NonRecordingSpan(parent), Context()) if parent else Context()
        )
        decision = self._sampler.should_sample(
            under, context.trace_id, name, SpanKind[kind], attributes
        ).decision
        flags = TraceFlags(
            context.trace_flags & ~TraceFlags.SAMPLED
            | (decision is sampling.Decision.RECORD_AND_SAMPLE)
        )
        return SpanContext(
            context.trace_id, context.span_id, False, flags, context.trace_state
        ), None

    def close(self, span: Span, context: SpanContext, live: Any) -> None:
        if context.trace_flags & TraceFlags.SAMPLED:
            self.batcher.put(span)

    def flush(self, timeout: float) -> bool:
        return self.batcher.flush(timeout)


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip()
    if text.isdecimal() and int(text) > 0:
        return int(text)
    if text:
        warn_once(f"{variable} is not a positive whole number, so {default} is used")
    return default
