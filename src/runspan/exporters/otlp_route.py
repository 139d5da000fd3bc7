"""Exports over OTLP by itself, for an application that has no tracer provider."""

import sys
from dataclasses import replace
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import sampling
from opentelemetry.trace import NonRecordingSpan, SpanContext, SpanKind, TraceFlags

from runspan import process
from runspan.batching import Batcher
from runspan.exporters.routes import NO_STATE, SAMPLED, Route
from runspan.ids import new_span_id, new_trace_id
from runspan.otlp.sender import OtlpSender
from runspan.redaction.text import Redactor
from runspan.settings import setting
from runspan.spans import Attributes, Span

_NO_PARENT = (0, False)


class _Context(SpanContext):
    """Remembers the parent that a backend knows. A span's own `parent_id` is for local sinks."""

    parent: tuple[int, bool]


class OtlpRoute(Route):
    exported = True

    def __init__(self, owner: object, scope_name: str) -> None:
        sender = OtlpSender(scope_name)
        self.batcher: Batcher[Span] = Batcher(
            owner,
            sender.send,
            delay=setting("OTEL_BSP_SCHEDULE_DELAY", 1000, least=0) / 1000,
            batch_records=setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 512),
            queue_records=setting("OTEL_BSP_MAX_QUEUE_SIZE", sys.maxsize),
            on_stop=sender.close,
        )
        sampler = sampling._get_from_env_or_default()
        # The default sampler copies the parent's flag, as `open` does.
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
        if parent is None:
            trace_id, flags, state = new_trace_id(), SAMPLED, NO_STATE
        else:
            trace_id, flags, state = parent.trace_id, parent.trace_flags, parent.trace_state
        if self._sampler is not None:
            under = Context()
            if parent is not None:
                under = trace.set_span_in_context(NonRecordingSpan(parent), under)
            result = self._sampler.should_sample(under, trace_id, name, SpanKind[kind], attributes)
            sampled = result.decision is sampling.Decision.RECORD_AND_SAMPLE
            flags = TraceFlags(flags & ~TraceFlags.SAMPLED | sampled)
        context = _Context(trace_id, new_span_id(), False, flags, state)
        # A SpanContext ignores plain assignment. Only the id is kept, or contexts would chain.
        vars(context)["parent"] = (parent.span_id, parent.is_remote) if parent else _NO_PARENT
        return context, None

    def close(self, span: Span, context: SpanContext, live: Any) -> None:
        if not context.trace_flags & TraceFlags.SAMPLED:
            return
        parent, is_remote = getattr(context, "parent", _NO_PARENT)
        parent_id = f"{parent:016x}" if parent else None
        flags = int(context.trace_flags)
        if is_remote or parent_id != span.parent_id or flags != span.trace_flags:
            span = replace(span, parent_id=parent_id, parent_is_remote=is_remote, trace_flags=flags)
        self.batcher.put(span, span.approximate_bytes())
        if (parent_id is None or span.is_run) and process.is_pool_worker():
            self.batcher.hurry()

    def flush(self, timeout: float) -> bool:
        return self.batcher.flush(timeout)
