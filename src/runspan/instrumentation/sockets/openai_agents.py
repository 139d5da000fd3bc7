"""The OpenAI Agents SDK's realtime session, which waits on if a tool's result cannot be sent."""

from runspan.instrumentation.driver import as_boundary
from runspan.instrumentation.patching import Patch

PATCHES = [
    Patch(
        "agents.realtime.session",
        "RealtimeSession._complete_pending_output",
        as_boundary(),
        since="0.30",
    )
]
