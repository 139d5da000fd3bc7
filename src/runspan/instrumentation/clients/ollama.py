"""The ollama SDK, whose calls httpx sees. It sends a stream's request only when that is read."""

from runspan.instrumentation.patching import Patch
from runspan.instrumentation.streams import staying_in_run

PATCHES = [
    Patch("ollama", f"{client}.{method}", staying_in_run)
    for client in ("Client", "AsyncClient")
    for method in ("chat", "generate")
]
