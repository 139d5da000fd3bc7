"""The parts of a message, and a tool's definition, as the GenAI conventions shape them."""

from typing import Any

Message = dict[str, Any]
"""`{"role": ..., "parts": [...]}`, not yet cleaned."""
Part = dict[str, Any]


def tool(name: object, description: object, parameters: object) -> dict[str, Any]:
    return {"type": "function", "name": name, "description": description, "parameters": parameters}


def text(content: object, kind: str = "text") -> Part:
    return {"type": kind, "content": content}


def tool_call(call_id: object, name: object, arguments: object) -> Part:
    """`arguments` may be an object or its JSON text."""
    return {"type": "tool_call", "id": call_id, "name": name, "arguments": arguments}


def tool_result(call_id: object, response: object) -> Part:
    return {"type": "tool_call_response", "id": call_id, "response": response}


def media(modality: str, mime_type: object = None, uri: object = None) -> Part:
    """A link is kept. Inline data never is."""
    if isinstance(uri, str) and uri[:5].lower() != "data:":
        return {"type": "uri", "modality": modality, "mime_type": mime_type, "uri": uri}
    if isinstance(uri, str):
        mime_type = mime_type or uri[5:100].partition(";")[0].partition(",")[0]
    return {
        "type": "blob",
        "modality": modality,
        "mime_type": mime_type,
        "content": f"<{modality}>",
    }
