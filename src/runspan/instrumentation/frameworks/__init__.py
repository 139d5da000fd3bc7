"""One file for each agent framework."""

from runspan.instrumentation.patching import Integration

FRAMEWORKS: tuple[Integration, ...] = ()
