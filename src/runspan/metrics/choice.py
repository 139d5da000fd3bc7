"""Chooses where a tracer's metrics go: the application's meter provider, else OTLP, else nowhere.

They come from finished spans before any sampling, so they count every call.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from typing import TYPE_CHECKING, Any

from runspan import process
from runspan.guard import RunspanError, contain, warn_once, within
from runspan.metrics.measurements import INSTRUMENTS, Instrument, Meter, Series
from runspan.otlp.sender import needing_extra
from runspan.settings import exporters, otlp_setting, sdk_disabled
from runspan.spans import Attributes

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider

_provider_meters: dict[int, Meter] = {}


def metrics_endpoint() -> str | None:
    """Where metrics go over OTLP, if anywhere. An endpoint given for traces alone gets none."""
    if sdk_disabled() or "otlp" not in exporters("metrics"):
        return None
    return otlp_setting("metrics", "ENDPOINT") or None


class MeterChoice:
    """One tracer's choice, made again if the application sets a provider late."""

    def __init__(self, *, enabled: bool) -> None:
        self.meter: Meter | None = None
        self._switched_off = not enabled or sdk_disabled() or exporters("metrics") == {"none"}
        self._endpoint = metrics_endpoint()
        self._chosen_for: tuple[object, ...] = ()

    def choose(self, traces_to: object, service: str | None) -> Meter | None:
        """`traces_to` is the application's tracer provider, if spans go there."""
        if self._switched_off:
            return None
        facts = (_global_meter_provider(), traces_to, service)
        if facts != self._chosen_for:
            meter = None
            try:
                meter = self._new_meter(*facts)
            except RunspanError as error:  # a setting, which the traces have reported too
                warn_once(str(error))
            except Exception as error:
                contain("starting metrics", error)
            # Swapped only now, so that other threads always have a meter to record into.
            before, self.meter, self._chosen_for = self.meter, meter, facts
            if before is not None and before is not meter:
                before.release(self)
        return self.meter

    def _new_meter(self, provider: Any, traces_to: object, service: str | None) -> Meter | None:
        if provider is not None:
            return _provider_meter(provider)
        if self._endpoint is None:
            return None
        with needing_extra():
            from runspan.metrics.otlp import meter_for

        # An application that exports its own traces may have chosen gRPC in code, unseen by us.
        by_grpc = traces_to is not None and self._endpoint.rstrip("/").endswith(":4317")
        protocol = "grpc" if by_grpc else "http/protobuf"
        # The traces' own resource, so that both carry the same service name.
        return meter_for(getattr(traces_to, "resource", None), service, protocol)

    def begin_flush(self, timeout: float) -> Callable[[], bool]:
        return self.meter.begin_flush(timeout) if self.meter else lambda: True

    def release(self) -> Callable[[], object]:
        return self.meter.release(self) if self.meter else lambda: None


def _global_meter_provider() -> MeterProvider | None:
    # Nobody can have set one without this module, and importing it would cost every other user.
    # Its public getter reads the environment on every call until a provider is set.
    provider = getattr(sys.modules.get("opentelemetry.metrics._internal"), "_METER_PROVIDER", None)
    return None if type(provider).__name__ == "NoOpMeterProvider" else provider


def _provider_meter(provider: MeterProvider) -> Meter:
    # Tracers share the instruments and the bound on labels. Not every provider can be hashed.
    if id(provider) not in _provider_meters:
        _provider_meters.setdefault(id(provider), _ProviderMeter(provider))
    return _provider_meters[id(provider)]


class _ProviderMeter(Meter):
    """Records through the application's provider, so that its views and readers apply."""

    is_shared = True

    def __init__(self, provider: MeterProvider) -> None:
        super().__init__()
        self._provider, self._process = provider, os.getpid()
        meter = provider.get_meter("runspan", metadata.version("runspan"))
        self._writers: dict[Instrument, Callable[..., None]] = {}
        for instrument in INSTRUMENTS:
            *identity, bounds = instrument
            if bounds is None:
                self._writers[instrument] = meter.create_counter(*identity).add
            else:
                self._writers[instrument] = meter.create_histogram(
                    *identity, explicit_bucket_boundaries_advisory=bounds
                ).record
        process.at_flush(self._flush_unless_inherited)
        process.arm(again=True)  # our open spans must be counted before the provider shuts down

    def new_series(self, instrument: Instrument, labels: Attributes) -> Series:
        write = self._writers[instrument]
        return lambda value: write(value, labels)

    def begin_flush(self, timeout: float) -> Callable[[], bool]:
        return partial(self._flush_by, time.monotonic() + timeout)

    def _flush_by(self, deadline: float) -> bool:
        flush = getattr(self._provider, "force_flush", None)
        left = max(0.0, deadline - time.monotonic())
        return flush is None or within(left, lambda: flush(min(left * 1000, 2**31)) is not False)

    def _flush_unless_inherited(self, timeout: float) -> None:
        # One that was in use before a fork holds the parent's counts, and would report them again.
        if self._process == os.getpid():
            self.begin_flush(timeout)()
