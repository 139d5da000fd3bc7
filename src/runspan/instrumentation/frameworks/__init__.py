"""One file for each agent framework."""

from runspan.instrumentation.patching import Integration

FRAMEWORKS = tuple(
    Integration(name, trigger, f"{__name__}.{source}")
    for name, trigger, source in (
        ("agentmaker", "agentmaker", "agentmaker"),
        ("langchain", "langchain_core", "langchain"),
        ("langchain middleware", "langchain.agents.middleware._retry", "langchain_middleware"),
        ("langgraph", "langgraph.pregel", "langgraph"),
        ("langgraph tools", "langgraph.prebuilt.tool_node", "langgraph_tools"),
        ("lightagent", "LightAgent.core", "lightagent"),
        ("mcp", "mcp", "mcp"),
        ("openai-agents", "agents.run", "openai_agents"),
    )
)
