"""Reads a Python object as fields or as a scalar, without running its `repr()`."""

import dataclasses
import numbers
from enum import Enum
from types import SimpleNamespace
from typing import Any

# Other classes are shown by name alone: repr() may run a query, block, or spell out a key.
_PRINTABLE_MODULES = frozenset(
    {"datetime", "decimal", "fractions", "uuid", "pathlib", "ipaddress", "zoneinfo"}
)
_ANSWERS = {
    "agents": dict.fromkeys(("RunResult", "RunResultStreaming"), "final_output"),
    "agno": dict.fromkeys(
        ("RunOutput", "TeamRunOutput", "WorkflowRunOutput", "ToolResult"), "content"
    ),
    "crewai": dict.fromkeys(("CrewOutput", "TaskOutput", "LiteAgentOutput"), "raw"),
    "smolagents": {"RunResult": "output"},
}


def answer_of(value: Any) -> Any:
    """The answer in a framework's result, which also holds its prompts; else `value` itself."""
    kind = type(value)
    if kind is dict and type(value.get("last_message")).__module__.startswith("haystack."):
        return value["last_message"].text
    field = _ANSWERS.get(kind.__module__.partition(".")[0], {}).get(kind.__name__)
    return getattr(value, field) if field else value


def fields_of(value: Any) -> dict[str, Any] | None:
    """The fields of a record type, less those that its author hid from repr()."""
    kind = type(value)
    if kind is SimpleNamespace:
        return dict(vars(value))
    if dataclasses.is_dataclass(kind):
        shown = [field.name for field in dataclasses.fields(kind) if field.repr]
    elif isinstance(fields := getattr(kind, "__pydantic_fields__", None), dict):
        shown = [name for name, field in fields.items() if field.repr]
    elif attributes := getattr(kind, "__attrs_attrs__", None):
        shown = [field.name for field in attributes if field.repr]
    else:
        return None
    # Reading through __dict__ where there is one keeps an ORM from loading a relation.
    stored = getattr(value, "__dict__", None)
    if stored:
        return {name: stored[name] for name in shown if name in stored}
    return {name: getattr(value, name, None) for name in shown}


def scalar_for(value: Any) -> object:
    kind = type(value)
    if kind.__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return str(value) if value.dtype.kind in "Mm" else value.item()  # times have no such type
    if issubclass(kind, Enum):
        return value.value
    if issubclass(kind, str):
        return str.__str__(value)
    if issubclass(kind, BaseException):
        return f"{kind.__name__}: {value}"
    if kind in (complex, range) or any(
        base.__module__.partition(".")[0] in _PRINTABLE_MODULES for base in kind.__mro__
    ):
        return str(value)
    if issubclass(kind, numbers.Integral):
        return int(value)
    if issubclass(kind, numbers.Real):
        return float(value)
    return f"<{kind.__name__}>"
