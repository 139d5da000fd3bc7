"""One file for each model client: where to patch it, and which wire format each call is in."""

from runspan.instrumentation.patching import Integration

CLIENTS = (
    Integration("openai", "openai", f"{__name__}.openai"),
    Integration("anthropic", "anthropic", f"{__name__}.anthropic"),
    Integration("google-genai", "google.genai", f"{__name__}.google_genai"),
    Integration("boto3", "botocore.client", f"{__name__}.bedrock"),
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
