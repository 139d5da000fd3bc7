"""Exports metrics over OTLP, for an application that has no meter provider."""

import os
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from functools import partial

from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, Resource

from runspan import process
from runspan.batching import EXIT_PATIENCE_SECONDS, Batcher, NotTaken
from runspan.guard import logger
from runspan.metrics.measurements import Instrument, Meter, Series
from runspan.otlp.metrics import Aggregate, encode_metrics
from runspan.otlp.resource import DetectedResource
from runspan.otlp.sender import endpoint_for
from runspan.redaction.processor import mask_attributes
from runspan.redaction.text import BUILT_IN
from runspan.settings import setting
from runspan.spans import Attributes, Span, resource_of

_POINTS_IN_A_REQUEST = 500  # under gRPC's 4 MiB, even with the longest labels
_OFFER_AGAIN_SECONDS = 300.0

_meters: dict[object, "OtlpMetrics"] = {}


def takes_only_traces(refusal: NotTaken) -> bool:
    """Jaeger answers so. That is no fault, unless the endpoint was given for metrics."""
    no_such_service = refusal.status in (404, 405, 415, 501, "UNIMPLEMENTED")
    return no_such_service and not os.environ.get("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT")


def meter_for(resource: Resource | None, service: str | None, protocol: str) -> Meter:
    """Tracers with the same settings share their totals, however many come and go."""
    settings = frozenset(item for item in os.environ.items() if item[0].startswith("OTEL_"))
    key = (settings, resource or service, protocol)
    return _meters.get(key) or _meters.setdefault(key, OtlpMetrics(resource, service, protocol))


class OtlpMetrics(Meter):
    """Keeps the totals. Each record in its batcher only says that they are due to be sent."""

    def __init__(self, resource: Resource | None, service: str | None, protocol: str) -> None:
        self._endpoint = endpoint_for("metrics", protocol)
        self._detected = None if resource else DetectedResource()
        self._given = resource.attributes if resource else resource_of(service)
        self._interval = setting("OTEL_METRIC_EXPORT_INTERVAL", 60_000) / 1000
        temporality = os.environ.get("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "")
        self._delta = temporality.strip().lower() in ("delta", "lowmemory")
        self._users: weakref.WeakSet[object] = weakref.WeakSet()
        self._batcher: Batcher[None] = Batcher(
            self, self._send, delay=self._interval, noun="update", on_stop=self._endpoint.close
        )
        self._refused_until = 0.0
        self.start_afresh()

    def start_afresh(self) -> None:
        super().__init__()
        self._lock = threading.RLock()  # re-entrant, for a signal handler that records
        self._aggregates: list[Aggregate] = []
        self._instance = uuid.uuid4()
        self._measured = self._delivered = 0
        self._offered_at = 0.0
        self._due = False

    def new_series(self, instrument: Instrument, labels: Attributes) -> Series:
        self._aggregates.append(aggregate := Aggregate(instrument, labels, time.time_ns()))
        return aggregate.record

    def prepare(self, user: object) -> None:
        self._users.add(user)
        self._batcher.start()

    def measure(self, span: Span, agent: str | None) -> None:
        with self._lock:
            Meter.measure(self, span, agent)
            self._measured += 1
        if not self._due:
            self._schedule()

    def begin_flush(self, timeout: float) -> Callable[[], bool]:
        deadline, batcher = time.monotonic() + timeout, self._batcher
        target = self._measured
        if self._delivered >= target:
            return lambda: True
        self._schedule()
        batcher.hurry()

        def wait() -> bool:
            batcher.flush(max(0.0, deadline - time.monotonic()))
            return self._delivered >= target or time.monotonic() < self._refused_until

        return wait

    def release(self, user: object) -> Callable[[], object]:
        self._users.discard(user)
        if self._users:
            return self.begin_flush(EXIT_PATIENCE_SECONDS)
        self._batcher.hurry()
        return partial(self._close, time.monotonic())

    def _close(self, started: float) -> None:
        self._batcher.close(started)
        self._due = False

    def _schedule(self) -> None:
        self._due = True
        self._batcher.put(None, 0)

    def _send(self, _updates: list[None]) -> int:
        self._due, now = False, time.monotonic()
        changed = self._measured > self._delivered
        # Unchanged totals are repeated too, or backends would take their series to have ended.
        if now >= self._refused_until and (changed or now >= self._offered_at + self._interval):
            self._offered_at = now
            try:
                self._export()
            except NotTaken as error:
                if takes_only_traces(error):
                    logger.debug("runspan: the OTLP endpoint takes no metrics: %s", error)
                    self._refused_until = now + _OFFER_AGAIN_SECONDS
                elif changed:
                    raise
        if self._users and not self._due and not process.is_past_exit():
            self._schedule()
        return 0

    def _export(self) -> None:
        with self._lock:
            now, measured = time.time_ns(), self._measured
            readings = [(aggregate, aggregate.read(now)) for aggregate in self._aggregates]
        readings = [pair for pair in readings if pair[1].counts != pair[0].since.counts]
        resource = self._resource()
        for start in range(0, len(readings), _POINTS_IN_A_REQUEST):
            some = readings[start : start + _POINTS_IN_A_REQUEST]
            self._endpoint.export(encode_metrics(resource, some, delta=self._delta))
            if self._delta:
                for aggregate, reading in some:
                    aggregate.since = reading
        self._delivered = measured

    def _resource(self) -> Attributes:
        attributes = self._detected.attributes() if self._detected else {}
        attributes = attributes | mask_attributes(self._given, BUILT_IN)
        # Totals under one id overwrite each other, and workers inherit an id that was configured.
        given = attributes.get(SERVICE_INSTANCE_ID)
        unique = f"{given}-{self._instance.hex[:12]}" if given else str(self._instance)
        return attributes | {SERVICE_INSTANCE_ID: unique}


def _leave_totals_to_parent() -> None:
    for meter in _meters.values():
        meter.start_afresh()


process.around_fork(child=_leave_totals_to_parent)
