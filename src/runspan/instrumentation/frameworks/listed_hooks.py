from runspan.instrumentation.patching import Integration


def _parts(name: str, source: str, trigger: str, **parts: str) -> list[Integration]:
    source = f"runspan.instrumentation.frameworks.{source}"
    return [
        Integration(name, trigger, source),
        *[
            Integration(f"{name} {part.lower().replace('_', ' ')}", module, source, part)
            for part, module in parts.items()
        ],
    ]


LISTED: list[Integration] = [
    *_parts(
        "agno",
        "agno",
        "agno.agent.agent",
        TEAMS="agno.team.team",
        WORKFLOWS="agno.workflow.workflow",
        KNOWLEDGE="agno.knowledge.knowledge",
    ),
    *_parts(
        "haystack-ai",
        "haystack",
        "haystack.core.pipeline.pipeline",
        ASYNC_PIPELINES="haystack.core.pipeline.async_pipeline",
        AGENTS="haystack.components.agents.agent",
        TOOLS="haystack.tools.tool",
        TOOL_CALLING="haystack.components.agents.tool_calling",
        TOOL_INVOKER="haystack.components.tools.tool_invoker",
        FALLBACKS="haystack.components.generators.chat.fallback",
    ),
    *_parts("instructor", "instructor", "instructor.v2.core.patch"),
    *_parts("smolagents", "smolagents", "smolagents.agents"),
]
