"""One file for each model client whose patches add to what its HTTP client shows."""

from runspan.instrumentation.patching import Integration

_HUB = f"{__name__}.huggingface_hub"
CLIENTS = (
    Integration("openai", "openai", f"{__name__}.openai"),
    Integration("anthropic", "anthropic", f"{__name__}.anthropic"),
    Integration("groq", "groq", "runspan.instrumentation.stainless", "stainless_patches"),
    Integration("google-genai", "google.genai", f"{__name__}.google_genai"),
    Integration("boto3", "botocore.client", f"{__name__}.bedrock"),
    Integration("aiobotocore", "aiobotocore.client", f"{__name__}.bedrock", "ASYNC_PATCHES"),
    *(
        Integration(name, f"huggingface_hub.inference.{module}", _HUB, "patches_for")
        for name, module in (
            ("huggingface_hub", "_client"),
            ("huggingface_hub async", "_generated._async_client"),
        )
    ),
    Integration("zai-sdk", "zai.core._http_client", f"{__name__}.zai"),
    Integration("ollama", "ollama", f"{__name__}.ollama"),
    Integration("litellm", "litellm", f"{__name__}.litellm"),
    Integration("litellm messages", "litellm.messages", f"{__name__}.litellm", "MESSAGES_PATCHES"),
    Integration("litellm router", "litellm.router", f"{__name__}.litellm", "ROUTER_PATCHES"),
    Integration(
        "litellm Rust router",
        "litellm.router_rust.core",
        f"{__name__}.litellm",
        "RUST_ROUTER_PATCHES",
    ),
)
