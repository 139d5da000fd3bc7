"""Spans as Jaeger's API gives them, read without any of runspan's code."""

from typing import Any, NamedTuple


class JaegerSpan(NamedTuple):
    start_us: int
    duration_us: int
    name: str
    id: str
    parent_id: str | None
    service: str
    tags: dict[str, Any]

    @property
    def failed(self) -> bool:
        return self.tags.get("error") is True


def spans_of(trace: dict[str, Any]) -> list[JaegerSpan]:
    return sorted(
        JaegerSpan(
            *(span["startTime"], span["duration"], span["operationName"], span["spanID"]),
            next((reference["spanID"] for reference in span["references"]), None),
            trace["processes"][span["processID"]]["serviceName"],
            {tag["key"]: tag["value"] for tag in span["tags"]},
        )
        for span in trace["spans"]
    )


def ancestors(span: JaegerSpan, spans: list[JaegerSpan]) -> list[str | None]:
    """The names of the spans above this one, nearest first, and last the id that none has."""
    parent = next((each for each in spans if each.id == span.parent_id), None)
    return [parent.name, *ancestors(parent, spans)] if parent else [span.parent_id]
