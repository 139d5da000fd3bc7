"""The frameworks that have spans of their own. Each part is patched as its module is imported."""

from runspan.instrumentation.patching import Integration


def _parts(name: str, source: str, **modules: str) -> list[Integration]:
    source = f"{__package__}.{source}"
    return [
        Integration(f"{name} {part.lower()}", module, source, part)
        for part, module in modules.items()
    ]


LISTED = [
    *_parts(
        "agent-framework-core",
        "agent_framework",
        AGENTS="agent_framework._agents",
        CLIENTS="agent_framework._middleware",
        TOOLS="agent_framework._tools",
        WORKFLOWS="agent_framework._workflows._workflow",
        ADAPTERS="agent_framework._workflows._agent",
        FUNCTIONS="agent_framework._workflows._functional",
        VECTORS="agent_framework._vectors",
    ),
    *_parts(
        "google-adk",
        "adk",
        RUNNERS="google.adk.runners",
        AGENTS="google.adk.agents.base_agent",
        TOOLS="google.adk.telemetry._instrumentation",
        MEMORY="google.adk.agents.context",
    ),
    *_parts("pydantic-ai-slim", "pydantic_ai", AGENTS="pydantic_ai.agent"),
    *_parts("strands-agents", "strands", AGENTS="strands", TEAMS="strands.multiagent"),
]
