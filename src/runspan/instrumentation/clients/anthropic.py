"""The anthropic SDK. Its cloud clients rewrite a request only after we have read it."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from runspan.instrumentation.driver import around
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.stainless import stainless_patches
from runspan.recording.runs import current_run
from runspan.wire.anthropic_messages import Messages
from runspan.wire.exchange import Exchange

_PROVIDERS = {
    "AnthropicBedrock": "aws.bedrock",
    "AnthropicBedrockMantle": "aws.bedrock",
    "AnthropicVertex": "gcp.vertex_ai",
    "AnthropicFoundry": "azure.ai.inference",
}


def _exchange_for(path: str, body: Mapping[str, Any]) -> Exchange | None:
    return Messages(body) if path.endswith("/v1/messages") else None


def _keeping_refusals(*_: object) -> AbstractContextManager[None]:
    """The tool runner sends any exception from a tool to the model, and goes on."""
    return run.ledger.keeping_refusals() if (run := current_run()) else nullcontext()


PATCHES = stainless_patches("anthropic", _exchange_for, _PROVIDERS) + [
    Patch(
        "anthropic.lib.tools._beta_runner",
        f"Base{kind}ToolRunner.{method}",
        around(_keeping_refusals),
        since="2.25",
    )
    for kind in ("Sync", "Async")
    # The last two also run tools while a reply is still streaming.
    for method in ("_generate_tool_call_response", "_run_tool", "_run_toolset_member")
]
