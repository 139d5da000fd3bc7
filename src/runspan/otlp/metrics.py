"""Running totals, and their form as OTLP data points.

The SDK's instruments are not used for OTLP: they clean and hash the labels of every measurement.
"""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any, NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1 import metrics_pb2

from runspan.otlp.encode import VERSION, write_attributes
from runspan.redaction.repair import fit_attributes
from runspan.spans import Attributes

Instrument = tuple[str, str, str, tuple[float, ...] | None]
"""A name, a unit, a description, and a histogram's bounds or None for a counter."""


class Reading(NamedTuple):
    time_ns: int
    total: float
    counts: tuple[int, ...]


class Aggregate:
    """One series. A counter is kept as a histogram with a single bucket."""

    __slots__ = ("_bounds", "_counts", "_labels", "_total", "instrument", "since")

    def __init__(self, instrument: Instrument, labels: Attributes, start_ns: int) -> None:
        self.instrument, self._labels = instrument, fit_attributes(labels)
        self._bounds = instrument[-1] or ()
        self._counts, self._total = [0] * (len(self._bounds) + 1), 0.0
        self.since = self.read(start_ns)
        """What the next point counts from. It moves on only under delta temporality."""

    def record(self, value: float, /) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._total += value

    def read(self, time_ns: int) -> Reading:
        return Reading(time_ns, self._total, tuple(self._counts))

    def add_point(self, metric: Any, reading: Reading, temporality: int) -> None:
        total = reading.total - self.since.total
        if self._bounds:
            counts = [a - b for a, b in zip(reading.counts, self.since.counts, strict=True)]
            metric.histogram.aggregation_temporality = temporality
            point = metric.histogram.data_points.add(
                count=sum(counts), sum=total, bucket_counts=counts, explicit_bounds=self._bounds
            )
        else:
            metric.sum.aggregation_temporality, metric.sum.is_monotonic = temporality, True
            point = metric.sum.data_points.add(as_double=total)
        point.start_time_unix_nano, point.time_unix_nano = self.since.time_ns, reading.time_ns
        write_attributes(point.attributes, self._labels)


def encode_metrics(
    resource: Attributes, readings: Iterable[tuple[Aggregate, Reading]], *, delta: bool
) -> bytes:
    """A serialised export request, with one point for each reading."""
    temporality = metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE
    if delta:
        temporality = metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
    request = ExportMetricsServiceRequest()
    group = request.resource_metrics.add()
    write_attributes(group.resource.attributes, fit_attributes(resource))
    add_metric = group.scope_metrics.add(scope={"name": "runspan", "version": VERSION}).metrics.add
    metrics: dict[str, Any] = {}
    for aggregate, reading in readings:
        name, unit, description, _ = aggregate.instrument
        if name not in metrics:
            metrics[name] = add_metric(name=name, unit=unit, description=description)
        aggregate.add_point(metrics[name], reading, temporality)
    return bytes(request.SerializeToString())
