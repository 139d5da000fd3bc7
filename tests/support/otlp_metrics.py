"""Reads the metrics that an `OtlpReceiver` was sent, as a backend would."""

from typing import Any, NamedTuple

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest

from tests.support.otlp_receiver import attributes_of


class Point(NamedTuple):
    name: str
    labels: dict
    resource: dict
    data: Any
    metric: Any


def all_points(receiver):
    bodies = [body for path, body in receiver.bodies if path.endswith("/metrics")]
    return [
        Point(metric.name, attributes_of(data), attributes_of(group.resource), data, metric)
        for body in bodies
        for group in ExportMetricsServiceRequest.FromString(body).resource_metrics
        for scope in group.scope_metrics
        for metric in scope.metrics
        for data in getattr(metric, metric.WhichOneof("data")).data_points
    ]


def latest(receiver, name):
    """The last point of each series of a metric. A series belongs to one instance."""
    points = [point for point in all_points(receiver) if point.name == name]
    series = {(p.resource["service.instance.id"], *sorted(p.labels.items())): p for p in points}
    return list(series.values())


def count_of(receiver, name):
    return sum(point.data.count for point in latest(receiver, name))
