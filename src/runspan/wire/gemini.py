"""The format of the Gemini API and of Vertex AI. The caller adds `model` and `stream`."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, add_known, as_dict, as_list, count, positive_counts
from runspan.usage.units import UNLISTED, Conditions, conditions_in
from runspan.wire import shapes
from runspan.wire.exchange import Exchange, Prompt, prompt_of_texts, settings_in, tool_choice
from runspan.wire.shapes import Message, Part

_SETTINGS = {
    "maxOutputTokens": names.MAX_TOKENS,
    "temperature": names.TEMPERATURE,
    "topP": names.TOP_P,
    "topK": names.TOP_K,
    "stopSequences": names.STOP_SEQUENCES,
    "candidateCount": names.CHOICE_COUNT,
    "frequencyPenalty": names.FREQUENCY_PENALTY,
    "presencePenalty": names.PRESENCE_PENALTY,
    "seed": names.SEED,
}
_REASONS = ("STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER")
_MODALITIES = ("TEXT", "IMAGE", "VIDEO", "AUDIO")
_OUTPUT_TYPES = {"application/json": "json", "text/plain": "text"}
_WHOLE_PARTS = frozenset(
    {"inlineData", "fileData", "executableCode", "codeExecutionResult", "toolCall", "toolResponse"}
)


class GenerateContent(Exchange):
    """A call of `generateContent` or `streamGenerateContent`."""

    operation = names.GENERATE_CONTENT
    messages_key = "contents"
    _calls = _searches = 0
    _has_unlisted_grounding = _shows_hosted_calls = False

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self._asked_model = request.get("model")

    def settings(self) -> dict[str, object]:
        config = as_dict(self.request.get("generationConfig"))
        level = camel_cased(config.get("thinkingConfig")).get("thinkingLevel")
        settings = settings_in(config, _SETTINGS)
        if tools := self.request.get("toolConfig"):
            calling = camel_cased(camel_cased(tools).get("functionCallingConfig"))
            mode, allowed = calling.get("mode"), as_list(calling.get("allowedFunctionNames"))
            only = allowed[0] if len(allowed) == 1 and mode == "ANY" else None
            settings[names.TOOL_CHOICE] = tool_choice(mode, only)
        return settings | {
            names.TOP_K: count(config.get("topK")),  # the SDK makes it a float
            names.REASONING_LEVEL: level.lower() if isinstance(level, str) else None,
            names.OUTPUT_TYPE: _OUTPUT_TYPES.get(str(config.get("responseMimeType"))),
        }

    def tools(self) -> list[dict[str, Any]]:
        tools = []
        for tool in map(camel_cased, as_list(self.request.get("tools"))):
            for each in map(camel_cased, as_list(tool.pop("functionDeclarations", None))):
                parameters = each.get("parameters") or each.get("parametersJsonSchema")
                tools.append(shapes.tool(each.get("name"), each.get("description"), parameters))
            tools += [{"type": built_in, "name": built_in} for built_in in tool]
        return tools

    def requested_under(self) -> Conditions:
        tier = self.request.get("serviceTier")
        return conditions_in(service_tier=getattr(tier, "value", tier))

    def prompt(self) -> Prompt:
        messages = [_message(each) for each in self.messages()]
        instructions = _message(self.request.get("systemInstruction"))["parts"]
        return Prompt(messages, instructions, self.tools())

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id = body.get("responseId") or self.response_id
        self.response_model = body.get("modelVersion") or self.response_model
        for position, candidate in enumerate(map(as_dict, as_list(body.get("candidates")))):
            choice = count(candidate.get("index")) or position
            for part in map(as_dict, as_list(as_dict(candidate.get("content")).get("parts"))):
                self._read_part(choice, part)
            if grounding := candidate.get("groundingMetadata"):
                self._read_grounding(choice, as_dict(grounding))
            self.finish(_named(candidate.get("finishReason"), _REASONS), choice=choice)
        if as_dict(body.get("promptFeedback")).get("blockReason"):
            self.finish("content_filter")
        if error := body.get("error"):
            self.fail(error)
        counts = as_dict(body.get("usageMetadata"))
        if "promptTokenCount" in counts:
            self.catch_up = partial(self._read_usage, counts)  # every chunk has running totals
            # The SDK runs the functions before it reads on, and the call must be paid for by then.
            self.finished = self._calls > 0 and self.is_complete

    def _read_part(self, choice: int, part: dict[str, Any]) -> None:
        if (call := as_dict(part.get("functionCall"))).get("name"):
            self._calls += 1
            self.add_tool_call(
                self._calls, call.get("id"), call["name"], call.get("args"), choice=choice
            )
        elif "text" in part:
            kind = "reasoning" if part.get("thought") else "text"
            self.add_text(part["text"], choice=choice, kind=kind)
        elif not part.keys().isdisjoint(_WHOLE_PARTS):
            self._shows_hosted_calls |= "toolCall" in part
            whole = _part(part)
            key = "speech" if whole.get("modality") == "audio" else None  # it comes in many pieces
            self.add_part(whole, choice=choice, key=key)

    def _read_grounding(self, choice: int, grounding: dict[str, Any]) -> None:
        get = grounding.get
        chunks = [as_dict(chunk) for chunk in as_list(get("groundingChunks"))]
        used_maps = bool(get("googleMapsWidgetContextToken")) or any("maps" in c for c in chunks)
        self._has_unlisted_grounding |= used_maps or bool(get("retrievalQueries"))
        web, images = (
            list(
                dict.fromkeys(query for query in as_list(get(key)) if query and type(query) is str)
            )
            for key in ("webSearchQueries", "imageSearchQueries")
        )
        # Queries to Maps are listed among those to the web.
        only_maps = used_maps and not any("web" in chunk for chunk in chunks)
        self._searches = len(web) * (not only_maps) + len(images) or self._searches
        if self.keeps_content and not self._shows_hosted_calls:
            name = "google_maps" if only_maps else "google_search" if web or images else "retrieval"
            if queries := [*web, *images, *as_list(get("retrievalQueries"))]:
                call = shapes.hosted_call(None, name, {"queries": queries})
                self.add_part(call, choice=choice, key="grounding")
            if chunks:
                self.add_part(
                    shapes.hosted_result(None, name, chunks), choice=choice, key="sources"
                )

    def _read_usage(self, counts: dict[str, Any]) -> None:
        get = counts.get
        thoughts = count(get("thoughtsTokenCount"))
        self.usage = Usage(
            add_known(count(get("promptTokenCount")), count(get("toolUsePromptTokenCount"))),
            (count(get("candidatesTokenCount")) or 0) + (thoughts or 0),  # a zero is left out
            count(get("cachedContentTokenCount")),
            reasoning_tokens=thoughts,
        )
        # Before Gemini 3, a grounded prompt was billed once, however many searches it took.
        billed_once = str(self.response_model or self._asked_model).startswith(
            ("gemini-1", "gemini-2")
        )
        self.billed_units = positive_counts(
            web_searches=min(self._searches, 1) if billed_once else self._searches,
            **{UNLISTED: int(self._has_unlisted_grounding)},
            **_by_modality(
                "input_{}_tokens", get("promptTokensDetails"), get("toolUsePromptTokensDetails")
            ),
            **_by_modality("cache_{}_read_tokens", get("cacheTokensDetails")),
            **_by_modality("output_{}_tokens", get("candidatesTokensDetails")),
        )
        tier = _named(get("serviceTier") or get("trafficType"), ("STANDARD",))
        if isinstance(tier, str) and not tier.upper().endswith("UNSPECIFIED"):
            self.billed_under = conditions_in(service_tier=tier.removeprefix("ON_DEMAND_"))


class EmbedContent(Exchange):
    """`batchEmbedContents`, `embedContent` and Vertex's `predict`."""

    operation = names.EMBEDDINGS

    def prompt(self) -> Prompt:
        get = self.request.get
        inputs = as_list(get("requests") or get("instances")) or [self.request]
        contents = [as_dict(each).get("content") for each in inputs]
        return prompt_of_texts([c if isinstance(c, str) else _message(c) for c in contents])

    def read_response(self, body: dict[str, Any]) -> None:
        predicted = [as_dict(each).get("embeddings") for each in as_list(body.get("predictions"))]
        vectors = predicted or as_list(body.get("embeddings")) or [body.get("embedding")]
        self.add_vector(as_dict(vectors[0]).get("values"))
        tokens = count(as_dict(body.get("usageMetadata")).get("promptTokenCount"))
        for vector in predicted:
            statistics = as_dict(as_dict(vector).get("statistics"))
            tokens = add_known(tokens, count(statistics.get("token_count")))
        self.usage = Usage(tokens)


def _named(value: Any, names_from_one: tuple[str, ...]) -> Any:
    """Google's older clients ask for each enum as its number."""
    if type(value) is not int or value < 1:
        return value
    return names_from_one[value - 1] if value <= len(names_from_one) else str(value)


def _by_modality(unit: str, *details: object) -> dict[str, object]:
    units: dict[str, Any] = {}
    for each in (as_dict(each) for listed in details for each in as_list(listed)):
        if (modality := _named(each.get("modality"), _MODALITIES)) in ("AUDIO", "IMAGE", "VIDEO"):
            name = unit.format(modality.lower())
            units[name] = add_known(units.get(name), count(each.get("tokenCount")))
    return units


def camel_cased(value: object) -> dict[str, Any]:
    """The API takes both spellings of a key, and the SDK sends either."""
    return {
        key[:1] + key.title().replace("_", "")[1:] if "_" in key else key: item
        for key, item in as_dict(value).items()
    }


def _message(content: object) -> Message:
    role, parts = as_dict(content).get("role"), as_list(as_dict(content).get("parts"))
    return {
        "role": "assistant" if role == "model" else role or "user",
        "parts": [_part(camel_cased(part)) for part in parts],
    }


def _part(part: dict[str, Any]) -> Part:
    if "text" in part:
        return shapes.text(part["text"], "reasoning" if part.get("thought") else "text")
    if call := as_dict(part.get("functionCall")):
        return shapes.tool_call(call.get("id"), call.get("name"), call.get("args"))
    if result := as_dict(part.get("functionResponse")):
        return shapes.tool_result(result.get("id"), result.get("response"))
    if code := camel_cased(part.get("executableCode")):
        return shapes.hosted_call(code.pop("id", None), "code_execution", code)
    if result := camel_cased(part.get("codeExecutionResult")):
        return shapes.hosted_result(result.pop("id", None), "code_execution", result)
    if hosted := camel_cased(part.get("toolCall") or part.get("toolResponse")):
        name = str.lower(hosted["toolType"]) if isinstance(hosted.get("toolType"), str) else "tool"
        if part.get("toolCall"):
            return shapes.hosted_call(hosted.get("id"), name, hosted.get("args"))
        return shapes.hosted_result(hosted.get("id"), name, hosted.get("response"))
    if media := camel_cased(part.get("inlineData") or part.get("fileData")):
        modality = str(media.get("mimeType")).partition("/")[0]
        modality = modality if modality in ("image", "audio", "video") else "document"
        return shapes.media(modality, media.get("mimeType"), media.get("fileUri"))
    return {"type": next(iter(part), None)}
