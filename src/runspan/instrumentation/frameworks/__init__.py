"""One file for each agent framework."""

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
    *_framework(
        "agent-framework-core",
        "agent_framework._agents",
        "agent_framework",
        CLIENTS="agent_framework._middleware",
        TOOLS="agent_framework._tools",
        WORKFLOWS="agent_framework._workflows._workflow",
        ADAPTERS="agent_framework._workflows._agent",
        FUNCTIONS="agent_framework._workflows._functional",
        VECTORS="agent_framework._vectors",
    ),
    *_framework("agentmaker", "agentmaker", "agentmaker", RAG="agentmaker.rag.retriever"),
    *_framework(
        "agno",
        "agno.agent.agent",
        "agno",
        TEAMS="agno.team.team",
        WORKFLOWS="agno.workflow.workflow",
        KNOWLEDGE="agno.knowledge.knowledge",
    ),
    *_framework("crewai", "crewai", "crewai", MEMORY="crewai.memory.unified_memory"),
    *[
        Integration(f"dspy {part}", f"dspy.{module}", f"{__name__}.dspy", "patches_for")
        for part, module in (
            ("modules", "primitives.module"),
            ("tools", "adapters.types.tool"),
            ("retrievers", "retrievers.retrieve"),
            ("embeddings", "retrievers.embeddings"),
            ("colbert", "dsp.colbertv2"),
            ("batches", "utils.parallelizer"),
            ("streams", "streaming.streamify"),
        )
    ],
    *_framework(
        "google-adk",
        "google.adk.runners",
        "adk",
        AGENTS="google.adk.agents.base_agent",
        TOOLS="google.adk.telemetry._instrumentation",
        MEMORY="google.adk.agents.context",
    ),
    *_framework(
        "haystack-ai",
        "haystack.core.pipeline.pipeline",
        "haystack",
        ASYNC_PIPELINES="haystack.core.pipeline.async_pipeline",
        AGENTS="haystack.components.agents.agent",
        TOOLS="haystack.tools.tool",
        TOOL_CALLING="haystack.components.agents.tool_calling",
        TOOL_INVOKER="haystack.components.tools.tool_invoker",
        FALLBACKS="haystack.components.generators.chat.fallback",
    ),
    *_framework("instructor", "instructor.v2.core.patch", "instructor"),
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
    *_framework("llama-index-core", "llama_index.core", "llama_index"),
    *_framework("llama-index-workflows", "workflows", "llama_workflows"),
    *_framework("mcp", "mcp", "mcp"),
    *_framework("openai-agents", "agents.run", "openai_agents"),
    *_framework("pydantic-ai-slim", "pydantic_ai.agent", "pydantic_ai"),
    *_framework("smolagents", "smolagents.agents", "smolagents"),
    *_framework("strands-agents", "strands", "strands", TEAMS="strands.multiagent"),
)
