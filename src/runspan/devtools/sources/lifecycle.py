"""Reads the lifecycle dialect: one exported run a line, or one event a line."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from runspan.devtools.masking import MAX_TEXT
from runspan.devtools.sources.lines import Lines, LineSource, as_id, restore_numbers, time_of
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
    format = "lifecycle"
    _spans_are_masked = True

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        started: dict[str, datetime] = {}
        for number, start, end, record in self._scan(lines):
            events = _events_in(record)
            times = [time for event in events if (time := _time_of(event))]
            if len(times) < len(events):
                self._skip_line(number, "an event lacks its type, trace_id or ISO 8601 timestamp")
                continue
            keys = [as_id(event["trace_id"]) or "" for event in events]
            for key, event, time in zip(keys, events, times, strict=True):
                started.setdefault(key, time)
                if outer := as_id(event.get("parent_trace_id")):
                    self._outer[key] = outer
            for key in set(keys):
                if "events" in record:  # a later export of a run replaces the earlier one
                    self._last_stretch.pop(key, None)
                self._add(key, start, end)
        self._sort(started)
        self._nest()

    def _spans(self, group: str) -> Iterable[Span]:
        events, metadata = [], {}
        for key in self._members(group):
            for record in self._read(key):
                events += [each for each in _events_in(record) if as_id(each["trace_id"]) == key]
                metadata[key] = as_dict(record.get("metadata"))
        for event in events:
            restore_numbers(as_dict(event.get("data")))
        return to_spans(events, cleaner=Cleaner(max_len=MAX_TEXT), metadata=metadata)
