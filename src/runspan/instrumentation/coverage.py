"""Model clients that have no patches of their own, by their names on PyPI."""

SEEN_BY_HTTP = ("azure-ai-inference", "cohere", "mistralai")
"""Those that are tested. Any other that speaks a known format over a known client is seen too."""

_GRPC = "it speaks gRPC"
_OWN_FORMAT = "its API has a format of its own"
_OWN_HTTP = "it has an HTTP client of its own"
_IN_PROCESS = "it runs models in this process"
UNSEEN = {
    "xai-sdk": _GRPC,
    "google-generativeai": f"{_GRPC}, unless transport='rest'",
    "google-cloud-aiplatform": f"{_GRPC}, unless api_transport='rest'",
    "aws-sdk-bedrock-runtime": _OWN_HTTP,
    "claude-agent-sdk": "its calls are made by another process",
    **dict.fromkeys(("replicate", "fal-client", "dashscope", "ibm-watsonx-ai", "oci"), _OWN_FORMAT),
    **dict.fromkeys(("elevenlabs", "deepgram-sdk", "assemblyai", "cartesia"), _OWN_FORMAT),
    **dict.fromkeys(("llama-cpp-python", "vllm", "transformers", "mlx-lm"), _IN_PROCESS),
}
"""Why each cannot be traced."""
