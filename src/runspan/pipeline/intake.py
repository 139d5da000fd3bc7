"""Gives another tracer's span the names and types that runspan's own have."""

import re
from typing import Any

import orjson
from opentelemetry.trace import SpanKind, StatusCode

from runspan import conventions as names
from runspan import dialects
from runspan.redaction.text import cut
from runspan.redaction.values import MAX_NAME_LEN
from runspan.spans import Attributes, Scope, Span, SpanEvent, SpanLink, parsed
from runspan.usage.prices import CATALOGUE
from runspan.usage.tokens import Usage

_KINDS = tuple(SpanKind.__members__)
_LISTS = (names.FINISH_REASONS, names.CALLED_TOOLS, names.OFFERED_TOOLS)
_LABELS = (names.RUN_ID, names.ROOT_RUN_ID, names.PARENT_RUN_ID, names.PROVIDER, names.AGENT_NAME)
_LABELS += (names.REQUEST_MODEL, names.RESPONSE_MODEL, names.TOOL_NAME)  # type: ignore[assignment]
_TEXTS = (names.OPERATION, names.TOOL_ARGUMENTS, names.STATUS, names.STEP_TYPE, names.FIELDS)
_NAMED_BY_SPAN = {names.EXECUTE_TOOL: names.TOOL_NAME, names.INVOKE_AGENT: names.AGENT_NAME}

# What may stay of the text on a GenAI span without content: labels, and what our own spans have.
_KEPT = {*_LABELS, *_LISTS, names.TOOL_ARGUMENTS, names.TOOL_RESULT, names.RESPONSE_ID}
_KEPT |= {names.OUTPUT_TYPE, names.RETRIEVAL_QUERY, names.EXCEPTION_MESSAGE}
_KEPT |= {names.EXCEPTION_STACKTRACE}
_LABEL = re.compile(r"[\w.:/@+-]{0,128}", re.ASCII)
_CONTENT_KEY = re.compile(
    "prompt|message|input|output|completion|content|instruction|result|(?<!con)text|query|answer"
    "|reply|question|document|choice|argument|response$|request$|_data$|task|goal"
)
_STANDARD_NAMESPACES = ("db.", "http.", "url.", "rpc.", "messaging.", "graphql.", "exception.")


def take_in(span: Span) -> Span:
    """Normalise a span from a file, and price it unless runspan has already."""
    attributes = normalise(span).attributes
    operation = attributes.get(names.OPERATION)
    if operation in names.MODEL_OPERATIONS and names.RUN_ID not in attributes:
        usage = Usage.from_attributes(attributes).of_one_call(operation)
        models = map(attributes.get, (names.RESPONSE_MODEL, names.REQUEST_MODEL))
        stated = attributes.pop(names.COST_USD, None)
        provider, address = attributes.get(names.PROVIDER), attributes.get(names.SERVER_ADDRESS)
        cost = CATALOGUE.cost(usage, provider, models, stated=stated, address=str(address or ""))
        if cost is not None:
            attributes[names.COST_USD] = cost
    return span


def span_of(source: Any) -> Span:
    """What one of the SDK's spans, or a `Collector`, holds so far. The ids are left blank."""
    scope, status = source.instrumentation_scope, source.status
    return Span(
        *(source.name, "", "", None, source.start_time or 0, source.end_time or 0),
        _plain(source.attributes.copy()),
        tuple(
            SpanEvent(event.name, event.timestamp, _plain(event.attributes or {}))
            for event in source.events
        ),
        str(status.description or "") if status.status_code is StatusCode.ERROR else None,
        source.kind.name,
        scope=scope and Scope(scope.name, scope.version or ""),
        links=tuple(map(_link, source.links)),
        marked_ok=status.status_code is StatusCode.OK,
    )


def _plain(attributes: Attributes) -> Attributes:
    """Microsoft's Agent Framework gives keys and values as members of a `str` enum."""
    text = str.__str__
    return {
        text(key): text(value) if isinstance(value, str) else value
        for key, value in attributes.items()
    }


def _link(link: Any) -> SpanLink:
    to = link.context
    ids = f"{to.trace_id:032x}", f"{to.span_id:016x}"
    return SpanLink(*ids, dict(link.attributes or {}), to.trace_state.to_header())


def normalise(span: Span) -> Span:
    span.attributes = standard_attributes(span.name, span.attributes)
    span.end_ns = max(span.start_ns, span.end_ns)
    span.kind = span.kind if span.kind in _KINDS else SpanKind.INTERNAL.name
    _normalise_failure(span)
    return span


def standard_attributes(span_name: str, given: Any) -> Attributes:
    attributes = dialects.translated(span_name, given)
    for name in attributes.keys() & _LISTS:
        listed = parsed(attributes[name])  # Jaeger has no lists
        attributes[name] = listed if type(listed) in (list, tuple) else [attributes[name]]
    for name in attributes.keys() & _LABELS:
        if type(label := attributes.pop(name)) in (str, int) and label != "":
            attributes[name] = cut(str(label), MAX_NAME_LEN)
    for name in attributes.keys() & _TEXTS:
        if type(attributes[name]) is not str:
            attributes[name] = orjson.dumps(attributes[name], default=str).decode()
    if type(parsed(attributes.get(names.FIELDS, "{}"))) is not dict:  # cut by a backend's limit
        attributes[f"{names.FIELDS}.cut"] = attributes.pop(names.FIELDS)
    operation = attributes.get(names.OPERATION, "")
    if operation in _NAMED_BY_SPAN and (subject := span_name.removeprefix(operation).strip()):
        attributes.setdefault(_NAMED_BY_SPAN[operation], subject)
    return attributes


def _normalise_failure(span: Span) -> None:
    attributes = span.attributes
    # The conventions set `error.type` only on a failure, and some tracers set no status beside it.
    if span.error is None and not (
        names.OPERATION in attributes and attributes.get(names.ERROR_TYPE)
    ):
        return
    raised = [each.attributes for each in span.events if each.name == names.EXCEPTION_EVENT]
    last = raised[-1] if raised else {}
    kind = str(attributes.setdefault(names.ERROR_TYPE, last.get(names.EXCEPTION_TYPE, "_OTHER")))
    message = span.error or str(last.get(names.EXCEPTION_MESSAGE, ""))
    span.error = message.removeprefix(f"{kind.rpartition('.')[2]}: ")  # as Python's SDK writes it
    if re.fullmatch("[45][0-9][0-9]", kind):
        attributes.setdefault(names.HTTP_STATUS, int(kind))


def drop_content(span: Span) -> None:
    """Take any prompt or reply off what a library, or with no scope the application, has written.

    Libraries put them anywhere, so a GenAI span keeps only labels. Others are judged by name.
    """
    keys = [*span.attributes, *[event.name for event in span.events]]
    is_genai = span.scope is not None and dialects.may_hold_prompt(span.scope.name, keys)
    for attributes in span.all_attributes():
        for key, value in list(attributes.items()):
            if key in _KEPT or isinstance(value, int | float):
                continue
            if _CONTENT_KEY.search(key.lower()):
                is_dialects = is_genai or dialects.may_hold_prompt("", [key])
                if is_dialects or (span.scope and not key.startswith(_STANDARD_NAMESPACES)):
                    del attributes[key]
            elif is_genai and not _is_label(value):
                del attributes[key]


def _is_label(value: object) -> bool:
    texts = value if isinstance(value, list | tuple) else (value,)
    return all(isinstance(text, str) and _LABEL.fullmatch(text) for text in texts)
