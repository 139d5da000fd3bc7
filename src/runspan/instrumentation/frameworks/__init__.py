"""One file for each agent framework."""

from runspan.instrumentation.frameworks import listed_crew, listed_hooks, listed_spans
from runspan.instrumentation.patching import Integration


def _framework(name: str, trigger: str, source: str, **parts: str) -> list[Integration]:
    """`parts` names further lists of patches in `source`, each with the import that sets it off."""
    source = f"{__name__}.{source}"
    return [
        Integration(name, trigger, source),
        *[
            Integration(f"{name} {part.lower().replace('_', ' ')}", module, source, part)
            for part, module in parts.items()
        ],
    ]


FRAMEWORKS = (
    *listed_crew.LISTED,
    *listed_hooks.LISTED,
    *listed_spans.LISTED,
    *_framework("agentmaker", "agentmaker", "agentmaker", RAG="agentmaker.rag.retriever"),
    # langchain_core loads its parts lazily, and all of them together take seconds.
    *_framework(
        "langchain",
        "langchain_core.tools.base",
        "langchain",
        RETRIEVERS="langchain_core.retrievers",
        MIDDLEWARE="langchain.agents.middleware",
    ),
    *_framework(
        "langchain models",
        "langchain_core.language_models.chat_models",
        "langchain_models",
        TEXT="langchain_core.language_models.llms",
    ),
    *_framework(
        "langchain chains",
        "langchain_core.runnables.base",
        "langchain_chains",
        BRANCHES="langchain_core.runnables.branch",
        FALLBACKS="langchain_core.runnables.fallbacks",
        RETRIES="langchain_core.runnables.retry",
    ),
    *_framework("langgraph", "langgraph.pregel", "langgraph", TOOLS="langgraph.prebuilt.tool_node"),
    *_framework("lightagent", "LightAgent.core", "lightagent"),
    *_framework("mcp", "mcp", "mcp"),
    *_framework("openai-agents", "agents.run", "openai_agents"),
)
