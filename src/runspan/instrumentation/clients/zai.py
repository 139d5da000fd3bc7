"""Z.ai's SDK, whose calls httpx sees. It would retry a refusal, and then wrap it."""

from runspan.instrumentation.driver import as_boundary
from runspan.instrumentation.patching import Patch

PATCHES = [Patch("zai.core._http_client", "HttpClient.request", as_boundary(sealed=True))]
