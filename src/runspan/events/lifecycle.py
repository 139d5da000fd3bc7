"""The lifecycle dialect: one run as a list of moments, derived from its spans."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import orjson

from runspan import conventions as names
from runspan.events.flat import Event, failure_fields, timestamp, to_event
from runspan.spans import Span
from runspan.usage.tokens import Usage

LifecycleEvent = dict[str, Any]
"""`{"type", "data", "trace_id", "timestamp"}`, where a trace id is a run's id."""

_ENVELOPE = ("type", "run_id", "step_index", "otel_trace_id", "span_id", "parent_span_id")
# A call that was refused has no result.
REFUSALS = {
    "invalid_args": "tool_arguments",
    "denied": "tool_guardrail",
    "rejected": "tool_guardrail",
}
_STAGES = {"RunLimitExceeded": "limit", "RunCancelled": "cancelled", "HookBlocked": "hook"}


class _Moment(NamedTuple):
    time_ns: int
    type: str
    data: dict[str, Any]


def lifecycle_events(
    run: Span, steps: Iterable[Span], *, ended: bool = True
) -> list[LifecycleEvent]:
    """The events of the run whose span is `run`, from its own `steps`. None holds a prompt."""
    steps = sorted((step for step in steps if not step.is_run), key=lambda step: step.start_ns)
    has_reply = names.RUN_REPLY in run.attributes
    moments = [moment for step in steps for moment in _step_moments(step, has_reply)]
    requests = [moment.data for moment in moments if moment.type == "model_request"]
    for index, request in enumerate(requests, 1):
        request["request_index"] = index
    moments = _with_requests_first(sorted(moments, key=lambda moment: moment.time_ns))
    within = [moment for moment in moments if not ended or moment.time_ns <= run.end_ns]
    ending = []
    if has_reply:
        content = run.attributes[names.RUN_REPLY]
        ending.append(_Moment(run.end_ns, "model_response", {"content": content}))
    if ended:
        ending += _ending(run, steps, moments)
    start = _Moment(run.start_ns, "run_start", _start_data(run, requests))
    links = {
        "parent_trace_id": run.attributes.get(names.PARENT_RUN_ID),
        "run_group_id": run.attributes.get(names.RUN_GROUP_ID),
    }
    links = {key: value for key, value in links.items() if value is not None}
    return [
        {"type": kind, "data": data, "trace_id": run.run_id, "timestamp": timestamp(at), **links}
        for at, kind, data in (start, *within, *ending, *moments[len(within) :])
    ]


def _start_data(run: Span, requests: list[dict[str, Any]]) -> dict[str, Any]:
    get = run.attributes.get
    metadata = orjson.loads(get(names.RUN_METADATA, "{}"))
    metadata = metadata if isinstance(metadata, dict) else {"metadata": metadata}
    data = {
        "query": get(names.RUN_QUERY),
        "user_id": get(names.USER_ID),
        "stream": metadata.pop("stream", any(request.get("stream") for request in requests)),
        "result_format": metadata.pop("result_format", None),
        "run_id": run.run_id,
        "agent_name": get(names.AGENT_NAME),
        "otel_trace_id": run.trace_id,
    }
    return data | ({"metadata": metadata} if metadata else {})


def _step_moments(step: Span, has_reply: bool) -> Iterator[_Moment]:
    event = to_event(step)
    if event is None:
        return
    if event["type"] == names.LLM_CALL:
        yield from _model_moments(step, event, has_reply)
    elif event["type"] == names.TOOL_CALL:
        yield from _tool_moments(step, event)
    elif event["type"] == names.RUN_ERROR:
        yield _Moment(step.end_ns, "error", _error_data("run", step))
    else:
        data = {key: value for key, value in event.items() if key not in (*_ENVELOPE, "timestamp")}
        yield _Moment(step.end_ns, str(event["type"]), data)


def _model_moments(step: Span, event: Event, has_reply: bool) -> Iterator[_Moment]:
    get = step.attributes.get
    request = {
        "model": event.get("model"),
        "stream": bool(event.get("streamed")),
        "message_count": get(names.MESSAGE_COUNT),
        "tools": list(get(names.OFFERED_TOOLS, ())),
        "latency_ms": event.get("latency_ms", 0.0),
        "success": step.error is None,
        "usage": event.get("usage"),
        "cost_usd": event.get("cost_usd"),
        "finish_reason": event.get("finish_reason"),
        "retry_count": get(names.RETRY_COUNT, 0),
    }
    if "origin" in event:
        request["origin"] = event["origin"]
    if step.error is not None:
        request["error_type"] = failure_fields(step)["error_type"]
    yield _Moment(step.start_ns, "model_request", request)
    if step.error is not None:
        yield _Moment(step.end_ns, "error", _error_data("model_request", step))
    elif not has_reply and step.status == names.SUCCESS and not event.get("has_tool_calls"):
        # A plain loop names no final reply, so each answer that asks for no tool stands as one.
        if get(names.OPERATION) != names.EMBEDDINGS:
            yield _Moment(step.end_ns, "model_response", {"content": _captured_text(step)})


def _captured_text(step: Span) -> str | None:
    messages = orjson.loads(step.attributes.get(names.OUTPUT_MESSAGES, "[]"))
    parts = messages[0].get("parts", ()) if messages else ()
    return "".join(str(part.get("content", "")) for part in parts if part["type"] == "text") or None


def _tool_moments(step: Span, event: Event) -> Iterator[_Moment]:
    name, call_id = event.get("tool"), step.attributes.get(names.TOOL_CALL_ID)
    arguments = orjson.dumps(event.get("params", {})).decode()
    yield _Moment(step.start_ns, "tool_call", {"id": call_id, "name": name, "arguments": arguments})
    output = event.get("result")
    if output is not None and not isinstance(output, str):
        output = orjson.dumps(output).decode()
    if stage := REFUSALS.get(step.status):
        yield _Moment(step.end_ns, "error", {"stage": stage, "tool": name, "error": output})
        return
    result = {
        "id": call_id,
        "name": name,
        "output": output,
        "latency_ms": event.get("latency_ms", 0.0),
        "error": None,
    }
    if step.error is not None or step.status == names.INTERRUPTED:
        result["error"] = step.error or output or step.status
    yield _Moment(step.end_ns, "tool_result", result)


def _with_requests_first(moments: list[_Moment]) -> list[_Moment]:
    """A tool's span starts after the decisions on it, but the model had asked for it before."""
    ordered: list[_Moment] = []
    undecided: dict[object, int] = {}
    for moment in moments:
        if moment.data.get("phase") == "before_tool_call":
            undecided.setdefault(str(moment.data.get("tool_call_id")), len(ordered))
        place = undecided.pop(moment.data["id"], None) if moment.type == "tool_call" else None
        if place is None:
            ordered.append(moment)
        else:
            ordered.insert(place, moment._replace(time_ns=ordered[place].time_ns))
    return ordered


def _error_data(stage: str, span: Span) -> dict[str, Any]:
    error_type = failure_fields(span)["error_type"]
    return {"stage": stage, "error": span.error or error_type, "error_type": error_type}


def _ending(run: Span, steps: list[Span], moments: list[_Moment]) -> Iterator[_Moment]:
    get = run.attributes.get
    usage = Usage(get(names.RUN_INPUT_TOKENS), get(names.RUN_OUTPUT_TOKENS))
    data = {
        "success": run.status == names.SUCCESS,
        "duration_ms": round(run.duration_ms, 3),
        "model_request_count": sum(moment.type == "model_request" for moment in moments),
        "tool_call_count": sum(moment.type == "tool_call" for moment in moments),
        "retry_count": sum(step.attributes.get(names.RETRY_COUNT, 0) for step in steps),
        "usage": usage.to_dict(),
        "error": None,
        "stage": names.INTERRUPTED if run.status == names.INTERRUPTED else None,
    }
    if run.error is not None:
        failure = failure_fields(run)
        causes = [step for step in steps if failure_fields(step) == failure]
        operation = causes[-1].attributes.get(names.OPERATION) if causes else None
        stage = "tool_execution" if operation == names.EXECUTE_TOOL else "run"
        error = _error_data(_STAGES.get(failure["error_type"], stage), run)
        if operation in names.MODEL_OPERATIONS:  # which has its own error event
            error["stage"] = "model_request"
        else:
            yield _Moment(run.end_ns, "error", error)
        data |= {"error": error["error"], "stage": error["stage"]}
    yield _Moment(run.end_ns, "run_end", data)
