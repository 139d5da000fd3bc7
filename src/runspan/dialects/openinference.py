"""OpenInference, which Phoenix's instrumentors write."""

from runspan import conventions as names
from runspan.dialects.base import Dialect
from runspan.spans import Attributes, parsed
from runspan.usage.tokens import as_dict

_KIND = "openinference.span.kind"
# By kind: the operation, and what its `input.value` and `output.value` are.
_KINDS = {
    "LLM": (names.CHAT, None, None),
    "EMBEDDING": (names.EMBEDDINGS, None, None),
    "TOOL": (names.EXECUTE_TOOL, names.TOOL_ARGUMENTS, names.TOOL_RESULT),
    "RETRIEVER": (names.RETRIEVAL, names.RETRIEVAL_QUERY, None),
    "AGENT": (names.INVOKE_AGENT, names.RUN_QUERY, names.RUN_REPLY),
}


def _translate(attributes: Attributes) -> Attributes:
    get = attributes.get
    if (kind := _KINDS.get(str(get(_KIND)))) is None:
        return {}
    operation, asked, answered = kind
    # The model's name is that of the reply, once there is one.
    model = get("llm.model_name") or get("embedding.model_name")
    settings = as_dict(parsed(get("llm.invocation_parameters")))
    reason = get("llm.finish_reason")
    found = {
        names.OPERATION: operation,
        names.PROVIDER: get("llm.provider") or get("llm.system"),
        names.REQUEST_MODEL: settings.get("model") or model,
        names.RESPONSE_MODEL: model,
        names.FINISH_REASONS: reason and (reason,),
        names.TOOL_NAME: get("tool.name"),
        names.AGENT_NAME: get("agent.name"),
        names.CONVERSATION_ID: get("session.id"),
    }
    values = ((asked, get("input.value")), (answered, get("output.value")))
    return found | {name: value for name, value in values if name}


def _read_name(span_name: str, attributes: Attributes) -> None:
    """Its spans are named for a method: `weather.acall`, `OpenAI.chat`."""
    kind, (subject, _, method) = attributes.get(_KIND), span_name.rpartition(".")
    if kind == "TOOL" and method in ("__call__", "acall", "run"):
        attributes.setdefault(names.TOOL_NAME, subject)
    elif kind == "LLM" and method == "_prepare_chat_with_tools":  # LlamaIndex's; it sends nothing
        attributes.pop(names.OPERATION, None)


DIALECT = Dialect(
    markers=(_KIND,),
    namespaces=("openinference.", "llm.", "input.value", "output.value"),
    usage=("llm.token_count.", "llm.cost."),
    renames={
        "llm.token_count.prompt": names.INPUT_TOKENS,
        "llm.token_count.completion": names.OUTPUT_TOKENS,
        "llm.token_count.prompt_details.cache_read": names.CACHE_READ_TOKENS,
        "llm.token_count.prompt_details.cache_write": names.CACHE_WRITE_TOKENS,
        "llm.token_count.completion_details.reasoning": names.REASONING_TOKENS,
        "llm.cost.total": names.COST_USD,
    },
    translate=_translate,
    scopes=("openinference.",),
    read_name=_read_name,
)
