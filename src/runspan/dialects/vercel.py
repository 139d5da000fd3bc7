"""The Vercel AI SDK. Its requests to models have standard attributes too; its tools do not."""

from runspan import conventions as names
from runspan.dialects.base import Dialect
from runspan.spans import Attributes


def _translate(attributes: Attributes) -> Attributes:
    is_tool = attributes.get("ai.operationId") == "ai.toolCall"
    return {names.OPERATION: names.EXECUTE_TOOL} if is_tool else {}


DIALECT = Dialect(
    markers=("ai.operationId",),
    namespaces=("ai.",),
    usage=("ai.usage.",),
    renames={
        "ai.toolCall.name": names.TOOL_NAME,
        "ai.toolCall.id": names.TOOL_CALL_ID,
        "ai.toolCall.args": names.TOOL_ARGUMENTS,
        "ai.toolCall.result": names.TOOL_RESULT,
    },
    translate=_translate,
)
