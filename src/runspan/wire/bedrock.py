"""Bedrock's Converse format, and those of the models behind InvokeModel."""

from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, as_list, count, long_writes_in
from runspan.usage.units import UNLISTED, Conditions, conditions_in
from runspan.wire import shapes
from runspan.wire.exchange import Exchange, Prompt, prompt_of_texts, settings_in, tool_choice
from runspan.wire.shapes import Part

_SETTINGS = {
    **dict.fromkeys(("maxTokens", "maxTokenCount", "max_tokens"), names.MAX_TOKENS),
    **dict.fromkeys(("max_new_tokens", "max_gen_len", "max_tokens_to_sample"), names.MAX_TOKENS),
    **dict.fromkeys(("topP", "top_p", "p"), names.TOP_P),
    **dict.fromkeys(("topK", "top_k", "k"), names.TOP_K),
    **dict.fromkeys(("stopSequences", "stop_sequences", "stop"), names.STOP_SEQUENCES),
    "temperature": names.TEMPERATURE,
}
_MAX_RESULT_BLOCKS = 128


class Converse(Exchange):
    """A call of Converse or ConverseStream. Nova speaks this through InvokeModel too."""

    messages_key = "messages"
    _ran_hosted_tool = False
    _result: dict[str, Any] | None = None
    """That of the hosted tool which a stream is telling of."""

    def settings(self) -> dict[str, object]:
        get = self.request.get
        settings = settings_in(as_dict(get("inferenceConfig")), _SETTINGS)
        settings[names.GUARDRAIL_ID] = as_dict(get("guardrailConfig")).get("guardrailIdentifier")
        if as_dict(get("outputConfig")).get("textFormat"):
            settings[names.OUTPUT_TYPE] = "json"
        for mode, tool in as_dict(as_dict(get("toolConfig")).get("toolChoice")).items():
            settings[names.TOOL_CHOICE] = tool_choice(mode, as_dict(tool).get("name"))
        return settings

    def tools(self) -> list[dict[str, Any]]:
        tools = as_list(as_dict(self.request.get("toolConfig")).get("tools"))
        return [
            shapes.tool(
                spec.get("name"),
                spec.get("description"),
                as_dict(spec.get("inputSchema")).get("json"),
            )
            for tool in tools
            if (spec := as_dict(as_dict(tool).get("toolSpec") or as_dict(tool).get("systemTool")))
        ]

    def requested_under(self) -> Conditions:
        return _conditions(self.request)

    def prompt(self) -> Prompt:
        return self.prompt_of_blocks(_parts)

    def read_response(self, body: dict[str, Any]) -> None:
        message = as_dict(as_dict(body.get("output")).get("message"))
        for index, block in enumerate(as_list(message.get("content"))):
            self._read_block(index, as_dict(block))
        self.finish(body.get("stopReason"))
        self._read_usage(body)

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        if event := as_dict(chunk.get("contentBlockDelta") or chunk.get("contentBlockStart")):
            block = as_dict(event.get("delta") or event.get("start"))
            self._read_block(count(event.get("contentBlockIndex")), block)
        elif event := as_dict(chunk.get("messageStop")):
            self.finish(event.get("stopReason"))
        elif event := as_dict(chunk.get("metadata")):
            self._read_usage(event)

    def _read_block(self, index: int | None, block: dict[str, Any]) -> None:
        if use := as_dict(block.get("toolUse")):
            is_hosted = use.get("type") == "server_tool_use"
            self._ran_hosted_tool |= is_hosted
            self.add_tool_call(
                index, use.get("toolUseId"), use.get("name"), use.get("input"), is_hosted=is_hosted
            )
        elif "toolResult" in block:
            self._read_result(index, block["toolResult"])
        elif "source" in as_dict(block.get("image")):
            self.add_part(shapes.media("image"), key=index)
        elif "reasoningContent" in block:
            self.add_text(_reasoning(block), kind="reasoning")
        else:
            self.add_text(block.get("text"))

    def _read_result(self, index: int | None, given: object) -> None:
        """A stream gives a result's head, and then lists of its blocks."""
        if not self.keeps_content:
            return
        if head := as_dict(given):
            self._result = head | {"content": list(as_list(head.get("content")))}
        elif self._result and len(self._result["content"]) < _MAX_RESULT_BLOCKS:
            self._result["content"] += as_list(given)
        if self._result:
            self.add_part(_hosted_result(self._result), key=index)

    def _read_usage(self, body: dict[str, Any]) -> None:
        if not (counts := as_dict(body.get("usage"))):
            return
        get = counts.get
        self.usage = Usage.from_parts(
            get("inputTokens"),
            get("outputTokens"),
            get("cacheReadInputTokens", get("cacheReadInputTokenCount")),
            get("cacheWriteInputTokens", get("cacheWriteInputTokenCount")),
        )
        written = map(as_dict, as_list(get("cacheDetails")))
        units = long_writes_in({str(each.get("ttl")): each.get("inputTokens") for each in written})
        if self._ran_hosted_tool or _bills_guardrail(as_dict(body.get("trace")).get("guardrail")):
            units[UNLISTED] = 1
        self.billed_units = units
        self.billed_under = _conditions(body)


class ModelText(Exchange):
    """InvokeModel for Titan, Llama, Mistral, Cohere and the like. Bedrock gives the counts."""

    operation = names.TEXT_COMPLETION

    def settings(self) -> dict[str, object]:
        config = as_dict(self.request.get("textGenerationConfig"))
        return settings_in(config or self.request, _SETTINGS)

    def prompt(self) -> Prompt:
        return prompt_of_texts(_first(self.request, "prompt", "inputText", "message", "texts"))

    def read_response(self, body: dict[str, Any]) -> None:
        answers = as_list(_first(body, "results", "outputs", "generations", "choices")) or [body]
        for choice, answer in enumerate(map(as_dict, answers)):
            text = _first(answer, "outputText", "generation", "completion", "text")
            self.add_text(text, choice=choice)
            reason = _first(answer, "completionReason", "stop_reason", "finish_reason")
            self.finish(reason, choice=choice)


class ModelEmbeddings(ModelText):
    """InvokeModel for an embedding model."""

    operation = names.EMBEDDINGS

    def read_response(self, body: dict[str, Any]) -> None:
        self.add_vector(body.get("embedding") or next(iter(as_list(body.get("embeddings"))), None))


def _first(values: Any, *keys: str) -> object:
    return next((values[key] for key in keys if values.get(key)), None)


def _conditions(body: Any) -> Conditions:
    return conditions_in(
        service_tier=as_dict(body.get("serviceTier")).get("type"),
        latency=as_dict(body.get("performanceConfig")).get("latency"),
    )


def _bills_guardrail(trace: object) -> bool:
    """A guardrail has a bill of its own, which a reply shows only if asked for its trace."""
    get = as_dict(trace).get
    outputs = [
        each for side in as_dict(get("outputAssessments")).values() for each in as_list(side)
    ]
    return any(
        amount
        and name.endswith("Units")
        and not name.startswith(("word", "sensitiveInformationPolicyFree"))
        for each in map(as_dict, [*as_dict(get("inputAssessment")).values(), *outputs])
        for name, amount in as_dict(as_dict(each.get("invocationMetrics")).get("usage")).items()
    )


def _hosted_result(result: dict[str, Any]) -> Part:
    name = str(result.get("type") or "tool").removesuffix("_result")
    return shapes.hosted_result(result.get("toolUseId"), name, result.get("content"))


def _reasoning(block: dict[str, Any]) -> object:
    content = as_dict(block.get("reasoningContent"))
    return (as_dict(content.get("reasoningText")) or content).get("text")


def _parts(blocks: object) -> list[Part]:
    return [_part(block) for block in map(as_dict, as_list(blocks)) if "cachePoint" not in block]


def _part(block: dict[str, Any]) -> Part:
    kind = next(iter(block), None)
    if kind in ("text", "json"):
        return shapes.text(block[kind])
    if kind == "reasoningContent":
        return shapes.text(_reasoning(block), "reasoning")
    if use := as_dict(block.get("toolUse")):
        shape = shapes.hosted_call if use.get("type") == "server_tool_use" else shapes.tool_call
        return shape(use.get("toolUseId"), use.get("name"), use.get("input"))
    if result := as_dict(block.get("toolResult")):
        if result.get("type"):
            return _hosted_result(result)
        return shapes.tool_result(result.get("toolUseId"), _parts(result.get("content")))
    if kind in ("image", "audio", "video", "document"):
        stored = as_dict(as_dict(as_dict(block[kind]).get("source")).get("s3Location"))
        return shapes.media(kind, uri=stored.get("uri"))
    return {"type": kind}
