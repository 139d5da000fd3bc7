"""Everything that `instrument()` patches, and the import that sets each off."""

from runspan.instrumentation.clients import PROVIDERS
from runspan.instrumentation.frameworks import FRAMEWORKS
from runspan.instrumentation.patching import Integration

_HERE = "runspan.instrumentation"

PLUMBING = (
    Integration("threads", "threading", f"{_HERE}.threads"),
    Integration("opentelemetry", "opentelemetry.trace", f"{_HERE}.late_provider"),
)
INTEGRATIONS = (*PLUMBING, *PROVIDERS, *FRAMEWORKS)
