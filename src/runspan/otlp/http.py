"""OTLP over HTTP, with each answer read as the specification says."""

import encodings.idna  # noqa: F401
import netrc  # noqa: F401
import os
import time
import zlib
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from http.client import responses

import requests
from google.rpc.status_pb2 import Status

from runspan.batching import NotTaken, TooLarge, TryAgain
from runspan.otlp.transport import USER_AGENT, Endpoint, parsed

# idna and netrc are imported above because a first request would import them on our thread, and
# a fork at that moment leaves the child's import lock held for ever.

_RETRYABLE = (429, 502, 503, 504)
_ZLIB_FORMATS = {"gzip": 31, "deflate": 15}


class HttpEndpoint(Endpoint):
    """Posts protobuf through a `requests` session."""

    protocol = "http/protobuf"

    def __init__(self, signal: str) -> None:
        super().__init__(signal)
        whole_url = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT", "").strip()
        self._url = whole_url or f"{self._address.removesuffix('/')}/v1/{signal}"

    def _connect(self) -> requests.Session:
        return self._provided_credentials("HTTP", requests.Session) or requests.Session()

    def _call(self, request: bytes, timeout: float) -> bytes:
        headers = {"content-type": "application/x-protobuf", "user-agent": USER_AGENT}
        if self._compression:
            request = zlib.compress(request, wbits=_ZLIB_FORMATS[self._compression])
            headers["content-encoding"] = self._compression
        certificate = self._client_certificate
        try:
            # Nothing is set on the session, which a credential provider may share with others.
            response = self._connection().post(
                self._url,
                data=request,
                headers=headers | self._headers,
                timeout=timeout,
                verify=self._trusted or None,
                cert=(certificate, self._client_key or None) if certificate else None,
                allow_redirects=False,  # one would take our headers to a host that nobody chose
            )
        except requests.exceptions.SSLError:
            raise TryAgain("the TLS handshake with the OTLP endpoint failed") from None
        except requests.Timeout:
            raise TryAgain("the OTLP endpoint did not answer in time") from None
        except (requests.ConnectionError, requests.exceptions.ChunkedEncodingError):
            raise TryAgain("the connection to the OTLP endpoint failed") from None
        return self._reply(response)

    def _reply(self, response: requests.Response) -> bytes:
        status, content_type = response.status_code, response.headers.get("content-type", "")
        reply = response.content if "protobuf" in content_type else b""
        if 200 <= status < 300:
            if response.content and "text/html" in content_type:
                raise NotTaken("the OTLP endpoint answered with a web page: check its port")
            return reply
        cause = f"the OTLP endpoint answered {status} {responses.get(status, '')}".strip()
        if status in _RETRYABLE:
            raise TryAgain(cause, _retry_after(response.headers.get("retry-after", "").strip()))
        # The Collector answers 400 to a body over its limit.
        if status == 413 or (status == 400 and b"too large" in response.content):
            raise TooLarge(cause)
        details = parsed(Status, reply).message if status == 400 else ""
        raise NotTaken(cause + self._quoted(details), status)


def _retry_after(header: str) -> float:
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(header)
        return max(0.0, mktime_tz(date) - time.time() if date else float(header))
    return 0.0
