"""Reads the flat dialect. Listing works on the events themselves; only a loaded run gets spans."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any

from runspan import conventions as names
from runspan.devtools.findings import examine, was_left_early
from runspan.devtools.masking import in_any_order, mask_fields, mask_name
from runspan.devtools.sources.base import drained
from runspan.devtools.sources.lines import Lines, LineSource, as_id, restore_numbers, time_of
from runspan.devtools.summary import NO_RUN, RunSummary, spending
from runspan.events.flat import Event, describe_step, span_kind
from runspan.spans import Attributes, Span

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LONGEST_MS = 1e10
_LONG_LINE_BYTES = 2**16
_NOT_FIELDS = (
    "type",
    "run_id",
    "root_run_id",
    "otel_trace_id",
    "span_id",
    "parent_span_id",
    "timestamp",
)
_TYPES = (
    *(names.LLM_CALL, names.TOOL_CALL, names.RUN_ERROR, "rag_retrieve", "memory_search"),
    *("context_block", "context_compact", "context_reduce", "summarize_failed"),
    *("index_sync_pending", "index_sync_reconcile"),
    *("rag_contextualize_failed", "rag_query_transform_failed"),
)


def is_flat(record: Any) -> bool:
    """Much JSON that is no trace has a `type`, so that alone does not settle it."""
    if type(record) is not dict or type(record.get("type")) is not str:
        return False
    return record["type"] in _TYPES or not record.keys().isdisjoint({"run_id", "span_id"})


class FlatSource(LineSource):
    format = "flat"
    _spans_are_masked = True

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines)
        self._with_long_lines: set[str] = set()
        current, first, last = "", 0, -1
        for number, start, end, event in self._scan(lines):
            if type(event) is not dict or type(event.get("type")) is not str:
                self._skip_line(number, 'not an event, since it has no "type"')
            elif event.get("run_id") == current and start == last:
                last = end
            else:
                if last >= 0:
                    self._add(current, first, last)
                current = as_id(event.get("run_id")) or as_id(event.get("otel_trace_id")) or NO_RUN
                first, last = start, end
                if "root_run_id" in event and (outer := as_id(event["root_run_id"])):
                    self._outer[current] = outer
            if end - start > _LONG_LINE_BYTES:
                self._with_long_lines.add(current)
        if last >= 0:
            self._add(current, first, last)
        self._nest()

    def _summarize(self, group: str) -> list[RunSummary]:
        if group in self._nested:
            return super()._summarize(group)
        run = None
        for events in self._parts(group):
            part = _summary(group, events)
            if group in self._with_long_lines:  # a finding keeps its event for as long as it lives
                for finding in part.findings:
                    finding.event = _masked(finding.event, set())
            if run is None:
                run = part
            else:
                run.extend(part)
        return [run] if run else []

    def _parsed(self, lines: list[bytes]) -> list[Event]:
        events = super()._parsed(lines)
        for event in events:
            if (
                type(event.get("latency_ms")) is not int
                and type(event.get("step_index")) is not int
            ):
                restore_numbers(event)
        return events

    def _spans(self, group: str) -> Iterator[Span]:
        def mask_all(known: set[str]) -> list[Span]:
            runs = (chain.from_iterable(self._parts(key)) for key in self._members(group))
            return [span for events in runs for span in run_spans(events, known)]

        return drained(in_any_order(mask_all))


def _summary(group: str, events: list[Event]) -> RunSummary:
    in_run = events[0].get("run_id") == group or as_id(events[0].get("run_id")) is not None
    failure = _failure(events)
    if not in_run and events[-1].get("status") == names.ERROR:
        failure = events[-1]
    run = RunSummary(group, examine(events, failure), "ok" if failure is None else "error")
    run.add_up(events)
    if not in_run:
        run.state = "no_run"
    if "timestamp" in events[0] and (times := _clock_times(events)):
        run.start_ns = min(times)[0]
        run.duration_ms = (max(end for _, end in times) - run.start_ns) / 1e6
    else:
        run.duration_ms = sum(map(_latency, events), 0.0)
    return run


def _latency(event: Event) -> float:
    latency = event.get("latency_ms")
    if type(latency) is int or type(latency) is float:
        return latency if 0 < latency < _LONGEST_MS else 0
    return 0


def _failure(events: list[Event]) -> Event | None:
    for event in reversed(events):
        if event["type"] == names.RUN_ERROR:
            return event
        # agentmaker's nested runs share their parent's id, so one can fail and the run go on.
        if event["type"] == names.LLM_CALL and "span_id" not in event:
            break
    return None


def _clock_times(events: list[Event]) -> list[tuple[int, int]] | None:
    """When each step started and ended, if all of them say."""
    times = []
    for event in events:
        if (moment := time_of(event)) is None:
            return None
        end_ns = (moment - _EPOCH) // _MICROSECOND * 1000
        start_ns = end_ns - round(_latency(event) * 1e6)
        if not 0 < start_ns <= end_ns < 2**63:
            return None
        times.append((start_ns, end_ns))
    return times


def _end_to_end(events: list[Event]) -> Iterator[tuple[int, int]]:
    clock = 0
    for event in events:
        yield clock, (clock := clock + round(_latency(event) * 1e6))


def _fields(event: Event) -> Event:
    return {key: value for key, value in event.items() if key not in _NOT_FIELDS}


def _masked(event: Event, known: set[str]) -> Event:
    """A copy of bounded size."""
    ids = {key: as_id(event[key]) for key in _NOT_FIELDS if key in event}
    return mask_fields(_fields(event), known) | ids | {"type": mask_name(event["type"]) or "event"}


def run_spans(steps: Iterable[Event], known: set[str]) -> list[Span]:
    """The masked spans of one run's steps, and of the run, which has no event unless it failed."""
    events = [_masked(step, known) for step in steps]
    shared: Attributes = {}
    for field, name in (("run_id", names.RUN_ID), ("root_run_id", names.ROOT_RUN_ID)):
        if given := as_id(events[0].get(field)):
            shared[name] = given
    run_id, trace_id = shared.get(names.RUN_ID), as_id(events[0].get("otel_trace_id")) or ""
    times = _clock_times(events) or list(_end_to_end(events))
    failure = _failure(events) if run_id else None
    whole = min(times)[0], max(end for _, end in times)
    attributes = shared | {names.OPERATION: names.INVOKE_AGENT}
    run = Span(names.INVOKE_AGENT, trace_id, f"run {run_id}", None, *whole, attributes)
    spans = {run.span_id: run} if run_id else {}
    for number, event in enumerate(drained(events), 1):
        start_ns, end_ns = times[number - 1]
        kind, fields = event["type"], _fields(event)
        if kind == names.LLM_CALL and was_left_early(event):
            fields["status"] = names.INTERRUPTED
        name, attributes, error = describe_step(kind, fields)
        attributes.setdefault(names.STEP_INDEX, number)
        if kind == names.LLM_CALL and (cost := spending(event)[1]) is not None:
            attributes[names.COST_USD] = cost
        if event is failure:
            del attributes[names.STEP_TYPE]
            run.attributes |= attributes
            run.error = error
            continue
        span_id = as_id(event.get("span_id"))
        if span_id is None or span_id in spans:
            span_id = f"step {number} of {run_id}"
        parent_id = as_id(event.get("parent_span_id"))
        spans[span_id] = Span(
            name, trace_id, span_id, parent_id, start_ns, end_ns, attributes | shared, error=error
        )
        spans[span_id].kind = span_kind(attributes)
    return list(spans.values())
