from runspan.instrumentation.patching import Integration

LISTED: list[Integration] = []
