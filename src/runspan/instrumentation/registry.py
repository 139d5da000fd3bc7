"""Everything that `instrument()` patches, and the import that sets each off."""

from runspan.budget.limits import RunLimits
from runspan.instrumentation import generated_sdks, patching
from runspan.instrumentation.clients import CLIENTS
from runspan.instrumentation.frameworks import FRAMEWORKS
from runspan.instrumentation.http import HTTP_CLIENTS
from runspan.instrumentation.patching import Integration
from runspan.instrumentation.sockets import SOCKETS
from runspan.recording import context, run_state

_HERE = "runspan.instrumentation"
OPENTELEMETRY = (
    Integration("opentelemetry-api", "opentelemetry.trace", f"{_HERE}.stand_in"),
    Integration("opentelemetry-sdk", "opentelemetry.sdk.trace", f"{_HERE}.stand_in", "SDK_PATCHES"),
)
PLUMBING = (Integration("threads", "threading", f"{_HERE}.threads"), *OPENTELEMETRY)
INTEGRATIONS = (*PLUMBING, *CLIENTS, *HTTP_CLIENTS, *SOCKETS, *FRAMEWORKS)


def instrument() -> None:
    """Patch each supported client and framework, now or when it is imported. Safe to repeat."""
    patching.install(INTEGRATIONS)
    run_state.clients_are_patched = True


def uninstrument() -> None:
    """Undo `instrument()`. Runs, tools and steps are still recorded."""
    run_state.clients_are_patched = False
    patching.uninstall()


def prepare_for_run(limits: RunLimits | None) -> None:
    """Put patches in place, or limits would stop nothing. `init()` makes its own choice."""
    if limits is not None and context.default_tracer is None and not patching.is_installed():
        instrument()
    if limits is not None:
        generated_sdks.cover()
    patching.repair()
