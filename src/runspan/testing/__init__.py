"""For testing agents: a scripted model, and a tracer that makes assertions."""

# pytest imports this package for the plugin in every suite, so its names load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from runspan.testing.scripted import ScriptedLLM
    from runspan.testing.tracer import AssertingTracer

_HOMES = {"AssertingTracer": "tracer", "ScriptedLLM": "scripted"}

__all__ = ["AssertingTracer", "ScriptedLLM"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
