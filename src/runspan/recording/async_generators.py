"""For an async generator that drives another, and closes it."""

import sys
from collections.abc import Awaitable
from typing import Any


def first_step(source: Any) -> Awaitable[Any]:
    """`anext(source)`, after which closing `source` is up to the caller alone.

    The event loop would else close both generators at once, when they are collected or the loop
    shuts down, and whichever came second would raise "asynchronous generator is already running".
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        step: Awaitable[Any] = anext(source)
    finally:
        sys.set_asyncgen_hooks(*hooks)
    return step
