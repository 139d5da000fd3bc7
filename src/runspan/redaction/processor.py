"""Masks every span of a provider, whoever made it, before any exporter sees it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, Span, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.sdk.util import BoundedList
from opentelemetry.trace import Link, Status, StatusCode

from runspan import conventions as names
from runspan.guard import RunspanError, contain
from runspan.redaction.looks import MASK
from runspan.redaction.spans import IDENTIFIERS, NAMES, NEVER_MASKED
from runspan.redaction.text import BUILT_IN, Redactor, redactor_for
from runspan.redaction.values import MAX_DEPTH, WITHHELD

ALREADY_CLEAN = "_runspan_clean"
"""Set on a span of ours to `(redactor, attributes)`, so that those values are not read twice."""
_OF_GENAI = (
    "gen_ai.",
    "llm.",
    "openinference.",
    "traceloop.",
    "langfuse.",
    "langsmith.",
    "ai.",
    "mcp.",
)


class RedactingSpanProcessor(SpanProcessor):
    """Masks names, attributes, events, links and status, whichever processor was added first."""

    def __init__(
        self,
        *,
        extra_secret_keys: Iterable[str] = (),
        extra_secret_patterns: Iterable[str | re.Pattern[str]] = (),
        redact_personal: bool = False,
        mask: Callable[[str], str] | None = None,
    ) -> None:
        self._redactor = redactor_for(
            extra_secret_keys, extra_secret_patterns, redact_personal, mask
        )
        _prove_on_canary()

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        return True  # older SDKs inherit None, which stops the provider's flush at this processor

    def _redactors(self) -> Iterable[Redactor]:
        return (self._redactor,)

    def _on_ending(self, span: Span) -> None:
        self.mask(span)

    def mask(self, span: Span, attributes: Mapping[str, Any] | None = None) -> None:
        """Mask a span that is ending, after giving it `attributes` in place of its own."""
        try:
            if attributes is not None:
                _rewrite(span, span.name, attributes, [*span.events], [*span.links], span.status)
            for redactor in self._redactors():
                _mask_span(span, redactor)
        except Exception as error:
            # If this hook raised, the SDK would log it and export the span as it is.
            _rewrite(span, WITHHELD, {}, [], [], Status(span.status.status_code))
            contain("masking a span", error)


def _mask_span(span: Span, redactor: Redactor) -> None:
    cleaned_by, clean = getattr(span, ALREADY_CLEAN, (None, {}))
    attributes = span.attributes.copy()  # type: ignore[attr-defined]
    # Dashboards and alerts match on the application's own spans.
    only_sure = cleaned_by is None and not any(key.startswith(_OF_GENAI) for key in attributes)
    if cleaned_by is not redactor:
        masked = mask_attributes(attributes, redactor, only_sure)
    elif attributes == clean:
        masked = attributes
    else:
        added = {key: value for key, value in attributes.items() if clean.get(key) != value}
        masked = {key: value for key, value in attributes.items() if key not in added}
        masked |= mask_attributes(added, redactor, only_sure)
    name, status = redactor.mask(span.name, only_sure=only_sure), span.status
    if status.description:
        is_prose = not only_sure and cleaned_by is not redactor
        description = redactor.mask(str(status.description), only_sure=only_sure, is_prose=is_prose)
        status = Status(status.status_code, description)
    if masked == attributes and name == span.name and status is span.status:
        if not span.events and not span.links:
            return
    events = [
        Event(
            redactor.mask(event.name, only_sure=only_sure),
            mask_attributes(event.attributes, redactor, only_sure),
            event.timestamp,
        )
        for event in span.events
    ]
    links = [
        Link(link.context, mask_attributes(link.attributes, redactor, only_sure))
        for link in span.links
    ]
    _rewrite(span, name, masked, events, links, status)


def _rewrite(
    span: Span,
    name: str,
    attributes: Mapping[str, Any],
    events: list[Event],
    links: list[Link],
    status: Status,
) -> None:
    """The one place that writes the SDK's private fields: no public setter can undo an event."""
    replaced = BoundedAttributes(None, attributes)
    replaced.dropped = span.dropped_attributes
    new_events, new_links = BoundedList.from_seq(None, events), BoundedList.from_seq(None, links)
    new_events.dropped, new_links.dropped = span.dropped_events, span.dropped_links
    replaced._immutable = False  # a later processor's _on_ending may still set attributes
    span._name, span._attributes, span._status = name, replaced, status
    span._events, span._links = new_events, new_links


def mask_attributes(
    attributes: Mapping[str, Any] | None, redactor: Redactor, only_sure: bool = True, depth: int = 0
) -> dict[str, Any]:
    """Another library's attributes, masked but neither cut nor changed in type."""
    masked = {}
    for key, value in (attributes or {}).items():
        if key in NEVER_MASKED:
            masked[key] = value
        elif key in IDENTIFIERS or key.startswith(names.USAGE_PREFIX):
            masked[key] = _mask_value("", value, BUILT_IN, True, depth)
        else:
            name = redactor.mask(key, only_sure=True)
            masked[name] = _mask_value(key, value, redactor, only_sure, depth)
    return masked


def _mask_value(key: str, value: Any, redactor: Redactor, only_sure: bool, depth: int) -> Any:
    if isinstance(value, str):
        if redactor.hides(key, value, only_sure):
            return MASK
        is_prose = not only_sure and key not in NAMES
        return redactor.mask(value, only_sure=only_sure, is_prose=is_prose)
    if isinstance(value, int | float | None):
        return value
    if isinstance(value, bytes):
        text = _mask_value(key, value.decode("latin-1"), redactor, only_sure, depth)
        return text.encode("latin-1", "replace")
    if depth >= MAX_DEPTH:
        return WITHHELD
    if isinstance(value, Mapping):
        if redactor.hides(key, value):
            return {
                name: _mask_value(key, item, redactor, only_sure, depth + 1)
                for name, item in mask_attributes(value, redactor, only_sure, depth + 1).items()
            }
        return mask_attributes(value, redactor, only_sure, depth + 1)
    if isinstance(value, Sequence):
        return tuple(
            MASK
            if type(before) is str and redactor.hides_argument(before, item, only_sure)
            else _mask_value(key, item, redactor, only_sure, depth + 1)
            for before, item in pairwise((None, *redactor.mask_command(value)))
        )
    return WITHHELD


class _Canary(SpanProcessor, IdGenerator):
    """Also supplies the ids, since the stock generator would shift the user's random sequence."""

    exported = ""

    def generate_span_id(self) -> int:
        return 1

    generate_trace_id = generate_span_id

    def _on_ending(self, span: Span) -> None:
        _mask_span(span, BUILT_IN)

    def on_end(self, span: ReadableSpan) -> None:
        self.exported = span.to_json()


@cache
def _prove_on_canary() -> None:
    canary, secret = _Canary(), "password=canary"
    provider = TracerProvider(ALWAYS_ON, Resource({}), shutdown_on_exit=False, id_generator=canary)
    provider.add_span_processor(canary)
    span = provider.get_tracer(__name__).start_span(secret, attributes={"note": secret})
    span.add_event(secret, {"note": secret})
    span.add_link(span.get_span_context(), {"note": secret})
    span.set_status(StatusCode.ERROR, secret)
    span.end()
    if secret in canary.exported:
        raise RunspanError("this version of opentelemetry-sdk does not let spans be masked")
