"""Wraps functions of other libraries: lazily, repeatably, reversibly, and beside other tracers.

Our wrapper goes beneath any wrapt wrappers that are there. OpenTelemetry's instrumentors undo
theirs by removing whichever is on top, so each side can then wrap and unwrap in any order.
"""

import functools
import inspect
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from types import FunctionType, MethodType, ModuleType
from typing import Any

from runspan.guard import contain, warn_once
from runspan.process import fork_safe_lock

Wrap = Callable[[Any], Any]
"""Takes the original function, and returns its replacement."""


@dataclass(frozen=True, eq=False)
class Patch:
    """One function to wrap."""

    module: str
    target: str
    """`function` or `Class.method`."""
    wrap: Wrap
    since: str = "0"
    until: str = "9999"
    """The versions of the library that should have the target, from one and before the other."""
    rebind: bool = False
    """For a function that users import by name: replace it in every module that has done so."""


@dataclass(frozen=True)
class Integration:
    """A library's patches. Once `trigger` is imported, those listed in `source` are applied."""

    name: str
    """The library's name on PyPI, and then that of a part if it has several."""
    trigger: str
    source: str
    listed_in: str = "PATCHES"
    """A list, or a function that makes one for the module `trigger`."""


_lock = fork_safe_lock()
_hooked: set[Integration] = set()
_wanted: set[Integration] = set()
_sites: dict[tuple[Any, str, Patch], object] = {}
"""Each attribute that we wrap, by its owner, name and patch, with what it held when last seen."""
_replaced: dict[int, tuple[Any, Any]] = {}
"""By id, each function that is yet to be rebound, and its replacement. One search serves all."""

patched: dict[str, list[str]] = {}
"""The targets in place, by integration."""
missing: dict[str, list[str]] = {}
"""The targets that the installed version lacks, by integration."""


def install(integrations: Iterable[Integration]) -> None:
    from wrapt import register_post_import_hook

    for integration in integrations:
        _wanted.add(integration)
        if integration not in _hooked:
            _hooked.add(integration)
            register_post_import_hook(functools.partial(_apply, integration), integration.trigger)
        elif integration.trigger in sys.modules:
            _apply(integration)


def uninstall() -> None:
    with _lock:
        _wanted.clear()
        patched.clear()
        for site in reversed(list(_sites)):
            owner, name, patch = site
            above, value = _beneath_other_tracers(vars(owner).get(name))
            # Under a plain function of another library's, ours has to stay, and passes calls on.
            if _has_ours([ours := _function_in(value)], patch):
                _put(owner, name, above, value, ours.__wrapped__, patch)
                del _sites[site]
    _rebind()


def install_new(integrations: Iterable[Integration]) -> None:
    if new := [each for each in integrations if each not in _wanted]:
        install(new)


def is_installed() -> bool:
    return bool(_wanted)


def repair() -> None:
    """Wrap again what has been put back unwrapped, as by a mock or a tracer that has ended."""
    for (owner, name, patch), seen in list(_sites.items()) if _wanted else ():
        if owner.__dict__.get(name) is not seen:
            try:
                cover(owner, name, patch)
            except Exception as error:
                contain(f"instrumenting {patch.target}", error)
            _rebind()


def covering_instance(name: str, patch: Patch) -> Wrap:
    """For a method that calls `name`, which Logfire may have wrapped on one object before us."""

    def wrap(method: Any) -> Any:
        @functools.wraps(method)
        def covered(instance: Any, /, *args: Any, **kwargs: Any) -> Any:
            if (theirs := vars(instance).get(name)) is not None:
                if _is_librarys(layers := _layers(theirs), patch) and not _has_ours(layers, patch):
                    vars(instance)[name] = MethodType(_proxy(_as_method(theirs), patch), instance)
            return method(instance, *args, **kwargs)

        return covered

    return wrap


def _apply(integration: Integration, _module: ModuleType | None = None) -> None:
    if integration not in _wanted:
        return
    try:
        patches = _patches_of(integration)
    except Exception as error:  # this runs inside the user's import statement
        contain(f"instrumenting {integration.name}", error)
        return
    done, absent = [], []
    for patch in patches:
        *path, name = patch.target.split(".")
        try:
            module = sys.modules.get(patch.module) or import_module(patch.module)
            cover(functools.reduce(getattr, path, module), name, patch)
            done.append(patch.target)
        except (ImportError, AttributeError):
            absent += [patch.target] * _should_have(integration, patch)
        except Exception as error:
            contain(f"instrumenting {integration.name}", error)
    _rebind()
    patched[integration.name], missing[integration.name] = done, absent
    if absent:
        warn_once(
            f"this version of {integration.name} has no {', '.join(absent)}; "
            "the rest is traced, but limits and masking may miss what goes through there"
        )


@functools.cache
def _patches_of(integration: Integration) -> Any:
    listed = getattr(import_module(integration.source), integration.listed_in)
    return listed(integration.trigger) if callable(listed) else listed


def _should_have(integration: Integration, patch: Patch) -> bool:
    from importlib import metadata

    try:
        versions = metadata.version(integration.name.split()[0]), patch.since, patch.until
    except metadata.PackageNotFoundError:
        return True
    installed, since, until = ([*map(int, re.findall(r"\d+", version))] for version in versions)
    return since <= installed < until


def cover(owner: Any, name: str, patch: Patch) -> None:
    """See that calls of the attribute pass through our wrapper, once."""
    with _lock:
        top = inspect.getattr_static(owner, name)
        layers = _layers(top)
        # A later stranger may be calling our wrapper in a way that we cannot see.
        is_stranger = (owner, name, patch) in _sites and not _is_librarys(layers, patch)
        is_mock = hasattr(layers[-1], "assert_called")
        if not (is_stranger or is_mock or _has_ours(layers, patch)):
            # Another class's wrappers are that class's to keep.
            above, value = _beneath_other_tracers(top) if name in vars(owner) else (None, top)
            _put(owner, name, above, value, _proxy(_function_in(value), patch), patch)
        _sites[owner, name, patch] = vars(owner).get(name)
        # A tracer that wrapped the method on a subclass holds the original, and so would hide us.
        for subclass in _subclasses(owner) if isinstance(owner, type) else ():
            if name in vars(subclass) and _layers(vars(subclass)[name])[-1] is layers[-1]:
                cover(subclass, name, patch)


def _proxy(function: Any, patch: Patch) -> Any:
    from runspan.proxies import Proxy

    ours: Any = Proxy(function, patch.wrap(function), _wanted)
    ours.maker = patch
    return ours


def _has_ours(layers: list[Any], patch: Patch) -> bool:
    return any(getattr(layer, "maker", None) is patch for layer in layers)


def _as_method(bound: Any) -> Any:
    """A function that takes an instance first, and leaves it out of its call of `bound`."""
    return lambda _, /, *args, **kwargs: bound(*args, **kwargs)


def _is_librarys(layers: list[Any], patch: Patch) -> bool:
    """Whether the innermost function is the library's own, and not someone's replacement."""
    return str(layers[-1].__module__).split(".")[0] == patch.module.split(".")[0]


def _subclasses(kind: type) -> list[type]:
    direct: list[type] = type.__subclasses__(kind)
    return [each for below in direct for each in (below, *_subclasses(below))]


def _function_in(value: Any) -> Any:
    if type(value) is property:
        return value.fget
    return value.__func__ if type(value) in (staticmethod, classmethod) else value


def _layers(value: Any) -> list[Any]:
    """A function and each that it wraps, outermost first."""
    layers = [_function_in(value)]
    while (inner := getattr(layers[-1], "__wrapped__", None)) is not None and len(layers) < 64:
        layers.append(_function_in(inner))
    return layers


def _beneath_other_tracers(value: Any) -> tuple[Any, Any]:
    """The innermost of other libraries' wrapt wrappers, if any, and what that wraps."""
    from wrapt import BoundFunctionWrapper, FunctionWrapper

    from runspan.proxies import Proxy

    above = None
    while True:
        if isinstance(value, BoundFunctionWrapper):  # what an instrumentor puts back as it ends
            value = value._self_parent
        is_theirs = isinstance(value, FunctionWrapper) or _cells_of_instrumentor(value)
        if isinstance(value, Proxy) or not is_theirs:
            return above, value
        above, value = value, value.__wrapped__


def _cells_of_instrumentor(value: Any) -> list[Any]:
    """OpenTelemetry wraps requests in a plain function, which holds the original in its closure."""
    if type(value) is not FunctionType or "opentelemetry." not in str(
        value.__globals__.get("__name__")
    ):
        return []
    original = getattr(value, "__wrapped__", None)
    return [cell for cell in value.__closure__ or () if original and cell.cell_contents is original]


def _put(owner: Any, name: str, above: Any, old: Any, function: Any, patch: Patch) -> None:
    new = function if _function_in(old) is old else type(old)(function)
    if above is None:
        setattr(owner, name, new)
    else:
        for cell in _cells_of_instrumentor(above):
            cell.cell_contents = new
        above.__wrapped__ = new
    if patch.rebind:
        _replaced[id(old)] = old, new


def _rebind() -> None:
    """Give the replacements to each module that has imported a replaced function by name."""
    with _lock:
        replaced = _replaced.copy()
        _replaced.clear()
    for module in list(sys.modules.values()) if replaced else ():
        if issubclass(type(module), ModuleType):
            held = object.__getattribute__(module, "__dict__")  # vars() would load a lazy module
            if not replaced.keys().isdisjoint(map(id, list(held.values()))):
                for key, value in list(held.items()):
                    if id(value) in replaced:
                        held[key] = replaced[id(value)][1]
