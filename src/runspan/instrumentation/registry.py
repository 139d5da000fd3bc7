"""Everything that `instrument()` patches, and the import that sets each off."""

import sys
from functools import lru_cache

from runspan.budget.limits import RunLimits
from runspan.instrumentation import patching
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
    if limits is not None and run_state.clients_are_patched:
        patching.install_new(_other_stainless_sdks(len(sys.modules)))
    patching.repair()


@lru_cache(maxsize=1)
def _other_stainless_sdks(_module_count: int) -> list[Integration]:
    """The generated SDKs that have been imported. Each would retry a refusal, and then wrap it."""
    known = {each.trigger for each in CLIENTS}
    return [
        Integration(name.partition(".")[0], name, f"{_HERE}.stainless", "refusal_patches")
        for name in list(sys.modules)
        if name.endswith("._base_client") and name.rpartition(".")[0] not in known
        if hasattr(sys.modules[name], "AsyncAPIClient")
    ]
