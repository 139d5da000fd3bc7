"""Sends through the stock OTLP exporters, as the `OTEL_*` variables say."""

import logging
import math
import os
import random
import sys
import threading
import weakref
from contextvars import copy_context
from functools import partial
from importlib import import_module
from time import monotonic
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from runspan import process
from runspan.batching import NotTaken, TryAgain, send_deadline
from runspan.exporters.otlp_attempts import Attempts, current, misconfigured
from runspan.exporters.otlp_spans import SpanConverter
from runspan.guard import RunspanError, warn_once
from runspan.ids import entropy
from runspan.settings import setting
from runspan.spans import Span

__all__ = ["Endpoint", "OtlpSender", "SpanConverter"]

_PROTOCOLS = {"http/protobuf": "http", "grpc": "grpc"}
_STOCK = "opentelemetry.exporter.otlp"
_STOCK_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
}
_STOCK_MODULES = (
    f"{_STOCK}.common.http",
    f"{_STOCK}.proto.http.trace_exporter",
    f"{_STOCK}.proto.http.metric_exporter",
    f"{_STOCK}.proto.grpc.exporter",
)
_HEADER_PARSER = "opentelemetry.util.re"
_FORK_PATIENCE_SECONDS = 0.5

_endpoints: weakref.WeakKeyDictionary["Endpoint", None] = weakref.WeakKeyDictionary()
_held_for_fork = threading.local()


class Endpoint:
    """The stock exporter of one signal, "traces" or "metrics", built with `options`."""

    def __init__(
        self, signal: str, *, default_protocol: str = "http/protobuf", **options: Any
    ) -> None:
        self.protocol = (
            os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_PROTOCOL")
            or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
            or default_protocol
        ).strip()
        if (transport := _PROTOCOLS.get(self.protocol.lower())) is None:
            known = " or ".join(_PROTOCOLS)
            raise RunspanError(f"the OTLP protocol is {self.protocol!r}; use {known}")
        module, name = _STOCK_EXPORTERS[signal]
        try:
            stock = getattr(import_module(f"{_STOCK}.proto.{transport}.{module}"), name)
            build = import_module(f"runspan.exporters.otlp_{transport}").new_exporter
        except ImportError:
            raise RunspanError("OTLP needs the otel extra: pip install 'runspan[otel]'") from None
        _quieten_stock_exporters()
        self._signal, self._new_exporter = signal, partial(build, stock, signal, options)
        self._timeout = setting("OTEL_BSP_EXPORT_TIMEOUT", 30_000) / 1000
        # By process: a parent's connection is neither for its child to use, nor to close.
        self._exporters: dict[int, Any] = {}
        self._busy = threading.RLock()
        self._is_grpc = transport == "grpc"
        _endpoints[self] = None

    def export(self, data: Any, timeout: float = math.inf) -> int:
        """How many items the receiver rejected. Raises `TryAgain`, `TooLarge` or `NotTaken`."""
        deadline = min(send_deadline.get(), monotonic() + min(timeout, self._timeout))
        with self._busy:
            return copy_context().run(self._export, data, Attempts(self._signal, deadline))

    def _export(self, data: Any, attempts: Attempts) -> int:
        current.set(attempts)
        # Or the application's HTTP and gRPC instrumentors would trace each export.
        otel_context.attach(Context({otel_context._SUPPRESS_INSTRUMENTATION_KEY: True}))
        exporter, succeeded = self._exporter(), False
        try:
            succeeded = exporter.export(data).name == "SUCCESS"
        except ValueError:
            if exporter in self._exporters.values():  # else a fork has just closed its channel
                raise
        if not succeeded:
            raise attempts.failure or TryAgain("the OTLP endpoint did not take them")
        return attempts.rejected

    def _is_addressed(self) -> bool:
        scopes = (f"{self._signal.upper()}_", "")
        return any(os.environ.get(f"OTEL_EXPORTER_OTLP_{scope}ENDPOINT") for scope in scopes)

    def _exporter(self) -> Any:
        if os.getpid() not in self._exporters:
            if not self._is_addressed():  # it would fall back on localhost, which nobody asked for
                raise NotTaken("OTEL_EXPORTER_OTLP_ENDPOINT is not set")
            try:
                self._exporters[os.getpid()] = self._new_exporter()
            except Exception as error:
                raise misconfigured(error) from None
        return self._exporters[os.getpid()]

    def close(self) -> None:
        with self._busy:
            self._disconnect()

    def _disconnect(self) -> None:
        if (exporter := self._exporters.pop(os.getpid(), None)) is not None:
            exporter.shutdown()


class OtlpSender:
    def __init__(self, scope_name: str = "runspan") -> None:
        self._endpoint = Endpoint("traces")
        self.converter = SpanConverter(scope_name)

    def send(self, spans: list[Span]) -> int:
        """As `Endpoint.export`."""
        return min(self._endpoint.export(self.converter.convert(spans)), len(spans))

    def close(self) -> None:
        self._endpoint.close()


def _quieten_stock_exporters() -> None:
    """Changes nothing for the application's own exporters, which run outside our attempts."""
    for name in (*_STOCK_MODULES, _HEADER_PARSER):
        logging.getLogger(name).addFilter(_is_not_about_ours)
        if getattr(module := sys.modules.get(name), "random", None) is random:
            vars(module)["random"] = _Jitter()


def _is_not_about_ours(record: logging.LogRecord) -> bool:
    if current.get(None) is None:
        return True
    if record.name == _HEADER_PARSER:  # it would quote the entry, credentials and all
        warn_once("an entry of OTEL_EXPORTER_OTLP_HEADERS is not name=value, and is left out")
    return False


class _Jitter:
    """Each stock export draws from `random`, which would shift a seeded program's sequence."""

    def __getattr__(self, name: str) -> Any:
        return getattr(random if current.get(None) is None else entropy, name)


def _pause_grpc() -> None:
    """gRPC skips its own fork handling while a call is in progress, and the child's calls hang."""
    held: list[threading.RLock] = []
    _held_for_fork.locks = held
    for endpoint in [alive for reference in _endpoints.keyrefs() if (alive := reference())]:
        if not endpoint._is_grpc:
            continue
        if not endpoint._busy.acquire(timeout=_FORK_PATIENCE_SECONDS):
            endpoint._disconnect()  # cancels the call, whose batch is then sent again
            if not endpoint._busy.acquire(timeout=_FORK_PATIENCE_SECONDS):
                continue
        held.append(endpoint._busy)


def _resume_grpc() -> None:
    for lock in vars(_held_for_fork).pop("locks", ()):
        lock.release()


def _renew_locks() -> None:
    for endpoint in _endpoints:
        endpoint._busy = threading.RLock()


process.around_fork(before=_pause_grpc, parent=_resume_grpc, child=_renew_locks)
