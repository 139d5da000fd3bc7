"""A wrapt wrapper that calls a replacement, and is otherwise the callable that it wraps."""

from collections.abc import Callable
from types import MethodType
from typing import Any

from wrapt import FunctionWrapper


class Proxy(FunctionWrapper):  # type: ignore[type-arg]
    """Calls `replacement` in place of `original`, for as long as `enabled` is true or None.

    It binds, copies and pickles as a function does. wrapt's own wrapper refuses the last two, and
    gives a new object at each look-up, so that Logfire would take it for a rival's patch.
    """

    # Named here so that they are set on the proxy, and not on what it wraps.
    # An annotation would hide those of the function.
    maker = tool_name = tool_description = requires_confirmation = None

    def __init__(
        self,
        original: Any,
        replacement: Callable[..., Any],
        enabled: Any = None,
    ) -> None:
        super().__init__(
            original, lambda _, __, args, kwargs: replacement(*args, **kwargs), enabled
        )
        self._self_replacement = replacement
        self._self_binds = hasattr(type(original), "__get__") and not hasattr(original, "__self__")

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return MethodType(self, instance) if instance is not None and self._self_binds else self

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_named = self._self_binds and hasattr(self, "__qualname__")  # a partial is not
        return (
            self.__qualname__ if is_named else (Proxy, (self.__wrapped__, self._self_replacement))
        )

    def __copy__(self, *_: object) -> Any:
        return self

    __deepcopy__ = __copy__
