"""Reads the lifecycle dialect: one exported run a line, or one event a line."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain
from typing import Any

from runspan.devtools.masking import MAX_TEXT
from runspan.devtools.sources.lines import (
    DAMAGED,
    Lines,
    LineSource,
    as_id,
    as_line,
    parse,
    restore_numbers,
    spool,
    time_of,
)
from runspan.events.lifecycle_spans import to_spans
from runspan.redaction.values import Cleaner
from runspan.spans import Span
from runspan.usage.tokens import as_dict


def is_lifecycle(record: Any) -> bool:
    events = _events_in(record)
    return bool(events) and {"type", "data", "trace_id"} <= as_dict(events[0]).keys()


def _events_in(record: Any) -> list[Any]:
    exported = as_dict(record).get("events")
    return exported if type(exported) is list else [record]


def _time_of(event: Any) -> datetime | None:
    """None for anything that is no lifecycle event."""
    if type(as_dict(event).get("type")) is not str or as_id(event.get("trace_id")) is None:
        return None
    moment = time_of(event)
    return moment if moment and 1970 < moment.year < 2200 else None


class LifecycleSource(LineSource):
    """A line may hold any number of runs, so their events are copied out, one to a line."""

    format = "lifecycle"
    _spans_are_masked = True

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        self._file = spool()
        self._metadata: dict[str, tuple[int, int]] = {}
        """Where in the copy each exported run's metadata is."""
        started: dict[str, datetime] = {}
        with lines.file:
            for number, _, _, record in self._scan(lines):
                events = _events_in(record)
                times = [time for event in events if (time := _time_of(event))]
                if len(times) < len(events):
                    reason = "an event lacks its type, trace_id or ISO 8601 timestamp"
                    self._skip_line(number, reason)
                    continue
                copies = list(map(as_line, events))
                metadata = as_line(record.get("metadata")) if "events" in record else b""
                if DAMAGED in (metadata, *copies):
                    self._skip_line(number, "nested too deep")
                    continue
                keys = [as_id(event["trace_id"]) or "" for event in events]
                if metadata:  # a later export of a run replaces the earlier one
                    self._metadata |= dict.fromkeys(keys, self._copy(metadata))
                    for key in keys:
                        self._last_stretch.pop(key, None)
                for key, event, time, copy in zip(keys, events, times, copies, strict=True):
                    started.setdefault(key, time)
                    if outer := as_id(event.get("parent_trace_id")):
                        self._outer[key] = outer
                    self._add(key, *self._copy(copy))
        self._sort(started)
        self._nest()

    def _spans(self, group: str) -> Iterable[Span]:
        members = self._members(group)
        places = {key: self._metadata[key] for key in members if key in self._metadata}
        read = {place: as_dict(parse(self._bytes(*place))) for place in set(places.values())}
        metadata = {key: read[place] for key, place in places.items()}
        return to_spans(self._events(members), cleaner=Cleaner(max_len=MAX_TEXT), metadata=metadata)

    def _events(self, keys: list[str]) -> Iterator[Any]:
        for key in keys:
            for event in chain.from_iterable(self._parts(key)):
                restore_numbers(as_dict(event.get("data")))
                yield event
