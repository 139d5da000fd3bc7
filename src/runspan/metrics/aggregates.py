"""Running totals, and their form as OTLP data points.

The SDK's instruments are not used for OTLP: they clean and hash the labels of every measurement.
"""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

from opentelemetry.sdk.metrics import export as sdk

from runspan.metrics.measurements import Instrument
from runspan.spans import Attributes


class Reading(NamedTuple):
    time_ns: int
    total: float
    counts: tuple[int, ...]


class Aggregate:
    """One series. A counter is kept as a histogram with a single bucket."""

    __slots__ = ("_bounds", "_counts", "_total", "instrument", "labels", "since")

    def __init__(self, instrument: Instrument, labels: Attributes, start_ns: int) -> None:
        self.instrument, self.labels = instrument, labels
        self._bounds = instrument.bounds or ()
        self._counts, self._total = [0] * (len(self._bounds) + 1), 0.0
        self.since = self.read(start_ns)
        """What the next point counts from. It moves on only under delta temporality."""

    def record(self, value: float, /) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._total += value

    def read(self, time_ns: int) -> Reading:
        return Reading(time_ns, self._total, tuple(self._counts))

    def point(self, reading: Reading) -> Any:
        common = (self.labels, self.since.time_ns, reading.time_ns)
        total = reading.total - self.since.total
        if self.instrument.bounds is None:
            return sdk.NumberDataPoint(*common, total)
        counts = [now - then for now, then in zip(reading.counts, self.since.counts, strict=True)]
        extremes: Any = (None, None)  # optional in OTLP
        return sdk.HistogramDataPoint(*common, sum(counts), total, counts, self._bounds, *extremes)


def as_metrics(readings: Iterable[tuple[Aggregate, Reading]], *, delta: bool) -> list[sdk.Metric]:
    points: dict[Instrument, list[Any]] = {}
    for aggregate, reading in readings:
        points.setdefault(aggregate.instrument, []).append(aggregate.point(reading))
    temporality = sdk.AggregationTemporality["DELTA" if delta else "CUMULATIVE"]
    return [
        sdk.Metric(
            *(instrument.name, instrument.description, instrument.unit),
            sdk.Histogram(its_points, temporality)
            if instrument.bounds
            else sdk.Sum(its_points, temporality, is_monotonic=True),
        )
        for instrument, its_points in points.items()
    ]
