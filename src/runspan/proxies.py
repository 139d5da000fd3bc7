"""A wrapt wrapper that calls a replacement, and is otherwise the callable that it wraps."""

from collections.abc import Callable
from copy import deepcopy
from pkgutil import resolve_name
from typing import Any

from wrapt import BoundFunctionWrapper, FunctionWrapper


class _BoundProxy(BoundFunctionWrapper):  # type: ignore[type-arg]
    def __reduce_ex__(self, protocol: Any) -> Any:
        if self._self_instance is None:
            return resolve_name, (f"{self.__wrapped__.__module__}:{self.__qualname__}",)
        return self.__wrapped__.__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        if self._self_instance is None:
            return self
        return getattr(deepcopy(self._self_instance, memo), self.__name__)


class Proxy(FunctionWrapper):  # type: ignore[type-arg]
    """Calls `replacement` in place of `original`, with a method's instance as its first argument.

    wrapt refuses to copy or pickle a wrapper. This one goes by name, as a function does.
    """

    __bound_function_wrapper__ = _BoundProxy
    # Named here so that they are set on the proxy, and not on what it wraps.
    maker: object = None
    tool_name = tool_description = requires_confirmation = None

    def __init__(
        self,
        original: Any,
        replacement: Callable[..., Any],
        enabled: Callable[[], bool] | None = None,
    ) -> None:
        binds = hasattr(type(original), "__get__") and not hasattr(original, "__self__")

        def call(_: Any, instance: Any, args: Any, kwargs: Any) -> Any:
            if instance is None or not binds:
                return replacement(*args, **kwargs)
            return replacement(instance, *args, **kwargs)

        super().__init__(original, call, enabled)
        self._self_replacement = replacement

    def __reduce_ex__(self, protocol: Any) -> Any:
        name = getattr(self, "__qualname__", None)  # a partial or an instance has none
        return name or (Proxy, (self.__wrapped__, self._self_replacement))

    def __copy__(self, *_: object) -> Any:
        return self

    __deepcopy__ = __copy__
