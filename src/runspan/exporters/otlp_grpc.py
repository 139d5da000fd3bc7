"""The stock OTLP/gRPC exporter, with each answer read as the specification says."""

from functools import cache, partial
from typing import Any

from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from grpc import RpcError, StatusCode

from runspan.batching import NotTaken, TooLarge, TryAgain
from runspan.exporters.otlp_attempts import current, quoted

_RETRYABLE = (
    StatusCode.CANCELLED,
    StatusCode.DEADLINE_EXCEEDED,
    StatusCode.ABORTED,
    StatusCode.OUT_OF_RANGE,
    StatusCode.UNAVAILABLE,
    StatusCode.DATA_LOSS,
)


def new_exporter(stock: Any, signal: str, options: dict[str, Any]) -> Any:
    # A channel that shares connections also shares their back-off, which grows to two minutes.
    own_connection = (("grpc.use_local_subchannel_pool", 1),)
    return _watched(stock)(channel_options=own_connection, **options)


@cache
def _watched(stock: Any) -> Any:
    class Watched(stock):  # type: ignore[misc]
        def _initialize_channel_and_stub(self) -> None:
            super()._initialize_channel_and_stub()
            self._client.Export = partial(_export, self._client.Export)

    return Watched


def _export(export: Any, *args: Any, **options: Any) -> Any:
    attempts = current.get()
    options["timeout"] = attempts.timeout(options.get("timeout"))
    try:
        response = export(*args, **options)
    except RpcError as error:
        attempts.failed(_refusal(error), error.code().name)
        raise
    answer = response.partial_success
    rejected = getattr(answer, "rejected_spans", 0) or getattr(answer, "rejected_data_points", 0)
    attempts.accepted(rejected, answer.error_message)
    return response


def _refusal(error: Any) -> NotTaken:
    code, details, delay = error.code(), error.details() or "", _retry_delay(error)
    cause = f"the gRPC call to the OTLP endpoint ended with {code.name}"
    if code in _RETRYABLE or (code is StatusCode.RESOURCE_EXHAUSTED and delay is not None):
        return TryAgain(cause, delay or 0.0)
    if code is StatusCode.RESOURCE_EXHAUSTED and "large" in details:
        return TooLarge(f"{cause}: the message is too large")
    return NotTaken(cause + quoted(details if code is StatusCode.INVALID_ARGUMENT else ""))


def _retry_delay(error: Any) -> float | None:
    trailers, info = dict(error.trailing_metadata() or ()), RetryInfo()
    if "google.rpc.retryinfo-bin" in trailers:
        info.ParseFromString(trailers["google.rpc.retryinfo-bin"])
    else:  # where the Collector puts it, and the stock exporter does not look
        details = Status.FromString(trailers.get("grpc-status-details-bin", b"")).details
        if not any(detail.Unpack(info) for detail in details):
            return None
    return float(info.retry_delay.ToNanoseconds() / 1e9)
