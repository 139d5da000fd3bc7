"""The openai SDK, for OpenAI, Azure and every compatible server."""

from runspan.instrumentation.stainless import stainless_patches

PATCHES = stainless_patches(
    "openai", {"AzureOpenAI": "azure.ai.openai", "BedrockOpenAI": "aws.bedrock"}
)
