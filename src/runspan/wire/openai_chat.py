"""OpenAI's Chat Completions format, which most other servers speak too."""

import re
from typing import Any

from runspan import conventions as names
from runspan.usage.prices import Conditions
from runspan.usage.tokens import Usage, as_dict, as_list, count, positive_counts
from runspan.wire import shapes
from runspan.wire.exchange import (
    JSON_STRING,
    Exchange,
    Prompt,
    Skimming,
    conditions_in,
    prompt_of_texts,
    settings_in,
)
from runspan.wire.shapes import Message, Part

SAMPLING = {
    "temperature": names.TEMPERATURE,
    "top_p": names.TOP_P,
    "top_k": names.TOP_K,
    "frequency_penalty": names.FREQUENCY_PENALTY,
    "presence_penalty": names.PRESENCE_PENALTY,
    "seed": names.SEED,
    "stop": names.STOP_SEQUENCES,
}
_SETTINGS = SAMPLING | {
    "max_tokens": names.MAX_TOKENS,
    "max_completion_tokens": names.MAX_TOKENS,
    "n": names.CHOICE_COUNT,
    "reasoning_effort": names.REASONING_LEVEL,
    "service_tier": names.REQUEST_SERVICE_TIER,
}
OUTPUT_TYPES = {"text": "text", "json_object": "json", "json_schema": "json"}


class OpenAIExchange(Exchange):
    """What all of OpenAI's endpoints have in common."""

    def requested_under(self) -> Conditions:
        return _tier(self.request)

    def read_envelope(self, body: dict[str, Any]) -> None:
        get = body.get
        self.response_id = get("id") or self.response_id
        self.response_model = get("model") or self.response_model
        if tier := _tier(body):
            self.billed_under = tier
            if tier[0][1] != "default":
                self.details[names.RESPONSE_SERVICE_TIER] = tier[0][1]
        # Groq puts a stream's usage under its own key. Running totals replace each other.
        if usage := as_dict(get("usage") or as_dict(get("x_groq")).get("usage")):
            self.usage = Usage.from_dict(usage)
            self.reported_cost = _reported_cost(usage)
            self.billed_units = _further_units(usage)
        if error := get("error"):
            self.fail(error)


class ChatCompletions(OpenAIExchange):
    """A call of `/chat/completions`, whose reply is a list of choices."""

    messages_key = "messages"
    skimming = Skimming(
        notable=re.compile(rb'_(?:reason"\s*:\s*"|tokens"|calls?"\s*:\s*[\[{])'),
        text_alone=re.compile(rb'"index":0,"delta":\{"content":%s\}' % JSON_STRING),
    )

    def settings(self) -> dict[str, object]:
        request = self.request
        settings = settings_in(request, _SETTINGS)
        if wanted := as_dict(request.get("response_format")):
            settings[names.OUTPUT_TYPE] = OUTPUT_TYPES.get(str(wanted.get("type")))
        return settings

    def tools(self) -> list[dict[str, Any]]:
        return [tool_definition(tool) for tool in self._given_tools()]

    def offered_tools(self) -> list[object]:
        return [_inner(tool).get("name") for tool in self._given_tools()]

    def _given_tools(self) -> list[Any] | tuple[Any, ...]:
        return as_list(self.request.get("tools") or self.request.get("functions"))

    def prompt(self) -> Prompt:
        return Prompt([_message(as_dict(each)) for each in self.messages()], tools=self.tools())

    def read_response(self, body: dict[str, Any]) -> None:
        self.read_envelope(body)
        for position, choice in enumerate(as_list(body.get("choices"))):
            if not (choice := as_dict(choice)):
                continue
            index = count(choice.get("index"))
            index = position if index is None else index
            self.read_choice(index, choice)
            if reason := choice.get("finish_reason"):
                self.finish(reason, choice=index)

    def read_choice(self, index: int, choice: dict[str, Any]) -> None:
        get = as_dict(choice.get("delta") or choice.get("message")).get
        if thought := get("reasoning_content") or get("reasoning"):
            self.add_text(thought, choice=index, kind="reasoning")
        if text := get("content") or get("refusal") or as_dict(get("audio")).get("transcript"):
            self.add_text(text, choice=index)
        if calls := get("tool_calls"):
            for position, call in enumerate(map(as_dict, as_list(calls))):
                # Gemini leaves the index out, and sends each call whole.
                number = count(call.get("index"))
                key = str(call.get("id") or position) if number is None else number
                call_id, name, arguments = _call(call)
                self.add_tool_call(key, call_id, name, arguments, choice=index)
        elif function := as_dict(get("function_call")):
            self.add_tool_call(
                0, None, function.get("name"), function.get("arguments"), choice=index
            )


class Completions(ChatCompletions):
    """The older endpoint, which takes and gives bare text."""

    operation = names.TEXT_COMPLETION
    skimming = ChatCompletions.skimming

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("prompt"))

    def read_choice(self, index: int, choice: dict[str, Any]) -> None:
        self.add_text(choice.get("text"), choice=index)


class Embeddings(OpenAIExchange):
    """A call of `/embeddings`."""

    operation = names.EMBEDDINGS

    def settings(self) -> dict[str, object]:
        return {
            names.ENCODING_FORMATS: [self.request.get("encoding_format")],
            names.EMBEDDING_DIMENSIONS: self.request.get("dimensions"),
        }

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("input"))

    def read_response(self, body: dict[str, Any]) -> None:
        self.read_envelope(body)
        if self.usage is not None:
            usage = as_dict(body.get("usage"))  # Voyage and Jina give only a total
            self.usage = Usage(self.usage.input_tokens or count(usage.get("total_tokens")))
        for first in as_list(body.get("data"))[:1]:
            self.add_vector(as_dict(first).get("embedding"))


def _tier(body: Any) -> Conditions:
    return conditions_in(service_tier=tier) if (tier := body.get("service_tier")) else ()


def _reported_cost(usage: dict[str, Any]) -> object:
    if (ticks := count(usage.get("cost_in_usd_ticks"))) is not None:  # xAI
        return ticks / 1e10
    cost = usage.get("cost")  # a number from OpenRouter, an object from Perplexity
    if usage.get("is_byok") is True and isinstance(cost, int | float):
        # With the user's own key, OpenRouter's cost is only its fee.
        upstream = as_dict(usage.get("cost_details")).get("upstream_inference_cost")
        return cost + upstream if isinstance(upstream, int | float) else None
    return cost.get("total_cost") if isinstance(cost, dict) else cost


def _further_units(usage: dict[str, Any]) -> dict[str, int] | None:
    inputs = as_dict(usage.get("prompt_tokens_details"))
    # litellm passes Anthropic's counts on under these names.
    written = as_dict(inputs.get("cache_creation_token_details"))
    return positive_counts(
        input_audio_tokens=inputs.get("audio_tokens"),
        output_audio_tokens=as_dict(usage.get("completion_tokens_details")).get("audio_tokens"),
        cache_write_1h_tokens=written.get("ephemeral_1h_input_tokens"),
        web_searches=as_dict(usage.get("server_tool_use")).get("web_search_requests"),
    )


def _inner(tool: object) -> dict[str, Any]:
    """A tool or tool call keeps its details under a key named for its type."""
    outer = as_dict(tool)
    return as_dict(outer.get("function") or outer.get("custom")) or outer


def _call(call: dict[str, Any]) -> tuple[object, object, object]:
    function = _inner(call)
    return call.get("id"), function.get("name"), function.get("arguments", function.get("input"))


def tool_definition(tool: object) -> dict[str, Any]:
    inner, kind = _inner(tool), as_dict(tool).get("type", "function")
    return {
        "type": kind,
        "name": inner.get("name", kind),
        "description": inner.get("description"),
        "parameters": inner.get("parameters"),
    }


def _message(message: dict[str, Any]) -> Message:
    role, content = message.get("role"), message.get("content")
    if role in ("tool", "function"):
        response = content if isinstance(content, str) else content_parts(content)
        result = shapes.tool_result(message.get("tool_call_id"), response)
        return {"role": "tool", "parts": [result]}
    parts = content_parts(content)
    for call in map(as_dict, as_list(message.get("tool_calls"))):
        parts.append(shapes.tool_call(*_call(call)))
    return {"role": role, "parts": parts, "name": message.get("name")}


def content_parts(content: object) -> list[Part]:
    """A message's content, in the spelling of Chat Completions or of Responses."""
    if isinstance(content, str):
        return [shapes.text(content)]
    return [_part(as_dict(part)) for part in as_list(content)]


def _part(part: dict[str, Any]) -> Part:
    kind = str(part.get("type"))
    if "text" in part or "refusal" in part:
        return shapes.text(part.get("text", part.get("refusal")))
    if "image" in kind or "image_url" in part:
        url = part.get("image_url")
        return shapes.media("image", uri=as_dict(url).get("url", url))
    modality = next((name for name in ("audio", "video") if name in kind), "document")
    return shapes.media(modality, uri=part.get("file_url"))
