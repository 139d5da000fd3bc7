"""Messages, their content and tools, as Chat Completions and Responses spell them."""

from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import as_dict, as_list
from runspan.wire import shapes
from runspan.wire.exchange import tool_choice
from runspan.wire.shapes import Message, Part


def with_tool_choice(settings: dict[str, object]) -> dict[str, object]:
    """Put a `tool_choice` that is an object into words."""
    if given := settings.get(names.TOOL_CHOICE):
        choice = details_of(given)
        mode = as_dict(choice.get("allowed_tools") or choice).get("mode") or choice.get("type")
        settings[names.TOOL_CHOICE] = tool_choice(mode or given, choice.get("name"))
    return settings


def details_of(tool: object) -> dict[str, Any]:
    """A tool or tool call keeps its details under a key named for its type."""
    outer = as_dict(tool)
    return as_dict(outer.get("function") or outer.get("custom")) or outer


def call_in(call: dict[str, Any]) -> tuple[object, object, object]:
    function = details_of(call)
    return call.get("id"), function.get("name"), function.get("arguments", function.get("input"))


def tool_definition(tool: object) -> dict[str, Any]:
    inner, kind = details_of(tool), as_dict(tool).get("type", "function")
    return {
        "type": kind,
        "name": inner.get("name", kind),
        "description": inner.get("description"),
        "parameters": inner.get("parameters"),
    }


def chat_message(message: dict[str, Any]) -> Message:
    role, content = message.get("role"), message.get("content")
    if role in ("tool", "function"):
        response = content if isinstance(content, str) else content_parts(content)
        result = shapes.tool_result(message.get("tool_call_id"), response)
        return {"role": "tool", "parts": [result]}
    parts = content_parts(content)
    for call in map(as_dict, as_list(message.get("tool_calls"))):
        parts.append(shapes.tool_call(*call_in(call)))
    return {"role": role, "parts": parts, "name": message.get("name")}


def content_parts(content: object) -> list[Part]:
    """A message's content, in the spelling of Chat Completions or of Responses."""
    if isinstance(content, str):
        return [shapes.text(content)]
    return [
        shapes.text(part) if isinstance(part, str) else _part(as_dict(part))
        for part in as_list(content)
    ]


def _part(part: dict[str, Any]) -> Part:
    get, kind = part.get, str(part.get("type"))
    if kind == "thinking":  # Mistral's is itself a list of parts
        thought = get("thinking")
        texts = [thought, *(as_dict(each).get("text") for each in as_list(thought))]
        return shapes.text("".join(text for text in texts if isinstance(text, str)), "reasoning")
    if "text" in part or "refusal" in part:
        return shapes.text(get("text", get("refusal")))
    file_id = as_dict(get("file")).get("file_id") or get("file_id")
    if "image" in kind or "image_url" in part or "screenshot" in kind:
        url = get("image_url")
        return shapes.media("image", None, as_dict(url).get("url", url), file_id)
    modality = next((name for name in ("audio", "video") if name in kind), None)
    if modality or file_id or "file" in kind or "document" in kind:
        url = get("file_url") or get("document_url")
        return shapes.media(modality or "document", None, url, file_id)
    return {"type": kind}
