"""All that one span holds, arranged for the page's detail pane.

Spans may come from any tracer, so no attribute is trusted to have its conventional shape.
"""

import json
from typing import Any

from runspan import conventions as names
from runspan.spans import Attributes, Span

View = dict[str, Any]

_BLOCKS = {
    names.RUN_QUERY: "Question",
    names.RUN_REPLY: "Answer",
    names.RETRIEVAL_QUERY: "Query",
    names.MEMORY_QUERY: "Query",
    names.TOOL_ARGUMENTS: "Arguments",
    names.TOOL_RESULT: "Result",
    names.FIELDS: "Fields",
    names.RUN_METADATA: "Metadata",
}
_FACTS = {
    names.PROVIDER: "Provider",
    names.RESPONSE_MODEL: "Answered by",
    names.HTTP_STATUS: "HTTP status",
    names.FINISH_REASONS: "Finish reason",
    names.INPUT_TOKENS: "Input tokens",
    names.CACHE_READ_TOKENS: "… read from cache",
    names.CACHE_WRITE_TOKENS: "… written to cache",
    names.OUTPUT_TOKENS: "Output tokens",
    names.REASONING_TOKENS: "… for reasoning",
    names.TIME_TO_FIRST_CHUNK: "Seconds to first chunk",
    names.MESSAGE_COUNT: "Messages sent",
    names.OFFERED_TOOLS: "Tools offered",
    names.CALLED_TOOLS: "Tools called",
    names.TEMPERATURE: "Temperature",
    names.MAX_TOKENS: "Max tokens",
    names.TOOL_CALL_ID: "Call id",
    names.USER_ID: "User",
    names.CONVERSATION_ID: "Conversation",
    names.RUN_SCOPE: "Scope",
}


def step_detail(span: Span) -> View:
    attributes = span.attributes
    facts = [[label, _plain(attributes[key])] for key, label in _FACTS.items() if key in attributes]
    if span.is_run:
        facts += [["Run id", span.run_id], ["Trace id", span.trace_id], ["Service", span.service]]
    messages = _conversation(attributes)
    laid_out = (names.SYSTEM_INSTRUCTIONS, names.INPUT_MESSAGES, names.OUTPUT_MESSAGES)
    rest = {
        key: value
        for key, value in attributes.items()
        if key not in laid_out and key != names.TOOL_DEFINITIONS
    }
    ids = {"name": span.name, "span_id": span.span_id, "trace_id": span.trace_id}
    tools = attributes.get(names.TOOL_DEFINITIONS)
    return {
        "blocks": [
            {"title": title, **_block(attributes[key])}
            for key, title in _BLOCKS.items()
            if key in attributes
        ],
        "error": _failure(span),
        "retries": [{"status": status, "wait": wait_ms} for _, wait_ms, status in retries(span)],
        "messages": messages,
        "facts": facts,
        "tools": None if tools is None else _block(tools),
        "events": [
            {
                "name": event.name,
                "at": (event.time_ns - span.start_ns) / 1e6,
                "attributes": _pairs(event.attributes),
            }
            for event in span.events
            if event.name != names.RETRY_EVENT
        ],
        "attributes": _pairs(ids) + _pairs(dict(sorted(rest.items()))),
    }


def retries(span: Span) -> list[tuple[int, float, str]]:
    """For each failed attempt: when it failed, the milliseconds waited, and its HTTP status."""
    return [
        (
            time_ns,
            milliseconds(details.get(names.RETRY_WAIT)),
            str(details.get(names.HTTP_STATUS, "")),
        )
        for name, time_ns, details in span.events
        if name == names.RETRY_EVENT
    ]


def milliseconds(seconds: object) -> float:
    return seconds * 1000 if isinstance(seconds, int | float) else 0


def _failure(span: Span) -> View | None:
    if span.error is None:
        return None
    raised = [event.attributes for event in span.events if event.name == names.EXCEPTION_EVENT]
    last = raised[-1] if raised else {}
    kind = last.get(names.EXCEPTION_TYPE) or span.attributes.get(names.ERROR_TYPE)
    return {
        "type": "" if kind in (None, "_OTHER") else str(kind),
        "message": span.error or str(last.get(names.EXCEPTION_MESSAGE, "")),
        "stack": str(last.get(names.EXCEPTION_STACKTRACE, "")).rstrip(),
    }


def _conversation(attributes: Attributes) -> list[View]:
    messages = []
    if instructions := attributes.get(names.SYSTEM_INSTRUCTIONS):
        messages.append(_message({"role": "system", "parts": parsed(instructions)}, False))
    for key, is_reply in ((names.INPUT_MESSAGES, False), (names.OUTPUT_MESSAGES, True)):
        if value := attributes.get(key):
            messages += [_message(each, is_reply) for each in _as_list(parsed(value))]
    return messages


def _message(message: Any, is_reply: bool) -> View:
    if not isinstance(message, dict):
        message = {"parts": message}
    role = message.get("role") or ("assistant" if is_reply else "input")
    parts = message["parts"] if "parts" in message else message.get("content") or message
    return {"role": str(role), "is_reply": is_reply, "parts": list(map(_part, _as_list(parts)))}


def _part(part: Any) -> View:
    match part:
        case str(text) | {"type": "text", "content": str(text)}:
            return {"text": text}
        case {"type": "reasoning", "content": str(text)}:
            return {"caption": "Reasoning", "text": text}
        case {"type": "tool_call", "name": name}:
            return {"caption": f"Calls {name}", **_block(part.get("arguments", ""))}
        case {"type": "tool_call_response", "response": response}:
            return {"caption": f"Result of {part.get('id') or 'a call'}", **_block(response)}
    return _block(part)


def parsed(value: Any) -> Any:
    """The object or array that a JSON attribute holds; any other value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return json.loads(value)  # orjson would round an integer of more than 64 bits
        except (ValueError, RecursionError):  # cut short, or never JSON
            pass
    return value


def _block(value: Any) -> View:
    value = parsed(value)
    if isinstance(value, str):
        return {"text": value}
    return {"text": json.dumps(value, indent=2, ensure_ascii=False), "is_json": True}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _plain(value: Any) -> str:
    if type(value) is float:
        return str(round(value, 3))
    return ", ".join(map(str, _as_list(value)))


def _pairs(attributes: Attributes) -> list[list[str]]:
    return [
        [key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for key, value in attributes.items()
    ]
