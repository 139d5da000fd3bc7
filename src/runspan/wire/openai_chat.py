"""OpenAI's Chat Completions format, which most other servers speak too."""

import re
from collections.abc import Hashable
from typing import Any, ClassVar

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, as_list, count
from runspan.usage.units import UNLISTED, Conditions, billing_in, conditions_in, reported_cost
from runspan.wire.call_fragments import CallFragments
from runspan.wire.exchange import (
    JSON_STRING,
    Exchange,
    Prompt,
    Skimming,
    prompt_of_texts,
    settings_in,
)
from runspan.wire.openai_parts import (
    call_in,
    chat_message,
    content_parts,
    details_of,
    tool_definition,
    with_tool_choice,
)

SAMPLING = {
    "temperature": names.TEMPERATURE,
    "top_p": names.TOP_P,
    "top_k": names.TOP_K,
    "frequency_penalty": names.FREQUENCY_PENALTY,
    "presence_penalty": names.PRESENCE_PENALTY,
    "seed": names.SEED,
    "stop": names.STOP_SEQUENCES,
}
TOOL_USE = {"tool_choice": names.TOOL_CHOICE, "parallel_tool_calls": names.PARALLEL_TOOL_CALLS}
_SETTINGS = {
    **SAMPLING,
    **TOOL_USE,
    "max_tokens": names.MAX_TOKENS,
    "max_completion_tokens": names.MAX_TOKENS,
    "n": names.CHOICE_COUNT,
    "reasoning_effort": names.REASONING_LEVEL,
    "service_tier": names.REQUEST_SERVICE_TIER,
}
OUTPUT_TYPES = {"text": "text", "json_object": "json", "json_schema": "json"}


class OpenAIExchange(Exchange):
    """What all of OpenAI's endpoints have in common."""

    _tool_units: dict[str, float] | None = None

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
            self.read_usage(usage)
        if error := get("error"):
            self.fail(error)

    def read_usage(self, usage: dict[str, Any]) -> None:
        self.usage, self.reported_cost = Usage.from_dict(usage), reported_cost(usage)
        units, conditions = billing_in(usage)
        if "-search" in (model := str(self.response_model)) and "gpt-" in model:
            units.setdefault("web_searches", 1)  # a fee that its usage does not show
        self.billed_units = units if self._tool_units is None else self._tool_units | units
        if conditions:
            self.billed_under = tuple(dict(self.billed_under + conditions).items())

    def add_content(self, content: object, *, choice: int = 0) -> None:
        for part in content_parts(content):
            if part["type"] in ("text", "reasoning"):
                self.add_text(part["content"], choice=choice, kind=part["type"])
            else:
                self.add_part(part, choice=choice)

    def bill_for(self, unit: str) -> None:
        """Count one use of a hosted tool that the reply's usage does not."""
        self._tool_units = units = self._tool_units or {}
        units[unit] = units.get(unit, 0) + 1
        self.billed_units = {**(self.billed_units or {}), **units}


class ChatCompletions(OpenAIExchange):
    """A call of `/chat/completions`, whose reply is a list of choices."""

    messages_key = "messages"
    openai_api: ClassVar[str | None] = "chat_completions"
    skimming = Skimming(
        notable=re.compile(rb'_(?:reason"\s*:\s*"|tokens"|(?:calls?|tools)"\s*:\s*[\[{])'),
        text_alone=re.compile(rb'"index":0,"delta":\{"content":%s\}' % JSON_STRING),
    )
    _fragments: CallFragments | None = None

    def settings(self) -> dict[str, object]:
        request = self.request
        settings = settings_in(request, _SETTINGS)
        if wanted := as_dict(request.get("response_format")):
            settings[names.OUTPUT_TYPE] = OUTPUT_TYPES.get(str(wanted.get("type")))
        return with_tool_choice(settings)

    def tools(self) -> list[dict[str, Any]]:
        return [tool_definition(tool) for tool in self._given_tools()]

    def offered_tools(self) -> list[object]:
        return [details_of(tool).get("name") for tool in self._given_tools()]

    def _given_tools(self) -> list[Any] | tuple[Any, ...]:
        return as_list(self.request.get("tools") or self.request.get("functions"))

    def prompt(self) -> Prompt:
        return Prompt([chat_message(as_dict(each)) for each in self.messages()], tools=self.tools())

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
            if "usage" in choice and not body.get("usage") and (usage := as_dict(choice["usage"])):
                self.read_usage(usage)  # Moonshot's, which is that of one choice
                assert self.usage is not None
                self.usage.partial = self.choices_wanted > 1

    def read_choice(self, index: int, choice: dict[str, Any]) -> None:
        get = as_dict(choice.get("delta") or choice.get("message")).get
        if thought := get("reasoning_content") or get("reasoning"):
            self.add_text(thought, choice=index, kind="reasoning")
        if text := get("content") or get("refusal") or as_dict(get("audio")).get("transcript"):
            if isinstance(text, list):
                self.add_content(text, choice=index)
            else:
                self.add_text(text, choice=index)
        if get("executed_tools"):  # Groq
            self.bill_for(UNLISTED)
        if calls := get("tool_calls"):
            self._fragments = fragments = self._fragments or CallFragments()
            for position, call in enumerate(map(as_dict, as_list(calls))):
                key: Hashable = position
                if choice.get("delta"):
                    key = fragments.key_of((index, count(call.get("index"))), *call_in(call))
                self.add_tool_call(key, *call_in(call), choice=index)
        elif function := as_dict(get("function_call")):
            self.add_tool_call(
                0, None, function.get("name"), function.get("arguments"), choice=index
            )


class Completions(ChatCompletions):
    """The older endpoint, which takes and gives bare text."""

    operation = names.TEXT_COMPLETION
    openai_api = None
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
