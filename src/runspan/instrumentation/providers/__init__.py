"""One file for each wire format or client: it maps requests, replies and chunks, and no more."""

from runspan.instrumentation.patching import Integration

PROVIDERS = (Integration("openai", "openai", f"{__name__}.openai"),)
