"""A model call's request and reply, as the clean attributes of its span."""

import math
from typing import Any

from runspan import conventions as names
from runspan.redaction.values import Cleaner
from runspan.spans import Attributes
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

_MAX_LISTED = 128
_MAX_CAUSES = 8
_UNSENT = {
    *("ConnectError", "ConnectTimeout", "ConnectTimeoutError", "PoolTimeout"),
    *("NewConnectionError", "ClientConnectorError", "ConnectionRefusedError"),
    *("gaierror", "SSLCertVerificationError"),
}
_STATUS_NAMES = ("code", "status")
_OPENAI_HOSTS = ("openai", "azure.ai.openai")


def request_attributes(
    exchange: Exchange, settings: dict[str, Any], server: Server, cleaner: Cleaner
) -> Attributes:
    attributes, identifier = _plain(settings, cleaner), cleaner.identifier
    attributes[names.OPERATION] = exchange.operation
    if (model := exchange.model()) and isinstance(model, str):
        attributes[names.REQUEST_MODEL] = identifier(model)
    if server.provider:
        attributes[names.PROVIDER] = identifier(server.provider)
    if exchange.openai_api and server.provider in _OPENAI_HOSTS:
        attributes[names.OPENAI_API] = exchange.openai_api
    if exchange.in_named_conversation:
        attributes.pop(names.CONVERSATION_ID, None)
    if type(guardrail := exchange.request.get("guardrailIdentifier")) is str:
        attributes[names.GUARDRAIL_ID] = identifier(guardrail)
    if server.address:
        attributes[names.SERVER_ADDRESS] = identifier(server.address)
    if server.port:
        attributes[names.SERVER_PORT] = server.port
    if exchange.is_streamed():
        attributes[names.REQUEST_STREAM] = True
    if (messages := exchange.message_count()) is not None:
        attributes[names.MESSAGE_COUNT] = messages
    if tools := exchange.offered_tools():
        attributes[names.OFFERED_TOOLS] = _texts(tools, cleaner)
    return attributes


def reply_attributes(exchange: Exchange, cleaner: Cleaner) -> Attributes:
    """All but its usage and content."""
    attributes = _plain(exchange.details, cleaner) if exchange.details else {}
    if type(exchange.response_id) is str and exchange.response_id:
        attributes[names.RESPONSE_ID] = cleaner.unique_identifier(exchange.response_id)
    if type(exchange.response_model) is str and exchange.response_model:
        attributes[names.RESPONSE_MODEL] = cleaner.identifier(exchange.response_model)
    reasons = exchange.finish_reasons
    if texts := _texts([reasons[choice] for choice in sorted(reasons, key=str)], cleaner):
        attributes[names.FINISH_REASONS] = texts
    if tools := exchange.called_tools():
        attributes[names.CALLED_TOOLS] = _texts(tools, cleaner)
    return attributes


def span_name(attributes: Attributes) -> str:
    return f"{attributes[names.OPERATION]} {attributes.get(names.REQUEST_MODEL, '')}".rstrip()


def _plain(values: dict[str, Any], cleaner: Cleaner) -> Attributes:
    """Those of `values` that are text, numbers or lists of text, and not such as `NOT_GIVEN`."""
    plain: Attributes = {}
    for name, value in values.items():
        if value is None:
            continue
        if (kind := type(value)).__module__ == "numpy":
            kind = type(value := cleaner.value(value))
        if kind is str:
            plain[name] = cleaner.identifier(value)
        elif (kind is float and math.isfinite(value)) or (kind is int and abs(value) < 2**63):
            plain[name] = float(value) if name in names.FRACTIONAL_SETTINGS else value
        elif kind is bool and name == names.PARALLEL_TOOL_CALLS:
            plain[name] = value
        elif kind in (list, tuple) and (texts := _texts(value, cleaner)):
            plain[name] = texts
    return plain


def _texts(values: Any, cleaner: Cleaner) -> tuple[str, ...]:
    return tuple([cleaner.name(value) for value in values[:_MAX_LISTED] if isinstance(value, str)])


def http_status(error: BaseException) -> int | None:
    """The status of a refused request, wherever the SDK keeps it."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        candidates = [response.get("ResponseMetadata", {}).get("HTTPStatusCode")]
    else:
        # As a property, `code` is one that aiohttp and websockets warn about.
        candidates = [getattr(each, "status_code", None) for each in (error, response)]
        candidates += map(vars(error).get, _STATUS_NAMES)
    return next((code for code in candidates if type(code) is int and 400 <= code < 600), None)


def never_connected(error: BaseException | None) -> bool:
    """Whether a request failed before any of it was sent, by what its HTTP client raised."""
    for _ in range(_MAX_CAUSES):
        if error is None or any(kind.__name__ in _UNSENT for kind in type(error).__mro__):
            return error is not None
        error = error.__cause__ or error.__context__
    return False
