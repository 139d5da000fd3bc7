"""instructor, which would retry a refusal and wrap it in an error of its own. It has no spans."""

from runspan.instrumentation.driver import as_boundary, catching
from runspan.instrumentation.patching import Patch

PATCHES = [
    *[
        Patch(f"instructor.v2.core.{module}", function, as_boundary())
        for module in ("patch", "retry")  # the first has imported them by name
        for function in ("retry_sync_v2", "retry_async_v2")
    ],
    Patch("tenacity", "RetryCallState.set_exception", catching),
]
