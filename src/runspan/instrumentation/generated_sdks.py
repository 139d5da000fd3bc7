"""SDKs that Stainless generated, and that are not known by name. Each would retry a refusal."""

import sys
from functools import lru_cache

from runspan.instrumentation import patching
from runspan.instrumentation.patching import Integration
from runspan.recording import run_state

_KNOWN = ("openai.", "anthropic.", "groq.")


def cover() -> None:
    """Let a refusal out of those that have been imported."""
    if run_state.clients_are_patched:
        patching.install_new(_imported(len(sys.modules)))


@lru_cache(maxsize=1)
def _imported(_module_count: int) -> list[Integration]:
    return [
        Integration(name.partition(".")[0], name, f"{__package__}.stainless", "refusal_patches")
        for name, module in list(sys.modules.items())
        if name.endswith("._base_client") and not name.startswith(_KNOWN)
        if hasattr(module, "AsyncAPIClient")
    ]
