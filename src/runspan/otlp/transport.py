"""What OTLP over HTTP and over gRPC share: the settings, the deadline and the receiver's reply."""

import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from importlib import metadata
from time import monotonic
from typing import Any
from urllib.parse import unquote

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from runspan.batching import NotTaken, send_deadline
from runspan.guard import warn_once
from runspan.redaction.text import BUILT_IN
from runspan.settings import otlp_setting, setting
from runspan.suppression import suppressing

USER_AGENT = f"runspan/{metadata.version('runspan')}"
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


class Endpoint(ABC):
    """The receiver of one signal. Each export is a single attempt; retrying is `Batcher`'s job."""

    protocol: str

    def __init__(self, signal: str) -> None:
        self._signal, self._address = signal, otlp_setting(signal, "ENDPOINT")
        headers = otlp_setting(signal, "HEADERS")
        self._headers, self._secrets = _headers(headers), _secrets(self._address, headers)
        self._compression = _compression(otlp_setting(signal, "COMPRESSION").lower())
        self._trusted = otlp_setting(signal, "CERTIFICATE")
        self._client_key = otlp_setting(signal, "CLIENT_KEY")
        self._client_certificate = otlp_setting(signal, "CLIENT_CERTIFICATE")
        longest = setting("OTEL_BSP_EXPORT_TIMEOUT", 30_000) / 1000
        self.timeout = min(_timeout(otlp_setting(signal, "TIMEOUT")), longest)
        # By process: a parent's connection is neither for its child to use, nor to close.
        self._connections: dict[int, Any] = {}

    @abstractmethod
    def _connect(self) -> Any:
        """A session or channel, with a `close` method."""

    @abstractmethod
    def _call(self, request: bytes, timeout: float) -> bytes:
        """The reply to one request. Raises `NotTaken`, or a subclass, for a refusal."""

    def export(self, request: bytes) -> int:
        """Send a serialised request, and return how many of its items the receiver rejected."""
        if not self._address:
            raise NotTaken("OTEL_EXPORTER_OTLP_ENDPOINT is not set")
        timeout = max(0.001, min(self.timeout, send_deadline.get() - monotonic()))
        # Or the application's HTTP and gRPC instrumentors would trace each export.
        try:
            with suppressing(True):
                reply = self._call(request, timeout)
        except NotTaken:
            raise
        except Exception as error:  # its text quotes the URL, or the header that it objects to
            cause = f"check the OTEL_EXPORTER_OTLP_* variables ({type(error).__name__})"
            raise NotTaken(cause) from None
        # Every signal's reply has this shape.
        answer = parsed(ExportTraceServiceResponse, reply).partial_success
        rejected: int = max(0, answer.rejected_spans)
        if rejected or answer.error_message:
            what = f"the OTLP endpoint {'rejected some' if rejected else 'warns of'} {self._signal}"
            warn_once(what + self._quoted(answer.error_message), key=what)
        return rejected

    def close(self) -> None:
        """Disconnect. A later export connects again."""
        if (connection := self._connections.pop(os.getpid(), None)) is not None:
            connection.close()

    def _connection(self) -> Any:
        if (connection := self._connections.get(os.getpid())) is None:
            connection = self._connections[os.getpid()] = self._connect()
        return connection

    def _provided_credentials(self, transport: str, expected: type) -> Any:
        """What the credential provider gives, if a variable names one's entry point."""
        prefix = f"OTEL_PYTHON_EXPORTER_OTLP_{transport}"
        if not (name := otlp_setting(self._signal, "CREDENTIAL_PROVIDER", prefix)):
            return None
        for entry in metadata.entry_points(group="opentelemetry_otlp_credential_provider"):
            if entry.name == name and isinstance(provided := entry.load()(), expected):
                return provided
        raise NotTaken(f"no credential provider named {name!r} gives a {expected.__name__}")

    def _quoted(self, message: str) -> str:
        """A receiver's own words, fit for a log although they may repeat our credentials."""
        masked = BUILT_IN.mask(message, 200, unlabelled=True, known=self._secrets)
        return f": {masked!r}" if message else ""


def parsed(message_type: Any, body: bytes) -> Any:
    """The message in `body`, or an empty one if a receiver sent something else."""
    try:
        return message_type.FromString(body)
    except DecodeError:
        return message_type()


def _headers(text: str) -> dict[str, str]:
    """OpenTelemetry's own parser is not used, since it logs a bad entry, credentials and all."""
    headers = {}
    for entry in filter(str.strip, text.split(",")):
        name, equals, value = map(str.strip, entry.partition("="))
        if " " not in value:  # one with a space was evidently not percent-encoded
            value = unquote(value).strip()
        if equals and _HEADER_NAME.fullmatch(name) and value.isprintable():
            headers[name.lower()] = value
        else:
            warn_once("an entry of OTEL_EXPORTER_OTLP_HEADERS is not name=value, and is left out")
    return headers


def _secrets(address: str, headers: str) -> set[str]:
    values = re.findall(r"//[^:]*:(.*)@", address) + re.findall(r"=([^&]*)", address)
    values += [entry.split("=", 1)[-1] for entry in headers.split(",")]
    return {word for value in values for word in f"{value} {unquote(value)}".split()}


def _compression(name: str) -> str | None:
    if name not in ("gzip", "deflate", "none", ""):
        warn_once("OTEL_EXPORTER_OTLP_COMPRESSION is not gzip, deflate or none, so it is ignored")
    return name if name in ("gzip", "deflate") else None


def _timeout(text: str) -> float:
    """In seconds, as OpenTelemetry for Python reads it. The specification has milliseconds."""
    with suppress(ValueError):
        if (seconds := float(text or 10)) > 0:
            return seconds
    warn_once("OTEL_EXPORTER_OTLP_TIMEOUT is not a number above 0, so it is ignored")
    return 10.0
