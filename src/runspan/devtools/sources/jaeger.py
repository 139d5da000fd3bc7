"""Fetches one trace from the Jaeger that a URL names."""

import re
from base64 import b64encode
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from runspan.devtools.sources.base import TraceError
from runspan.devtools.sources.lines import MAX_DOCUMENT_BYTES

TIMEOUT_SECONDS = 15
_TRACE = re.compile(r"(.*?)/(?:trace|api/traces|api/v3/traces)/([0-9a-fA-F]{1,32})/?")


def fetch(url: str) -> tuple[str, bytes]:
    """The trace's address without credentials, and its JSON."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    match = _TRACE.fullmatch(parts.path)
    if match is None:
        raise TraceError("give the URL of one trace in Jaeger, as in http://HOST:16686/trace/ID")
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{match[1]}/api/traces/{match[2]}"
    try:
        request = Request(address, headers={"Accept": "application/json"})
        if parts.username is not None:
            login = b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode())
            request.add_unredirected_header("Authorization", f"Basic {login.decode()}")
        with urlopen(request, timeout=TIMEOUT_SECONDS) as response:
            body: bytes = response.read(MAX_DOCUMENT_BYTES + 1)
    except HTTPError as error:
        error.close()
        problem = "Jaeger has no such trace" if error.code == 404 else f"HTTP {error.code}"
        raise TraceError(f"cannot fetch {address}: {problem}") from None
    except (OSError, HTTPException, ValueError) as error:
        raise TraceError(f"cannot fetch {address}: {getattr(error, 'reason', error)}") from None
    return address, body
