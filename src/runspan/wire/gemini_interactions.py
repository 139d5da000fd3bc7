"""The format of Gemini's Interactions API, where it asks a model and not an agent."""

from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import as_dict, as_list, count
from runspan.usage.units import Conditions, conditions_in
from runspan.wire import shapes
from runspan.wire.exchange import Prompt, prompt_of_texts, settings_in
from runspan.wire.gemini import GenerateContent
from runspan.wire.shapes import Message, Part

_SETTINGS = {
    "max_output_tokens": names.MAX_TOKENS,
    "temperature": names.TEMPERATURE,
    "top_p": names.TOP_P,
    "seed": names.SEED,
    "stop_sequences": names.STOP_SEQUENCES,
    "thinking_level": names.REASONING_LEVEL,
}
# What `generateContent` calls each.
_COUNTS = {
    "total_input_tokens": "promptTokenCount",
    "total_tool_use_tokens": "toolUsePromptTokenCount",
    "total_cached_tokens": "cachedContentTokenCount",
    "total_output_tokens": "candidatesTokenCount",
    "total_thought_tokens": "thoughtsTokenCount",
}
_DETAILS = {
    "input_tokens_by_modality": "promptTokensDetails",
    "tool_use_tokens_by_modality": "toolUsePromptTokensDetails",
    "cached_tokens_by_modality": "cacheTokensDetails",
    "output_tokens_by_modality": "candidatesTokensDetails",
}
_REASONS = {"completed": "stop", "requires_action": "tool_calls", "incomplete": "length"}
_UNFINISHED = (None, "in_progress", "queued")
_MEDIA = ("image", "audio", "video", "document")


class Interaction(GenerateContent):
    """A call of `/interactions`, whose input and output are lists of steps."""

    messages_key = "input"

    def settings(self) -> dict[str, object]:
        settings = settings_in(as_dict(self.request.get("generation_config")), _SETTINGS)
        return settings | {names.PREVIOUS_RESPONSE_ID: self.request.get("previous_interaction_id")}

    def tools(self) -> list[dict[str, Any]]:
        return [
            shapes.tool(tool.get("name"), tool.get("description"), tool.get("parameters"))
            if "name" in tool
            else {"type": tool.get("type"), "name": tool.get("type")}
            for tool in map(as_dict, as_list(self.request.get("tools")))
        ]

    def requested_under(self) -> Conditions:
        return conditions_in(service_tier=self.request.get("service_tier"))

    def prompt(self) -> Prompt:
        given = self.request.get("input")
        prompt = prompt_of_texts(given, self.request.get("system_instruction"))
        if not isinstance(given, str):
            prompt = prompt._replace(
                messages=[_message(as_dict(s)) for s in as_list(given) or [given]]
            )
        return prompt._replace(tools=self.tools())

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id = body.get("id") or self.response_id
        self.response_model = body.get("model") or self.response_model
        if steps := as_list(body.get("steps")):
            self.forget_output()
        for index, step in enumerate(steps):
            self._read_step(index, as_dict(step))
        for error in as_list(body.get("errors"))[:1]:
            self.fail(error)
        if (status := body.get("status")) in _UNFINISHED:
            return
        self.finish(_REASONS.get(str(status), status))
        if usage := as_dict(body.get("usage")):
            self._read_counts(usage, body.get("service_tier"))

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        if interaction := as_dict(chunk.get("interaction")):
            self.read_response(interaction)
        elif error := chunk.get("error"):
            self.fail(error)
        else:
            self._read_step(
                count(chunk.get("index")), as_dict(chunk.get("step") or chunk.get("delta"))
            )

    def _read_step(self, index: int | None, step: dict[str, Any]) -> None:
        if (kind := step.get("type")) in ("function_call", "arguments_delta"):
            self.add_tool_call(index, step.get("id"), step.get("name"), step.get("arguments"))
        elif kind != "user_input":
            for part in _parts(step):
                if "content" in part:
                    self.add_text(part["content"], kind=part["type"])
                else:
                    self.add_part(part, key=index)

    def _read_counts(self, usage: dict[str, Any], tier: object) -> None:
        counts = {name: usage.get(key) for key, name in _COUNTS.items()} | {"serviceTier": tier}
        for key, name in _DETAILS.items():
            counts[name] = [
                {"modality": str(each.get("modality")).upper(), "tokenCount": each.get("tokens")}
                for each in map(as_dict, as_list(usage.get(key)))
            ]
        for used in map(as_dict, as_list(usage.get("grounding_tool_count"))):
            if used.get("type") == "google_search":
                self._searches = count(used.get("count")) or 0
            else:
                self._has_unlisted_grounding |= bool(used.get("count"))
        self._read_usage(counts)


def _message(step: dict[str, Any]) -> Message:
    kind = step.get("type")
    role = "user" if kind in ("user_input", "text", *_MEDIA) else "assistant"
    return {"role": "tool" if kind == "function_result" else role, "parts": _parts(step)}


def _parts(step: dict[str, Any], text_kind: str = "text") -> list[Part]:
    """Of a step, or of one piece of its content."""
    get, kind = step.get, str(step.get("type"))
    if kind == "text":
        return [shapes.text(get("text"), text_kind)]
    if kind in _MEDIA:
        return [shapes.media(kind, get("mime_type"), get("uri"))]
    if kind == "function_call":
        return [shapes.tool_call(get("id"), get("name"), get("arguments"))]
    if kind == "function_result":
        return [shapes.tool_result(get("call_id"), shapes.without_data(get("result")))]
    if kind.endswith("_call"):
        return [shapes.hosted_call(get("id"), kind.removesuffix("_call"), get("arguments"))]
    if kind.endswith("_result"):
        return [shapes.hosted_result(get("call_id"), kind.removesuffix("_result"), get("result"))]
    content = get("content") or get("summary")
    text_kind = "reasoning" if kind.startswith("thought") else text_kind
    pieces = as_list(content) or [content] * bool(content)
    return [part for piece in pieces for part in _parts(as_dict(piece), text_kind)]
