"""The standard `OTEL_*` variables."""

import os
from collections.abc import Iterator

from runspan.guard import warn_once

_EXPORTERS = {"traces": {"otlp", "console", "none"}, "metrics": {"otlp", "none"}}
_AGGREGATION = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"


def otlp_setting(signal: str, name: str, prefix: str = "OTEL_EXPORTER_OTLP") -> str:
    """A setting for "traces" or "metrics": the signal's own variable, else the general one."""
    return _text(f"{prefix}_{signal.upper()}_{name}") or _text(f"{prefix}_{name}")


def otlp_endpoint() -> str | None:
    return otlp_setting("traces", "ENDPOINT") or None


def exporters(signal: str) -> set[str]:
    """The names in the signal's list of exporters, in lower case."""
    listed = _text(f"OTEL_{signal.upper()}_EXPORTER").lower().replace(",", " ").split()
    # otlp_proto_http and otlp_proto_grpc are the Python SDK's further names for it.
    return {name.partition("_proto_")[0] for name in listed} or {"otlp"}


def unsupported() -> Iterator[str]:
    """A sentence on each standard setting that is set, and that our own export does not obey."""
    for variable in filter(_text, ("OTEL_CONFIG_FILE", "OTEL_EXPERIMENTAL_CONFIG_FILE")):
        yield f"{variable} is not supported, so that file is not read"
    if _text(_AGGREGATION).lower() not in ("", "explicit_bucket_histogram"):
        yield f"{_AGGREGATION} is not supported, so histograms keep their explicit buckets"
    for signal, known in _EXPORTERS.items():
        for name in sorted(exporters(signal) - known):
            yield f"{name!r} in OTEL_{signal.upper()}_EXPORTER is not supported, so it is ignored"


def warn_of_unsupported() -> None:
    for sentence in unsupported():
        warn_once(sentence)


def sdk_disabled() -> bool:
    return _text("OTEL_SDK_DISABLED").lower() == "true"


def setting(variable: str, default: int, least: int = 1) -> int:
    text = _text(variable)
    if text.isdecimal() and int(text) >= least:
        return int(text)
    if text:
        warn_once(f"{variable} is not a whole number of {least} or more, so it is ignored")
    return default


def _text(variable: str) -> str:
    return os.environ.get(variable, "").strip()
