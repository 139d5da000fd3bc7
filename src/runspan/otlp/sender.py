"""Sends spans over OTLP. This module can be imported without the `otel` extra."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from runspan.guard import RunspanError
from runspan.settings import otlp_setting
from runspan.spans import Span

if TYPE_CHECKING:
    from runspan.otlp.transport import Endpoint


class OtlpSender:
    """Encodes batches of spans and offers each once. The arguments are `SpanEncoder`'s."""

    def __init__(self, scope_name: str = "runspan", *, replaying: bool = False) -> None:
        self.endpoint = endpoint_for("traces")
        from runspan.otlp.encode import SpanEncoder

        self._encoder = SpanEncoder(scope_name, replaying=replaying)

    def send(self, spans: list[Span]) -> int:
        """How many spans the receiver rejected. Raises `NotTaken` if it took none."""
        request = self._encoder.encode(spans)
        return min(self.endpoint.export(request.SerializeToString()), len(spans))

    def close(self) -> None:
        self.endpoint.close()


def endpoint_for(signal: str, default_protocol: str = "http/protobuf") -> "Endpoint":
    """The endpoint that the variables give for "traces" or "metrics". It connects on first use."""
    protocol = otlp_setting(signal, "PROTOCOL") or default_protocol
    with needing_extra():
        if protocol.lower() == "http/protobuf":
            from runspan.otlp.http import HttpEndpoint

            return HttpEndpoint(signal)
        if protocol.lower() == "grpc":
            from runspan.otlp.grpc import GrpcEndpoint

            return GrpcEndpoint(signal)
    raise RunspanError(f"the OTLP protocol is {protocol!r}; use http/protobuf or grpc")


@contextmanager
def needing_extra() -> Iterator[None]:
    """Turns a failed import into advice."""
    try:
        yield
    except ImportError:
        raise RunspanError("OTLP needs the otel extra: pip install 'runspan[otel]'") from None
