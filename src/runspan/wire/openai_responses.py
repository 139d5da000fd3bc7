"""OpenAI's Responses format."""

import re
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import as_dict, as_list, positive_counts
from runspan.wire import shapes
from runspan.wire.exchange import JSON_STRING, Prompt, Skimming, prompt_of_texts, settings_in
from runspan.wire.openai_chat import OUTPUT_TYPES, OpenAIExchange, content_parts, tool_definition
from runspan.wire.shapes import Message

_SETTINGS = {
    "max_output_tokens": names.MAX_TOKENS,
    "temperature": names.TEMPERATURE,
    "top_p": names.TOP_P,
    "previous_response_id": names.PREVIOUS_RESPONSE_ID,
    "service_tier": names.REQUEST_SERVICE_TIER,
}
# The calls that the caller must answer. The server runs the other kinds itself.
_CALLS = (
    *("function_call", "custom_tool_call", "computer_call"),
    *("local_shell_call", "shell_call", "apply_patch_call"),
)
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(OpenAIExchange):
    """A call of `/responses`, whose input and output are lists of items."""

    skimming = Skimming(
        notable=re.compile(rb'\.(?:added|completed|incomplete|failed)"'),
        text_alone=re.compile(rb'\.output_text\.delta",.*?"delta":%s' % JSON_STRING),
    )

    def settings(self) -> dict[str, object]:
        get = self.request.get
        wanted = as_dict(as_dict(get("text")).get("format")).get("type")
        return settings_in(self.request, _SETTINGS) | {
            names.REASONING_LEVEL: as_dict(get("reasoning")).get("effort"),
            names.OUTPUT_TYPE: OUTPUT_TYPES.get(str(wanted)),
        }

    def message_count(self) -> int | None:
        given = self.request.get("input")
        return 1 if isinstance(given, str) else len(as_list(given)) or None

    def tools(self) -> list[dict[str, Any]]:
        return [tool_definition(tool) for tool in as_list(self.request.get("tools"))]

    def prompt(self) -> Prompt:
        given, instructions = self.request.get("input"), self.request.get("instructions")
        if isinstance(given, str):
            messages = prompt_of_texts(given).messages
        else:
            messages = [_message(as_dict(item)) for item in as_list(given)]
        return Prompt(messages, content_parts(instructions), self.tools())

    def read_response(self, body: dict[str, Any]) -> None:
        self.read_envelope(body)
        if items := [as_dict(item) for item in as_list(body.get("output"))]:
            self.forget_output()
        for position, item in enumerate(items):
            self._read_item(position, item)
        searches = [item for item in items if item.get("type") == "web_search_call"]
        self.billed_units = positive_counts(
            # Opening a page, and finding text in one, are free.
            web_searches=sum(
                as_dict(item.get("action")).get("type", "search") == "search" for item in searches
            ),
            storage_searches=sum(item.get("type") == "file_search_call" for item in items),
        )
        if (status := body.get("status")) == "incomplete":
            self.finish(as_dict(body.get("incomplete_details")).get("reason") or status)
        elif status in ("completed", "cancelled"):
            self.finish("stop" if status == "completed" else status)
        elif status in ("queued", "in_progress"):  # in the background, where no cap sees its output
            self.assume_output()

    def _read_item(self, position: object, item: dict[str, Any]) -> None:
        kind = item.get("type")
        if kind in _CALLS:
            self.add_tool_call(str(position), *_call(item))
        elif kind == "reasoning":
            self.add_text(_summary(item), kind="reasoning")
        elif kind == "message":
            for part in content_parts(item.get("content")):
                self.add_text(part.get("content"))

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        kind, position = chunk.get("type"), chunk.get("output_index")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.add_text(chunk.get("delta"))
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.add_text(chunk.get("delta"), kind="reasoning")
        elif kind == "response.function_call_arguments.delta":
            self.add_tool_call(str(position), arguments=chunk.get("delta"))
        elif kind == "response.output_item.added":
            if (item := as_dict(chunk.get("item"))).get("type") in _CALLS:
                self._read_item(position, item)
        elif kind in _LAST_EVENTS:
            self.read_response(as_dict(chunk.get("response")))
            self.finished = True
        elif kind == "error" or chunk.get("error"):
            self.fail(chunk.get("error") or chunk)
        elif response := as_dict(chunk.get("response")):
            self.read_envelope(response)


def _call(item: dict[str, Any]) -> tuple[object, object, object]:
    name = item.get("name") or str(item.get("type")).removesuffix("_call")
    return item.get("call_id"), name, item.get("arguments", item.get("input", item.get("action")))


def _summary(item: dict[str, Any]) -> str:
    parts = as_list(item.get("summary") or item.get("content"))
    return "".join(str(as_dict(part).get("text", "")) for part in parts)


def _message(item: dict[str, Any]) -> Message:
    kind = str(item.get("type"))
    if "role" in item:
        return {"role": item["role"], "parts": content_parts(item.get("content"))}
    if kind.endswith("_output"):
        output = item.get("output")
        if not isinstance(output, str):  # a screenshot comes alone, other media in a list
            output = content_parts([output] if as_dict(output) else output)
        return {"role": "tool", "parts": [shapes.tool_result(item.get("call_id"), output)]}
    if kind == "reasoning":
        return {"role": "assistant", "parts": [shapes.text(_summary(item), "reasoning")]}
    if kind in _CALLS:
        return {"role": "assistant", "parts": [shapes.tool_call(*_call(item))]}
    return {"role": "assistant", "parts": [{"type": kind, "id": item.get("id")}]}
