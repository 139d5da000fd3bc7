"""The anthropic SDK. Its cloud clients rewrite a request only after we have read it."""

from runspan.instrumentation.driver import as_boundary
from runspan.instrumentation.patching import Patch
from runspan.instrumentation.stainless import stainless_patches

_PROVIDERS = {
    "AnthropicBedrock": "aws.bedrock",
    "AnthropicBedrockMantle": "aws.bedrock",
    "AnthropicVertex": "gcp.vertex_ai",
    "AnthropicFoundry": "azure.ai.inference",
}

# The tool runner sends any exception from a tool to the model, and goes on.
PATCHES = stainless_patches("anthropic", _PROVIDERS) + [
    Patch(
        "anthropic.lib.tools._beta_runner",
        f"Base{kind}ToolRunner.{method}",
        as_boundary(),
        since="2.25",
    )
    for kind in ("Sync", "Async")
    # The last two also run tools while a reply is still streaming.
    for method in ("_generate_tool_call_response", "_run_tool", "_run_toolset_member")
]
