"""One file for each HTTP client, at which a model call is seen whatever SDK makes it."""

from runspan.instrumentation.patching import Integration

HTTP_CLIENTS = (
    Integration("httpx", "httpx", f"{__name__}.httpx", "patches_for"),
    Integration("httpx2", "httpx2", f"{__name__}.httpx", "patches_for"),
    Integration("requests", "requests", f"{__name__}.requests"),
    Integration("aiohttp", "aiohttp", f"{__name__}.aiohttp"),
    Integration("dspy", "dspy.clients.lm", f"{__name__}.dspy"),
)
