"""The parts of a message, and a tool's definition, as the GenAI conventions shape them."""

from typing import Any

from runspan.spans import parsed
from runspan.usage.tokens import as_dict

Message = dict[str, Any]
"""`{"role": ..., "parts": [...]}`, not yet cleaned."""
Part = dict[str, Any]

_MAX_DEPTH = 8
_OPAQUE = ("encrypted_content", "encrypted_stdout", "bytes", "blob")
_WITH_DATA = ("base64", "image", "audio")


def tool(name: object, description: object, parameters: object) -> dict[str, Any]:
    return {"type": "function", "name": name, "description": description, "parameters": parameters}


def text(content: object, kind: str = "text") -> Part:
    return {"type": kind, "content": content}


def tool_call(call_id: object, name: object, arguments: object) -> Part:
    """`arguments` may be an object or its JSON text."""
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def tool_result(call_id: object, response: object) -> Part:
    return {"type": "tool_call_response", "id": call_id, "response": response}


def hosted_call(call_id: object, name: object, arguments: object) -> Part:
    """A call of a tool that the provider runs itself."""
    call = {"type": name, "arguments": without_data(parsed(arguments))}
    return {"type": "server_tool_call", "id": call_id, "name": name, "server_tool_call": call}


def hosted_result(call_id: object, name: object, response: object) -> Part:
    result = {"type": name, "response": without_data(parsed(response))}
    return {"type": "server_tool_call_response", "id": call_id, "server_tool_call_response": result}


def media(
    modality: str, mime_type: object = None, uri: object = None, file_id: object = None
) -> Part:
    """A link or a file's id is kept. Inline data never is, so a blob has no `content`.

    Backends would take any placeholder there for base64.
    """
    part = {"type": "blob", "modality": modality, "mime_type": mime_type}
    if isinstance(uri, str) and not _is_data_url(uri):
        return part | {"type": "uri", "uri": uri}
    if file_id and isinstance(file_id, str):
        return part | {"type": "file", "file_id": file_id}
    if isinstance(uri, str):
        part["mime_type"] = mime_type or uri[5:100].partition(";")[0].partition(",")[0]
    return part


def _is_data_url(text: str) -> bool:
    return text[:5].lower() == "data:"


def without_data(value: object, depth: int = _MAX_DEPTH) -> object:
    """A hosted tool's details, less their inline media and what is encrypted."""
    if isinstance(value, str):
        return None if _is_data_url(value) and ";base64," in value[:100] else value
    if isinstance(value, list | tuple):
        return [without_data(item, depth - 1) for item in value] if depth else None
    if not (fields := as_dict(value)):
        return value
    opaque = (*_OPAQUE, "data") if fields.get("type") in _WITH_DATA else _OPAQUE
    kept = [(key, item) for key, item in fields.items() if item is not None and key not in opaque]
    return {key: without_data(item, depth - 1) for key, item in kept} if depth else None
