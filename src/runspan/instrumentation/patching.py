"""Replaces attributes of other libraries: lazily, one by one, repeatably and reversibly."""

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from runspan.guard import contain, warn_once

Wrap = Callable[[Any], Any]
"""Takes the original function, and returns its replacement."""


@dataclass(frozen=True)
class Patch:
    module: str
    target: str
    """`function` or `Class.method`."""
    wrap: Wrap
    optional: bool = False
    """Some supported versions lack the target, so its absence is no cause for a warning."""
    rebind: bool = False
    """For a function that users import by name: replace it in every module that has done so."""


@dataclass(frozen=True)
class Integration:
    """Once `trigger` has been imported, `source` is too, and its `PATCHES` are applied."""

    name: str
    trigger: str
    source: str
    listed_in: str = "PATCHES"


@dataclass
class _Applied:
    owner: Any
    name: str
    original: Any
    replacement: Any
    inherited: bool
    rebound: bool


_lock = threading.RLock()
_applied: dict[tuple[str, str, str], _Applied] = {}
_hooked: set[Integration] = set()
_wanted: set[Integration] = set()
patched: dict[str, list[str]] = {}
"""The targets in place, by integration."""
missing: dict[str, list[str]] = {}
"""The targets that the installed version lacks, by integration."""


def install(integrations: Iterable[Integration]) -> None:
    from wrapt import register_post_import_hook

    for integration in integrations:
        _wanted.add(integration)
        if integration.trigger in sys.modules and integration in _hooked:
            _apply(integration)
        elif integration not in _hooked:
            _hooked.add(integration)
            register_post_import_hook(functools.partial(_apply, integration), integration.trigger)


def uninstall() -> None:
    with _lock:
        _wanted.clear()
        patched.clear()
        for key, applied in reversed(list(_applied.items())):
            # Under another library's wrapper, ours has to stay; it checks `is_installed`.
            if vars(applied.owner).get(applied.name) is applied.replacement:
                if applied.inherited:
                    delattr(applied.owner, applied.name)
                else:
                    setattr(applied.owner, applied.name, applied.original)
                if applied.rebound:
                    _rebind(applied.replacement, applied.original)
                del _applied[key]


def is_installed() -> bool:
    return bool(_wanted)


def _apply(integration: Integration, _module: ModuleType | None = None) -> None:
    if integration not in _wanted:
        return
    try:
        patches = getattr(import_module(integration.source), integration.listed_in)
    except Exception as error:  # this runs inside the user's import statement
        contain(f"instrumenting {integration.name}", error)
        return
    done, absent = [], []
    for patch in patches:
        try:
            _replace(integration, patch)
            done.append(patch.target)
        except (ImportError, AttributeError):
            absent += [] if patch.optional else [patch.target]
        except Exception as error:
            contain(f"instrumenting {integration.name}", error)
    patched[integration.name], missing[integration.name] = done, absent
    if absent:
        warn_once(
            f"this version of {integration.name} has no {', '.join(absent)}; the rest is traced"
        )


def _replace(integration: Integration, patch: Patch) -> None:
    *path, name = patch.target.split(".")
    owner = functools.reduce(
        getattr, path, sys.modules.get(patch.module) or import_module(patch.module)
    )
    key = (integration.source, patch.module, patch.target)
    with _lock:
        if key in _applied:
            return
        original = inspect.getattr_static(owner, name)
        if isinstance(original, staticmethod | classmethod):
            replacement = type(original)(patch.wrap(original.__func__))
        else:
            replacement = patch.wrap(original)
        inherited = name not in vars(owner)
        _applied[key] = _Applied(owner, name, original, replacement, inherited, patch.rebind)
        setattr(owner, name, replacement)
        if patch.rebind:
            _rebind(original, replacement)


def _rebind(old: Any, new: Any) -> None:
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # vars() would load a lazy module
            if id(old) in map(id, list(names.values())):
                names.update({name: new for name, value in list(names.items()) if value is old})
