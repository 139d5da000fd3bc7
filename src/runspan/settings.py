"""The standard `OTEL_*` variables."""

import os

from runspan.guard import warn_once


def otlp_endpoint() -> str | None:
    get = os.environ.get
    return get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or get("OTEL_EXPORTER_OTLP_ENDPOINT") or None


def sdk_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def setting(variable: str, default: int, least: int = 1) -> int:
    text = os.environ.get(variable, "").strip()
    if text.isdecimal() and int(text) >= least:
        return int(text)
    if text:
        warn_once(f"{variable} is not a whole number of {least} or more, so it is ignored")
    return default
