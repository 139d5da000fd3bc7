"""Cohere's formats, in both versions of its API."""

import re
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, as_list, count, positive_counts
from runspan.wire import shapes
from runspan.wire.exchange import (
    JSON_STRING,
    Exchange,
    Prompt,
    Skimming,
    prompt_of_texts,
    settings_in,
)
from runspan.wire.openai_chat import ChatCompletions
from runspan.wire.shapes import Message

_SETTINGS = {"p": names.TOP_P, "k": names.TOP_K, "stop_sequences": names.STOP_SEQUENCES}
_ROLES = {"USER": "user", "CHATBOT": "assistant", "SYSTEM": "system", "TOOL": "tool"}


def read_billing(exchange: Exchange, meta: object) -> None:
    """Cohere counts what it read apart from what it bills, and the conventions want the second."""
    get = as_dict(as_dict(meta).get("billed_units")).get
    if get("input_tokens") is not None or get("output_tokens") is not None:
        exchange.usage = Usage(count(get("input_tokens")), count(get("output_tokens")))
    exchange.billed_units = positive_counts(
        rerank_searches=get("search_units"),
        input_document_pages=get("pages"),
        input_images=get("images"),
        classifications=get("classifications"),
    )


class Chat(ChatCompletions):
    """A call of `/v2/chat`. Its request is shaped like OpenAI's."""

    skimming = Skimming(
        notable=re.compile(rb'-(?:start|end)"'),
        text_alone=re.compile(rb'"content":\{"text":%s' % JSON_STRING),
    )

    def settings(self) -> dict[str, object]:
        return super().settings() | settings_in(self.request, _SETTINGS)

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id = body.get("id") or self.response_id
        self._read_message(as_dict(body.get("message")), 0)
        self._read_ending(body, body.get("usage"))

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        delta = as_dict(chunk.get("delta"))
        self.response_id = chunk.get("id") or self.response_id
        self._read_message(as_dict(delta.get("message")), count(chunk.get("index")) or 0)
        if chunk.get("type") == "message-end":
            self._read_ending(delta, delta.get("usage"))

    def _read_message(self, message: dict[str, Any], index: int) -> None:
        # A stream has one object where a whole reply has a list.
        content, calls = message.get("content"), message.get("tool_calls")
        self.add_text(message.get("tool_plan"), kind="reasoning")
        for part in map(as_dict, as_list(content) or [content]):
            self.add_text(part.get("thinking"), kind="reasoning")
            self.add_text(part.get("text"))
        for key, call in enumerate(map(as_dict, as_list(calls) or [calls]), index):
            if function := as_dict(call.get("function")):
                name, arguments = function.get("name"), function.get("arguments")
                self.add_tool_call(key, call.get("id"), name, arguments)

    def _read_ending(self, body: dict[str, Any], meta: object) -> None:
        read_billing(self, meta)
        self.finish(reason := body.get("finish_reason"))
        if reason in ("ERROR", "TIMEOUT"):
            self.fail({"code": reason, "message": body.get("error") or reason})


class OlderChat(Chat):
    """A call of `/v1/chat`, which takes one message and the history before it."""

    def message_count(self) -> int | None:
        return len(as_list(self.request.get("chat_history"))) + 1

    def prompt(self) -> Prompt:
        get = self.request.get
        prompt = prompt_of_texts(get("message"), get("preamble"))
        history = [_older_message(as_dict(each)) for each in as_list(get("chat_history"))]
        return Prompt(history + prompt.messages, prompt.instructions, self.tools())

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id = body.get("response_id") or body.get("generation_id")
        self.forget_output()
        self.add_text(body.get("text"))
        for key, call in enumerate(map(as_dict, as_list(body.get("tool_calls")))):
            self.add_tool_call(key, None, call.get("name"), call.get("parameters"))
        self._read_ending(body, body.get("meta"))

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        if response := as_dict(chunk.get("response")):
            self.read_response(response | {"finish_reason": chunk.get("finish_reason")})
        else:
            self.add_text(chunk.get("text"))


class Generate(OlderChat):
    """A call of `/v1/generate` or `/v1/summarize`."""

    operation = names.TEXT_COMPLETION

    def message_count(self) -> int | None:
        return None

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("prompt") or self.request.get("text"))

    def read_response(self, body: dict[str, Any]) -> None:
        first = as_dict(next(iter(as_list(body.get("generations"))), None))
        super().read_response({"text": body.get("summary"), **first, **body})


class Embed(Exchange):
    """A call of `/embed`."""

    operation = names.EMBEDDINGS

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("texts"))

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id, given = body.get("id"), body.get("embeddings")
        self.add_vector(next(iter(as_list(as_dict(given).get("float", given))), None))
        read_billing(self, body.get("meta"))


def _older_message(message: dict[str, Any]) -> Message:
    role, text = str(message.get("role")), message.get("message") or message.get("tool_results")
    return {"role": _ROLES.get(role, role), "parts": [shapes.text(text)]}
