"""OpenTelemetry's flag that tells instrumentors to record nothing."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context

# Instrumentors read both keys. The API has no public name for the first.
_PLAIN_KEY = "suppress_instrumentation"
_KEY = getattr(context, "_SUPPRESS_INSTRUMENTATION_KEY", _PLAIN_KEY)


def is_suppressed() -> bool:
    return bool(context.get_current().get(_KEY))


@contextmanager
def suppressing(on: bool) -> Iterator[None]:
    token = context.attach(context.set_value(_KEY, on, context.set_value(_PLAIN_KEY, on)))
    try:
        yield
    finally:
        context.detach(token)
