"""Other tracers' attributes, one file a dialect, and their translation to the standard ones."""

from collections.abc import Iterable, Mapping
from typing import Any

from runspan import conventions as names
from runspan.dialects import gen_ai, langfuse, openinference, vercel
from runspan.spans import Attributes

# The most particular first, since the first to give an attribute wins.
_DIALECTS = (openinference.DIALECT, langfuse.DIALECT, vercel.DIALECT, gen_ai.DIALECT)
_MARKERS = frozenset(marker for dialect in _DIALECTS for marker in dialect.markers)
_RENAMES = {old: new for dialect in _DIALECTS for old, new in dialect.renames.items()}
_SCOPES = tuple(scope for dialect in _DIALECTS for scope in dialect.scopes)
_NAMESPACES = tuple(prefix for dialect in _DIALECTS for prefix in dialect.namespaces)
_OPERATIONS = {*names.MODEL_OPERATIONS, names.EXECUTE_TOOL, names.INVOKE_AGENT, "invoke_workflow"}

USAGE_PREFIXES = tuple(prefix for dialect in _DIALECTS for prefix in dialect.usage)
ON_BY_DEFAULT = gen_ai.ON_BY_DEFAULT


def is_genai(attributes: Iterable[str]) -> bool:
    return not _MARKERS.isdisjoint(attributes)


def may_be_genai(name: str, scope: str, attributes: Iterable[str] | None) -> bool:
    """For a span that is starting, whose library may set the attributes afterwards."""
    if scope.startswith(_SCOPES) or name.partition(" ")[0] in _OPERATIONS:
        return True
    return attributes is not None and is_genai(attributes)


def may_hold_prompt(scope: str, keys: Iterable[str]) -> bool:
    """`keys` are the names of a span's attributes and events."""
    return scope.startswith(_SCOPES) or any(key.startswith(_NAMESPACES) for key in keys)


def translated(span_name: str, given: Mapping[str, Any]) -> Attributes:
    """A copy with the standard attributes. A count moves to its standard name, to stand once."""
    attributes = dict(given)
    for old in _RENAMES.keys() & attributes.keys():
        value = attributes.pop(old) if old.startswith(USAGE_PREFIXES) else attributes[old]
        attributes.setdefault(_RENAMES[old], value)
    for dialect in _DIALECTS:
        for name, value in dialect.translate(attributes).items():
            if value is not None:
                attributes.setdefault(name, value)
    for dialect in _DIALECTS:
        if dialect.read_name is not None:
            dialect.read_name(span_name, attributes)
    return attributes
