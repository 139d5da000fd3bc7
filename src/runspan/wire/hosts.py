"""Which provider answers at an address."""

import re
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import urlsplit

# The GenAI conventions' name where they have one, else the price catalogue's.
_DOMAINS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "openai.azure.com": "azure.ai.openai",
    "cognitiveservices.azure.com": "azure.ai.openai",
    "api.cognitive.microsoft.com": "azure.ai.openai",
    "services.ai.azure.com": "azure.ai.inference",
    "models.ai.azure.com": "azure.ai.inference",
    "generativelanguage.googleapis.com": "gcp.gemini",
    "api.ai21.com": "ai21",
    "baseten.co": "baseten",
    "bigmodel.cn": "zhipuai",
    "cerebras.ai": "cerebras",
    "api.cloudflare.com": "cloudflare",
    "cohere.ai": "cohere",
    "cohere.com": "cohere",
    "azuredatabricks.net": "databricks",
    "databricks.com": "databricks",
    "deepinfra.com": "deepinfra",
    "deepseek.com": "deepseek",
    "fireworks.ai": "fireworks",
    "githubcopilot.com": "github-copilot",
    "groq.com": "groq",
    "huggingface.co": "huggingface",
    "minimax.io": "minimax",
    "mistral.ai": "mistral",
    "ml.cloud.ibm.com": "ibm.watsonx.ai",
    "moonshot.ai": "moonshot_ai",
    "moonshot.cn": "moonshot_ai",
    "novita.ai": "novita",
    "api.nvidia.com": "nvidia",
    "ollama.com": "ollama_cloud",
    "openrouter.ai": "openrouter",
    "ai.cloud.ovh.net": "ovhcloud",
    "perplexity.ai": "perplexity",
    "sambanova.ai": "sambanova",
    "together.ai": "together",
    "together.xyz": "together",
    "voyageai.com": "voyageai",
    "x.ai": "x_ai",
    "z.ai": "zai",
}
_REGIONAL = {
    r"(.+\.)?bedrock-(runtime|mantle)[\w-]*\..+\.(amazonaws\.com|api\.aws)": "aws.bedrock",
    r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com": "gcp.vertex_ai",
}
_OLLAMA_PORT = 11434
_DEFAULT_PORTS = {"https": 443, "http": 80}


class Server(NamedTuple):
    """Where a request goes."""

    provider: str | None
    address: str | None = None
    port: int | None = None


@lru_cache(maxsize=128)
def server_at(url: str, otherwise: str | None = None) -> Server:
    """`otherwise` is the provider's name if the address does not tell."""
    parts = urlsplit(url)
    host, port = parts.hostname, parts.port or _DEFAULT_PORTS.get(parts.scheme)
    provider = _provider_at(host or "") or ("ollama" if port == _OLLAMA_PORT else otherwise)
    return Server(provider, host, port)


def _provider_at(host: str) -> str | None:
    for domain, provider in _DOMAINS.items():
        if f".{host}".endswith(f".{domain}"):
            return provider
    return next((name for form, name in _REGIONAL.items() if re.fullmatch(form, host)), None)
