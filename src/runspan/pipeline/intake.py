"""Takes in another tracer's span."""

import re

import orjson

from runspan import conventions as names
from runspan.spans import Attributes, Span
from runspan.usage.prices import CATALOGUE
from runspan.usage.tokens import Usage

_KINDS = ("INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER")


def as_id(value: object) -> str | None:
    return None if value is None else str(value)


_OLDER_NAMES = {
    "gen_ai.system": names.PROVIDER,
    "gen_ai.usage.prompt_tokens": names.INPUT_TOKENS,
    "gen_ai.usage.completion_tokens": names.OUTPUT_TOKENS,
    "gen_ai.usage.cache_creation.input_tokens": names.CACHE_WRITE_TOKENS,
    "gen_ai.workflow.name": names.AGENT_NAME,
    "operation.cost": names.COST_USD,
}
_LISTS = (names.FINISH_REASONS, names.CALLED_TOOLS, names.OFFERED_TOOLS)
_IDS = (names.RUN_ID, names.ROOT_RUN_ID, names.PARENT_RUN_ID)
_TEXTS = (names.OPERATION, names.TOOL_ARGUMENTS, names.STATUS, names.STEP_TYPE, names.FIELDS)


def take_in(span: Span) -> Span:
    """Give the span the names and types that runspan's own have."""
    attributes = span.attributes
    span.end_ns = max(span.start_ns, span.end_ns)
    span.kind = span.kind if span.kind in _KINDS else _KINDS[0]
    for older, name in _OLDER_NAMES.items():
        if older in attributes:
            attributes.setdefault(name, attributes[older])
    if names.REQUEST_MODEL in attributes:
        attributes.setdefault(names.OPERATION, names.CHAT)
    if attributes.get(names.OPERATION) == "invoke_workflow":
        attributes[names.OPERATION] = names.INVOKE_AGENT
    for name in attributes.keys() & _LISTS:
        if type(listed := attributes[name]) is str and listed.startswith("["):
            listed = orjson.loads(listed)  # Jaeger has no lists
        attributes[name] = listed if type(listed) is list else [listed]
    for name in attributes.keys() & _IDS:
        attributes[name] = as_id(attributes[name])
    for name in attributes.keys() & _TEXTS:
        if type(attributes[name]) is not str:
            attributes[name] = orjson.dumps(attributes[name]).decode()
    if not _is_json_object(attributes.get(names.FIELDS, "{}")):  # cut by a backend's limit
        attributes[f"{names.FIELDS}.cut"] = attributes.pop(names.FIELDS)
    if names.RUN_ID not in attributes and names.COST_USD not in attributes:
        _add_list_price(attributes)
    _standardize_failure(span)
    return span


def _standardize_failure(span: Span) -> None:
    attributes = span.attributes
    # The conventions set `error.type` only on a failure, and some tracers set no status beside it.
    if span.error is None and not (
        names.OPERATION in attributes and attributes.get(names.ERROR_TYPE)
    ):
        return
    raised = [each.attributes for each in span.events if each.name == names.EXCEPTION_EVENT]
    last = raised[-1] if raised else {}
    kind = str(attributes.setdefault(names.ERROR_TYPE, last.get(names.EXCEPTION_TYPE, "_OTHER")))
    message = span.error or str(last.get(names.EXCEPTION_MESSAGE, ""))
    span.error = message.removeprefix(f"{kind.rpartition('.')[2]}: ")  # as Python's SDK writes it
    if re.fullmatch("[45][0-9][0-9]", kind):
        attributes.setdefault(names.HTTP_STATUS, int(kind))


def _add_list_price(attributes: Attributes) -> None:
    no_output = (
        {names.OUTPUT_TOKENS: 0} if attributes.get(names.OPERATION) == names.EMBEDDINGS else {}
    )
    usage = Usage.from_attributes(no_output | attributes)
    if attributes.get(names.OPERATION) in names.MODEL_OPERATIONS and usage.input_tokens:
        asked = (names.PROVIDER, names.RESPONSE_MODEL, names.REQUEST_MODEL)
        provider, *models = (as_id(attributes.get(name)) for name in asked)
        if (price := CATALOGUE.find(provider, *models)) and (cost := price.cost(usage)) is not None:
            attributes[names.COST_USD] = cost


def _is_json_object(text: str) -> bool:
    try:
        return type(orjson.loads(text)) is dict
    except ValueError:
        return False
