"""Tells which tool call a fragment in a stream of Chat Completions belongs to."""

from collections.abc import Hashable
from dataclasses import dataclass

_MAX_CALLS = 512


@dataclass(slots=True, eq=False)
class _Call:
    place: Hashable
    id: object
    name: object
    is_closed: bool = False
    """Its arguments so far end as a JSON object does."""


class CallFragments:
    """A fragment's index should tell, but servers leave it out or give all their calls the same.

    Others repeat the name with each fragment, or make up a new id for each.
    """

    def __init__(self) -> None:
        self._calls: list[_Call] = []

    def key_of(self, place: Hashable, call_id: object, name: object, arguments: object) -> Hashable:
        """The same for each fragment of one call. `place` is its choice and its index."""
        here = [call for call in reversed(self._calls) if call.place == place]
        call = next((each for each in here if call_id and each.id == call_id), None)
        call = call or next(iter(here), None)
        text = arguments.strip() if isinstance(arguments, str) else "{}" if arguments else ""
        if call is None or (name and _begins_another(call, call_id, name, text)):
            call = _Call(place, call_id, name)
            if len(self._calls) < _MAX_CALLS:
                self._calls.append(call)
        call.id, call.name = call.id or call_id, call.name or name
        call.is_closed = text.endswith("}") if text else call.is_closed
        return call


def _begins_another(call: _Call, call_id: object, name: object, arguments: str) -> bool:
    differs = any(
        old and new and old != new for old, new in ((call.id, call_id), (call.name, name))
    )
    return differs or (call.is_closed and arguments.startswith("{"))
