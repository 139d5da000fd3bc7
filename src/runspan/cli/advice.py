"""What to change when an OTLP endpoint takes no spans."""

import os
import re

from runspan.batching import NotTaken
from runspan.settings import otlp_endpoint

_USUAL_PORTS = {"grpc": ":4317", "http/protobuf": ":4318"}


def with_advice(error: NotTaken, protocol: str) -> str:
    """The error's text, and then the likely remedy if there is one."""
    address = otlp_endpoint() or ""
    if protocol != "grpc" and not address.lower().startswith(("http://", "https://")):
        return "the OTLP endpoint must start with http:// or https://"
    for other, port in _USUAL_PORTS.items():
        if other != protocol and re.search(rf"{port}(/|$)", address):
            return f"{error}; port {port[1:]} usually needs OTEL_EXPORTER_OTLP_PROTOCOL={other}"
    if error.status in (401, 403, "UNAUTHENTICATED", "PERMISSION_DENIED"):
        return f"{error}; check OTEL_EXPORTER_OTLP_HEADERS"
    if error.status != 404:
        return str(error)
    if os.environ.get(name := "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        return f"{error}; {name} is used as it is, so end it in /v1/traces"
    return f"{error}; /v1/traces is added to the endpoint, so leave that out"
