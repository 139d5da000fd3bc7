"""The stock OTLP/HTTP exporter, with each answer read as the specification says."""

import encodings.idna  # noqa: F401
import netrc  # noqa: F401
import os
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from http.client import responses
from typing import Any

import requests
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import _common
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from runspan.batching import NotTaken, TooLarge, TryAgain
from runspan.exporters.otlp_attempts import current, misconfigured, quoted

# idna and netrc are imported above because a first request would import them on our thread, and
# a fork at that moment leaves the child's import lock held for ever.

_RETRYABLE = (429, 502, 503, 504)
_CREDENTIAL_PROVIDER = "OTEL_PYTHON_EXPORTER_OTLP_HTTP_{}CREDENTIAL_PROVIDER"


def new_exporter(stock: Any, signal: str, options: dict[str, Any]) -> Any:
    session: Any = None
    variable: Any = _CREDENTIAL_PROVIDER.format(f"{signal.upper()}_")
    if os.environ.get(variable) or os.environ.get(_CREDENTIAL_PROVIDER.format("")):
        session = _common._load_session_from_envvar(variable)
    session = session or requests.Session()
    session.request = partial(_request, type(session).request, session)
    return stock(session=session, **options)


def _request(request: Any, *args: Any, **options: Any) -> Any:
    if (attempts := current.get(None)) is None:  # a credential provider shares its session
        return request(*args, **options)
    # A redirect would take our headers to a host that nobody configured.
    options.update(timeout=attempts.timeout(options.get("timeout")), allow_redirects=False)
    try:
        response = request(*args, **options)
    except Exception as error:
        attempts.failed(_unanswered(error))
        raise
    if (refusal := _refusal(response)) is not None:
        attempts.failed(refusal, response.status_code)
    else:  # every signal answers in this shape
        answer = _parsed(ExportTraceServiceResponse(), response).partial_success
        attempts.accepted(answer.rejected_spans, answer.error_message)
    return response


def _unanswered(error: Exception) -> NotTaken:
    kinds = requests.exceptions
    if isinstance(error, kinds.SSLError):
        return TryAgain("the TLS handshake with the OTLP endpoint failed")
    if isinstance(error, kinds.Timeout):
        return TryAgain("the OTLP endpoint did not answer in time")
    if isinstance(error, kinds.ConnectionError | kinds.ChunkedEncodingError):
        return TryAgain("the connection to the OTLP endpoint failed")
    return misconfigured(error)


def _refusal(response: requests.Response) -> NotTaken | None:
    status = response.status_code
    if 200 <= status < 300:
        if response.content and "text/html" in response.headers.get("content-type", ""):
            return NotTaken("the OTLP endpoint answered with a web page: check its port")
        return None
    cause = f"the OTLP endpoint answered {status} {responses.get(status, '')}".strip()
    if status in _RETRYABLE:
        return TryAgain(cause, _retry_after(response.headers.get("retry-after", "").strip()))
    # The Collector answers 400 to a body over its limit.
    if status == 413 or (status == 400 and b"too large" in response.content):
        return TooLarge(cause)
    return NotTaken(cause + quoted(_parsed(Status(), response).message if status == 400 else ""))


def _parsed(message: Any, response: requests.Response) -> Any:
    if "protobuf" in response.headers.get("content-type", ""):
        with suppress(DecodeError):
            return message.FromString(response.content)
    return message


def _retry_after(header: str) -> float:
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time() if date else float(header))
    return 0.0
