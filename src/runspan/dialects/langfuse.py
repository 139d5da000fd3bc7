"""Langfuse's observations."""

from runspan import conventions as names
from runspan.dialects.base import Dialect
from runspan.spans import Attributes, parsed
from runspan.usage.tokens import Usage, as_dict, count

_PREFIX = "langfuse.observation."
_OPERATIONS = {
    "generation": names.CHAT,
    "embedding": names.EMBEDDINGS,
    "tool": names.EXECUTE_TOOL,
    "retriever": names.RETRIEVAL,
    "agent": names.INVOKE_AGENT,
}


def _translate(attributes: Attributes) -> Attributes:
    def get(key: str) -> object:
        return attributes.get(_PREFIX + key)

    if (operation := _OPERATIONS.get(str(get("type")))) is None:
        return {}
    if operation == names.EXECUTE_TOOL:
        call = {names.TOOL_ARGUMENTS: get("input"), names.TOOL_RESULT: get("output")}
        return {names.OPERATION: operation, **call}
    # The details are in OpenAI's shape, or else in buckets that do not overlap.
    details = as_dict(parsed(get("usage_details")))
    usage = Usage.from_dict(details)
    if "input" in details:
        sums = [
            sum(count(tokens) or 0 for key, tokens in details.items() if side in key)
            for side in ("input", "output")
        ]
        read = details.get("input_cached_tokens", details.get("cache_read_input_tokens"))
        usage = Usage(sums[0], sums[1], count(read))
    return usage.to_attributes() | {
        names.OPERATION: operation,
        names.REQUEST_MODEL: get("model.name"),
        names.COST_USD: as_dict(parsed(get("cost_details"))).get("total"),
    }


DIALECT = Dialect(
    markers=(f"{_PREFIX}type",),
    namespaces=("langfuse.",),
    usage=(f"{_PREFIX}usage_details", f"{_PREFIX}cost_details"),
    renames={},
    translate=_translate,
    scopes=("langfuse",),
)
