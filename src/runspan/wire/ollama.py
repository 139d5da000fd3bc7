"""The format of Ollama's own API."""

import re
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Usage, as_dict, as_list, count
from runspan.wire import shapes
from runspan.wire.exchange import Prompt, Skimming, prompt_of_texts, settings_in
from runspan.wire.openai_chat import SAMPLING, ChatCompletions

_OPTIONS = SAMPLING | {"num_predict": names.MAX_TOKENS}


class Chat(ChatCompletions):
    """A call of `/api/chat`. Only its messages and tools are shaped like OpenAI's."""

    skimming = Skimming(re.compile(rb'true|_calls"|"error"'), re.compile(rb"(?!)"))
    _calls = 0

    def is_streamed(self) -> bool:
        return self.request.get("stream") is not False and self.operation != names.EMBEDDINGS

    def settings(self) -> dict[str, object]:
        get = self.request.get
        return settings_in(as_dict(get("options")), _OPTIONS) | {
            names.REASONING_LEVEL: get("think"),
            names.OUTPUT_TYPE: "json" if get("format") else None,
        }

    def prompt(self) -> Prompt:
        prompt = super().prompt()
        for message, source in zip(prompt.messages, self.messages(), strict=True):
            message["parts"] += [shapes.media("image") for _ in as_list(source.get("images"))]
        return prompt

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_model = body.get("model")
        message = as_dict(body.get("message")) or body
        self.add_text(message.get("thinking"), kind="reasoning")
        self.add_text(message.get("content") or message.get("response"))
        for call in as_list(message.get("tool_calls")):
            function = as_dict(as_dict(call).get("function"))
            self._calls += 1
            self.add_tool_call(self._calls, None, function.get("name"), function.get("arguments"))
        if body.get("done"):
            self.usage = Usage(count(body.get("prompt_eval_count")), count(body.get("eval_count")))
            self.finish(body.get("done_reason"))
            self.finished = True
        if error := body.get("error"):
            self.fail(error)


class Generate(Chat):
    """A call of `/api/generate`, which takes and gives bare text."""

    operation = names.TEXT_COMPLETION
    skimming = Chat.skimming

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("prompt"), self.request.get("system"))


class Embed(Chat):
    """A call of `/api/embed`, or of the older `/api/embeddings`."""

    operation = names.EMBEDDINGS

    def prompt(self) -> Prompt:
        return prompt_of_texts(self.request.get("input") or self.request.get("prompt"))

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_model = body.get("model")
        self.usage = Usage(count(body.get("prompt_eval_count")))
        self.add_vector(body.get("embedding") or next(iter(as_list(body.get("embeddings"))), None))
