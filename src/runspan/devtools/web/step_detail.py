"""All that one span holds, arranged for the page's detail pane.

Spans may come from any tracer, so no attribute is trusted to have its conventional shape.
"""

import json
from contextlib import suppress
from typing import Any

import orjson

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
    names.RUN_METADATA: "Metadata",
}
_FIELD_BLOCKS = {"query": "Query", "params": "Arguments", "result": "Result"}
_FIELDS_SHOWN_ELSEWHERE = ("run_id", "step_index", "latency_ms", "timestamp", "status", "tool")
_LAID_OUT = (
    *(names.SYSTEM_INSTRUCTIONS, names.TOOL_DEFINITIONS),
    *(names.INPUT_MESSAGES, names.OUTPUT_MESSAGES),
)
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
}


def step_detail(span: Span) -> View:
    attributes = span.attributes
    facts = [[label, _plain(attributes[key])] for key, label in _FACTS.items() if key in attributes]
    if span.is_run:
        known = {
            "User": attributes.get(names.USER_ID),
            "Conversation": attributes.get(names.CONVERSATION_ID),
            "Scope": attributes.get(names.RUN_SCOPE),
            "Service": span.service,
            "Run id": span.run_id,
            "Trace id": span.trace_id,
        }
        facts += [[label, str(value)] for label, value in known.items() if value]
    rest = {key: value for key, value in attributes.items() if key not in _LAID_OUT}
    ids = {"name": span.name, "span_id": span.span_id, "trace_id": span.trace_id}
    tools = attributes.get(names.TOOL_DEFINITIONS)
    raised = [event for event in span.events if event.name == names.EXCEPTION_EVENT]
    fatal = raised[-1] if raised and span.error is not None else None
    values, messages = _values(span), _conversation(attributes)
    if span.is_run:  # its messages have these at full length
        for message in messages:
            values.pop("Answer" if message["is_reply"] else "Question", None)
    return {
        "blocks": [{"title": title, **_block(value)} for title, value in values.items()],
        "error": None if span.error is None else _failure(span, fatal.attributes if fatal else {}),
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
            if event.name != names.RETRY_EVENT and event is not fatal
        ],
        "attributes": _pairs(ids) + _pairs(dict(sorted(rest.items()))),
    }


def _values(span: Span) -> dict[str, Any]:
    """By title. A flat event keeps among its fields what other spans have attributes for."""
    attributes = span.attributes
    values = {title: attributes[key] for key, title in _BLOCKS.items() if key in attributes}
    fields = _parsed(attributes.get(names.FIELDS))
    if isinstance(fields, dict):
        values |= {title: fields.pop(key) for key, title in _FIELD_BLOCKS.items() if key in fields}
        failure = ("error_type", "message") if span.error else ()
        for key in (*_FIELDS_SHOWN_ELSEWHERE, *failure):
            fields.pop(key, None)
    return values | {"Fields": fields} if fields else values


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


def _failure(span: Span, exception: Attributes) -> View:
    kind = exception.get(names.EXCEPTION_TYPE) or span.attributes.get(names.ERROR_TYPE)
    return {
        "type": "" if kind in (None, "_OTHER") else str(kind),
        "message": span.error or str(exception.get(names.EXCEPTION_MESSAGE, "")),
        "stack": str(exception.get(names.EXCEPTION_STACKTRACE, "")).rstrip(),
    }


def reply_text(span: Span) -> str:
    """What the model wrote, if that was captured."""
    replies = _conversation({names.OUTPUT_MESSAGES: span.attributes.get(names.OUTPUT_MESSAGES)})
    parts = [part for reply in replies for part in reply["parts"]]
    return " ".join(part["text"] for part in parts if part.keys() == {"text"})


def _conversation(attributes: Attributes) -> list[View]:
    given: list[tuple[Any, bool]] = []
    if instructions := attributes.get(names.SYSTEM_INSTRUCTIONS):
        given.append(({"role": "system", "parts": _parsed(instructions)}, False))
    for key, is_reply in ((names.INPUT_MESSAGES, False), (names.OUTPUT_MESSAGES, True)):
        if value := attributes.get(key):
            given += [(message, is_reply) for message in _as_list(_parsed(value))]
    tools_by_call: dict[str, object] = {}
    return [_message(message, is_reply, tools_by_call) for message, is_reply in given]


def _message(message: Any, is_reply: bool, tools_by_call: dict[str, object]) -> View:
    if not isinstance(message, dict):
        message = {"parts": message}
    role = message.get("role") or ("assistant" if is_reply else "input")
    given = message["parts"] if "parts" in message else message.get("content") or message
    parts = [_part(part, tools_by_call) for part in _as_list(given)]
    return {"role": str(role), "is_reply": is_reply, "parts": parts}


def _part(part: Any, tools_by_call: dict[str, object]) -> View:
    match part:
        case str(text) | {"type": "text", "content": str(text)}:
            return {"text": text}
        case {"type": "reasoning", "content": str(text)}:
            return {"caption": "Reasoning", "text": text}
        case {"type": "tool_call", "name": name}:
            tools_by_call[str(part.get("id"))] = name
            return {"caption": f"Calls {name}", **_block(part.get("arguments", ""))}
        case {"type": "tool_call_response", "response": response}:
            name = tools_by_call.get(str(part.get("id")), "a call")
            return {"caption": f"Result of {name}", **_block(response)}
    return _block(part)


def _parsed(value: Any) -> Any:
    """The object or array that a JSON attribute holds; any other value as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        # What is cut short, nested too deep or not Unicode stays text.
        with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
            orjson.dumps(orjson.loads(value))
            return json.loads(value)  # orjson would round an integer of more than 64 bits
    return value


def _block(value: Any) -> View:
    value = _parsed(value)
    if isinstance(value, str):
        return {"text": value}
    return {"text": json.dumps(value, indent=2, ensure_ascii=False), "is_json": True}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _plain(value: Any) -> str:
    if type(value) in (int, float):
        return f"{round(value, 3):,}"
    return ", ".join(map(str, _as_list(value)))


def _pairs(attributes: Attributes) -> list[list[str]]:
    return [
        [key, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
        for key, value in attributes.items()
    ]
