"""Joins a tracer provider that is set after `init()`, so that its very first span is masked."""

import functools
from typing import Any

from runspan.guard import contain
from runspan.instrumentation.patching import Patch
from runspan.recording import context


def _wrap(set_provider: Any) -> Any:
    @functools.wraps(set_provider)
    def set_and_join(*args: Any, **kwargs: Any) -> None:
        set_provider(*args, **kwargs)
        try:
            if context.default_tracer is not None:
                context.default_tracer.join_provider()
        except Exception as error:
            contain("joining the tracer provider", error)

    return set_and_join


# The public setter is usually imported by name, and so is out of reach.
PATCHES = [Patch("opentelemetry.trace", "_set_tracer_provider", _wrap)]
