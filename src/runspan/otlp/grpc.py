"""OTLP over gRPC, with each answer read as the specification says."""

import os
import threading
import weakref
from pathlib import Path
from typing import Any
from urllib.parse import urlparse

import grpc
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status

from runspan import process
from runspan.batching import NotTaken, TooLarge, TryAgain
from runspan.otlp.transport import USER_AGENT, Endpoint, parsed
from runspan.settings import otlp_setting

_METHODS = {
    "traces": "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
    "metrics": "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
}
# A channel that shares connections also shares their back-off, which grows to two minutes.
_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.primary_user_agent", USER_AGENT))
_COMPRESSIONS = {"gzip": grpc.Compression.Gzip, "deflate": grpc.Compression.Deflate, None: None}
_RETRYABLE = {
    *("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED"),
    *("ABORTED", "OUT_OF_RANGE", "DATA_LOSS"),
}
_FORK_PATIENCE_SECONDS = 0.5

_endpoints: weakref.WeakKeyDictionary["GrpcEndpoint", None] = weakref.WeakKeyDictionary()
_held_for_fork = threading.local()


class GrpcEndpoint(Endpoint):
    """Calls the signal's `Export` method on a channel of its own."""

    protocol = "grpc"

    def __init__(self, signal: str) -> None:
        super().__init__(signal)
        self._insecure = otlp_setting(signal, "INSECURE").lower()
        self._credentials: Any = None
        self._busy = threading.RLock()
        _endpoints[self] = None

    def _connect(self) -> Any:
        url = urlparse(self._address)
        target = url.netloc.rpartition("@")[2] or self._address
        plain = self._insecure == "true" if self._insecure else url.scheme == "http"
        if plain and url.scheme not in ("https", "grpcs", "tls"):
            return grpc.insecure_channel(target, _OPTIONS, _COMPRESSIONS[self._compression])
        self._credentials = self._credentials or self._load_credentials()
        return grpc.secure_channel(
            target, self._credentials, _OPTIONS, _COMPRESSIONS[self._compression]
        )

    def _load_credentials(self) -> Any:
        if provided := self._provided_credentials("GRPC", grpc.ChannelCredentials):
            return provided
        certificate = self._client_certificate
        # gRPC needs the key apart, though it may lie in the certificate's own file.
        files = (self._trusted, certificate and (self._client_key or certificate), certificate)
        return grpc.ssl_channel_credentials(*[Path(f).read_bytes() if f else None for f in files])

    def _call(self, request: bytes, timeout: float) -> bytes:
        with self._busy:
            channel = self._connection()
            try:
                export = channel.unary_unary(_METHODS[self._signal])
                return bytes(export(request, timeout=timeout, metadata=[*self._headers.items()]))
            except grpc.RpcError as error:
                if error.code() is grpc.StatusCode.UNAVAILABLE:
                    self.close()  # or the channel would add a back-off of its own to ours
                raise self._refusal(error) from None
            except ValueError:
                if self._connections.get(os.getpid()) is channel:
                    raise
                raise TryAgain("a fork interrupted the gRPC call to the OTLP endpoint") from None

    def close(self) -> None:
        with self._busy:  # closing is gRPC work too, which a fork must not interrupt
            super().close()

    def _refusal(self, error: Any) -> NotTaken:
        code, details, delay = error.code().name, error.details() or "", _retry_delay(error)
        cause = f"the gRPC call to the OTLP endpoint ended with {code}"
        if code in _RETRYABLE or (code == "RESOURCE_EXHAUSTED" and delay is not None):
            return TryAgain(cause, delay or 0.0)
        if code == "RESOURCE_EXHAUSTED" and "large" in details:
            return TooLarge(f"{cause}: the message is too large")
        return NotTaken(cause + self._quoted(details if code == "INVALID_ARGUMENT" else ""), code)


def _retry_delay(error: Any) -> float | None:
    trailers, info = dict(error.trailing_metadata() or ()), RetryInfo()
    if "google.rpc.retryinfo-bin" in trailers:
        info = parsed(RetryInfo, trailers["google.rpc.retryinfo-bin"])
    else:  # where the Collector puts it
        details = parsed(Status, trailers.get("grpc-status-details-bin", b"")).details
        if not any(detail.Unpack(info) for detail in details):
            return None
    return float(info.retry_delay.ToNanoseconds() / 1e9)


def _pause_calls() -> None:
    """gRPC skips its own fork handling while a call is in progress, and the child's calls hang."""
    _held_for_fork.locks = held = []
    for endpoint in [alive for reference in _endpoints.keyrefs() if (alive := reference())]:
        if not endpoint._busy.acquire(timeout=_FORK_PATIENCE_SECONDS):
            Endpoint.close(endpoint)  # cancels the call, whose batch is then sent again
            if not endpoint._busy.acquire(timeout=_FORK_PATIENCE_SECONDS):
                continue
        held.append(endpoint._busy)


def _resume_calls() -> None:
    for lock in vars(_held_for_fork).pop("locks", ()):
        lock.release()


def _renew_locks() -> None:
    for endpoint in _endpoints:
        endpoint._busy = threading.RLock()


process.around_fork(before=_pause_calls, parent=_resume_calls, child=_renew_locks)
