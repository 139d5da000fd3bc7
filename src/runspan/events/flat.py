"""The flat dialect: one dict for each step, from its span and back."""

import math
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import orjson

from runspan import conventions as names
from runspan.redaction.hits import shortened
from runspan.spans import Attributes, Span, parsed
from runspan.usage.tokens import Usage, count

Event = dict[str, Any]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_OUR_EVENTS = (names.EXCEPTION_EVENT, names.RETRY_EVENT)
_LONGER_ON_A_SPAN = ("message", "params", "result")
_SEARCHES = {
    "rag_retrieve": (names.RETRIEVAL, names.RETRIEVAL_QUERY),
    "memory_search": (names.SEARCH_MEMORY, names.MEMORY_QUERY),
}


def event_type(span: Span) -> str | None:
    """None for a span that is no event: a run that did not fail, a repeated call, or SQL."""
    attributes = span.attributes
    if names.COUNTED_BY in attributes:
        return None
    if names.STEP_TYPE in attributes:
        return str(attributes[names.STEP_TYPE])
    operation = attributes.get(names.OPERATION)
    if operation in names.MODEL_OPERATIONS:
        return names.LLM_CALL
    if operation == names.EXECUTE_TOOL:
        return names.TOOL_CALL
    if operation == names.INVOKE_AGENT:
        return None if span.error is None else names.RUN_ERROR
    return next((kind for kind, search in _SEARCHES.items() if search[0] == operation), None)


def to_event(span: Span) -> Event | None:
    kind = event_type(span)
    if kind is None:
        return None
    attributes = span.attributes
    event: Event = {"type": kind}
    if names.STEP_TYPE not in attributes:
        event |= _standard_fields(kind, span)
    if names.FIELDS in attributes:
        event |= orjson.loads(attributes[names.FIELDS])
    add = event.setdefault
    if span.end_ns > span.start_ns and not span.is_run:
        add("latency_ms", round(span.duration_ms, 3))
    if kind == names.LLM_CALL:
        add("cost_usd", attributes.get(names.COST_USD))
        add("status", span.status)
    if span.error is not None and "status" not in event and kind != names.RUN_ERROR:
        event |= {"status": names.ERROR, **failure_fields(span)} | event
    if span.max_value_len is not None:
        for key in _LONGER_ON_A_SPAN:
            if key in event and (
                names.STEP_TYPE not in attributes or (key == "message" and event[key] == span.error)
            ):
                event[key] = shortened(event[key], span.max_value_len)
    if span.scope is None:
        for key, value in _written_by_application(span):
            add(key, value)
    if names.RUN_ID in attributes:
        add("run_id", attributes[names.RUN_ID])
    if names.ROOT_RUN_ID in attributes:
        add("root_run_id", attributes[names.ROOT_RUN_ID])
    if names.STEP_INDEX in attributes:
        add("step_index", attributes[names.STEP_INDEX])
    add("otel_trace_id", span.trace_id)
    add("span_id", span.span_id)
    add("parent_span_id", span.parent_id)
    add("timestamp", timestamp(span.end_ns))
    return event


def _written_by_application(span: Span) -> Iterator[tuple[str, Any]]:
    """What was added to a step's span through OpenTelemetry's API."""
    if own := {key: value for key, value in span.attributes.items() if _is_applications(key)}:
        yield "attributes", orjson.loads(orjson.dumps(own))
    if events := [event for event in span.events if event.name not in _OUR_EVENTS]:
        yield "span_events", [{"name": each.name, "attributes": each.attributes} for each in events]
    if span.links:
        yield "links", [{"trace_id": each.trace_id, "span_id": each.span_id} for each in span.links]


@lru_cache(maxsize=1024)
def _is_applications(key: str) -> bool:
    return not key.startswith(("gen_ai.", "runspan.")) and key not in vars(names).values()


def timestamp(time_ns: int) -> str:
    return (_EPOCH + timedelta(microseconds=time_ns // 1000)).isoformat(timespec="microseconds")


def failure_fields(span: Span) -> Event:
    """`error_type` and `message` of a failed span."""
    error_type = str(span.attributes.get(names.ERROR_TYPE, "Error")).rpartition(".")[2]
    return {"error_type": error_type, "message": span.error}


def _standard_fields(kind: str, span: Span) -> Event:
    get = span.attributes.get
    failure = {} if span.error is None else failure_fields(span)
    fields: Event = {}
    if kind == names.LLM_CALL:
        fields = {
            "model": get(names.REQUEST_MODEL) or get(names.RESPONSE_MODEL),
            "usage": Usage.from_attributes(span.attributes).to_dict(),
            "finish_reason": next(iter(get(names.FINISH_REASONS) or ()), None),
            "has_tool_calls": bool(get(names.CALLED_TOOLS)),
        }
        if get(names.OPERATION) in names.OTHER_CALLS:
            fields["operation"] = get(names.OPERATION)
        if get(names.REQUEST_STREAM):
            fields["streamed"] = True
        for key, name in (("retries", names.RETRY_COUNT), ("http_status", names.HTTP_STATUS)):
            if get(name):
                fields[key] = get(name)
    elif kind == names.TOOL_CALL:
        result = get(names.TOOL_RESULT)
        if get(names.RESULT_IS_JSON):
            result = parsed(result)
        elif result is None and failure:
            result = "{error_type}: {message}".format(**failure)
        fields = {
            "tool": get(names.TOOL_NAME),
            "params": parsed(get(names.TOOL_ARGUMENTS, "{}")),
            "status": span.status,
            "result": result,
        }
    elif kind in _SEARCHES:
        fields = {"query": get(_SEARCHES[kind][1])}
    return fields | failure


def describe_step(kind: str, fields: Mapping[str, Any]) -> tuple[str, Attributes, str | None]:
    """The name, attributes and error of the span for a free-form step with clean `fields`.

    All fields travel in one JSON attribute. The standard attributes beside it are for backends.
    """
    attributes: Attributes = {names.STEP_TYPE: kind}
    if fields:
        attributes[names.FIELDS] = orjson.dumps(fields).decode()
    get = fields.get
    name, subject = kind, None
    if kind == names.LLM_CALL:
        name = attributes[names.OPERATION] = names.CHAT
        subject = _copy_text(get("model"), attributes, names.REQUEST_MODEL)
        _copy_text(get("provider"), attributes, names.PROVIDER)
        attributes |= Usage.from_dict(get("usage")).to_attributes()
        if type(reason := get("finish_reason")) is str:
            attributes[names.FINISH_REASONS] = (reason,)
        if (cost := get("cost_usd")) is not None and type(cost) in (int, float) and cost >= 0:
            attributes[names.COST_USD] = float(cost)
    elif kind == names.TOOL_CALL:
        name = attributes[names.OPERATION] = names.EXECUTE_TOOL
        subject = _copy_text(get("tool"), attributes, names.TOOL_NAME)
    elif kind in _SEARCHES:
        name = attributes[names.OPERATION] = _SEARCHES[kind][0]
        _copy_text(get("query"), attributes, _SEARCHES[kind][1])
    _copy_text(get("run_id"), attributes, names.RUN_ID)
    if (index := count(get("step_index"))) is not None:
        attributes[names.STEP_INDEX] = index
    status, error = get("status"), None
    if type(status) is str and status not in (names.SUCCESS, names.ERROR):
        attributes[names.STATUS] = status
    if kind == names.RUN_ERROR or status in names.FAILED_STATUSES:
        attributes[names.ERROR_TYPE] = str(get("error_type") or "_OTHER")
        error = str(get("message") or get("error") or get("result") or "")
    return f"{name} {subject}" if subject else name, attributes, error


def span_kind(attributes: Attributes) -> str:
    """The kind of a free-form step's span."""
    is_client = attributes.get(names.OPERATION) in (names.CHAT, names.RETRIEVAL)
    return "CLIENT" if is_client else "INTERNAL"


def _copy_text(value: object, attributes: Attributes, name: str) -> str | None:
    if type(value) is not str:
        return None
    attributes[name] = value
    return value


def latency_ms(event: Mapping[str, Any]) -> float:
    """An event's latency, or 0 where it has none that a span could have."""
    latency = event.get("latency_ms")
    if latency is None or type(latency) not in (int, float):
        return 0
    return latency if 0 < latency < math.inf else 0
