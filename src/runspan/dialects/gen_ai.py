"""OpenTelemetry's GenAI conventions: their older names, and those that libraries add."""

from runspan import conventions as names
from runspan.dialects.base import Dialect
from runspan.spans import Attributes

_OPERATIONS = {"completion": names.TEXT_COMPLETION, "embedding": names.EMBEDDINGS}  # OpenLLMetry's
_SIGNS_OF_A_REQUEST = ("gen_ai.system", names.INPUT_TOKENS, names.RESPONSE_MODEL)
ON_BY_DEFAULT = ("strands", "agent_framework", "gcp.vertex.agent")
"""The tracers of the frameworks that make spans without being asked to."""


def _translate(attributes: Attributes) -> Attributes:
    if attributes.get(names.OPERATION) == "invoke_workflow":
        attributes[names.OPERATION] = names.INVOKE_AGENT
    if attributes.get(names.TOOL_NAME) == "(merged tools)":  # ADK's summary of parallel calls
        attributes.pop(names.OPERATION, None)
    # The older conventions had no operation. A model alone is no sign: counting tokens has one.
    if names.REQUEST_MODEL not in attributes or attributes.keys().isdisjoint(_SIGNS_OF_A_REQUEST):
        return {}
    kind = "embedding" if "embed" in str(attributes[names.REQUEST_MODEL]) else None
    return {names.OPERATION: _OPERATIONS.get(str(attributes.get("llm.request.type", kind)), "chat")}


DIALECT = Dialect(
    markers=(names.OPERATION, names.REQUEST_MODEL, "gen_ai.system"),
    namespaces=("gen_ai.", "traceloop.", "pydantic_ai.", "gcp.vertex.agent."),
    usage=(names.USAGE_PREFIX, "llm.usage.", "operation.cost"),
    renames={
        "gen_ai.system": names.PROVIDER,
        "gen_ai.usage.prompt_tokens": names.INPUT_TOKENS,
        "gen_ai.usage.completion_tokens": names.OUTPUT_TOKENS,
        "gen_ai.usage.cache_read_input_tokens": names.CACHE_READ_TOKENS,
        "gen_ai.usage.cache_creation.input_tokens": names.CACHE_WRITE_TOKENS,
        "gen_ai.usage.cache_creation_input_tokens": names.CACHE_WRITE_TOKENS,
        "gen_ai.usage.cache_write_input_tokens": names.CACHE_WRITE_TOKENS,
        "gen_ai.usage.reasoning_tokens": names.REASONING_TOKENS,
        "gen_ai.workflow.name": names.AGENT_NAME,
        "operation.cost": names.COST_USD,
    },
    translate=_translate,
    scopes=("pydantic-ai", *ON_BY_DEFAULT),
)
