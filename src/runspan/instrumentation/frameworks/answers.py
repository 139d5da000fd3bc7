"""A framework's result holds its whole conversation, instructions included. We keep the answer."""

from itertools import islice
from typing import Any

from runspan.redaction.values import MAX_DEPTH, _fields_of

_MAX_PARTS = 2000  # well over what is kept of a reply or of a tool's result
_ANSWERS = {
    "agents": dict.fromkeys(("RunResult", "RunResultStreaming"), "final_output"),
    "agno": dict.fromkeys(
        ("RunOutput", "TeamRunOutput", "WorkflowRunOutput", "ToolResult"), "content"
    ),
    "crewai": dict.fromkeys(("CrewOutput", "TaskOutput", "LiteAgentOutput"), "raw"),
    "smolagents": {"RunResult": "output"},
}


def answer_of(result: Any) -> Any:
    """`result`, or a copy of it in which each framework's result has given way to its answer."""
    parts_left, seen = _MAX_PARTS, set()

    def walk(value: Any, depth: int) -> Any:
        nonlocal parts_left
        parts_left -= 1
        if id(value) in seen:
            return "<cycle>"
        if depth > MAX_DEPTH:
            return value
        kind = type(value)  # isinstance() would wake a lazy proxy
        if field := _ANSWERS.get(kind.__module__.partition(".")[0], {}).get(kind.__name__):
            return walk(getattr(value, field), depth + 1)
        is_sequence = kind in (list, tuple)
        parts = value if is_sequence or issubclass(kind, dict) else _fields_of(value)
        if not parts:
            return value
        if parts_left <= 0:
            return f"<{kind.__name__}>"
        if kind is dict and type(value.get("last_message")).__name__ == "ChatMessage":
            return value["last_message"].text  # a Haystack agent's
        seen.add(id(value))
        changed = {}
        for key, part in islice(enumerate(parts) if is_sequence else parts.items(), parts_left):
            if (answer := walk(part, depth + 1)) is not part:
                changed[key] = answer
        seen.remove(id(value))
        if changed and is_sequence:
            return [changed.get(at, part) for at, part in enumerate(parts)]
        return {**parts, **changed} if changed else value

    return walk(result, 0)
