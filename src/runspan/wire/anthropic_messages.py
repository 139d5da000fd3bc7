"""Anthropic's Messages format."""

import re
from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan.usage.prices import Conditions
from runspan.usage.tokens import Usage, as_dict, as_list, count
from runspan.wire import shapes
from runspan.wire.exchange import (
    JSON_STRING,
    Exchange,
    Prompt,
    Skimming,
    billing_in,
    conditions_in,
    settings_in,
)
from runspan.wire.shapes import Part

_SETTINGS = {
    "max_tokens": names.MAX_TOKENS,
    "temperature": names.TEMPERATURE,
    "top_p": names.TOP_P,
    "top_k": names.TOP_K,
    "stop_sequences": names.STOP_SEQUENCES,
}


class Messages(Exchange):
    """A call of `/v1/messages`, whose reply is a list of content blocks."""

    messages_key = "messages"
    skimming = Skimming(
        notable=re.compile(rb'_(?:start|stop|tokens|reason)"'),
        text_alone=re.compile(rb'"text_delta","text":%s' % JSON_STRING),
    )

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self._counts: dict[str, Any] = {}
        self._tool_blocks: set[int | None] = set()

    def settings(self) -> dict[str, object]:
        output = as_dict(self.request.get("output_config"))
        as_json = as_dict(output.get("format") or self.request.get("output_format"))
        return settings_in(self.request, _SETTINGS) | {
            names.REASONING_LEVEL: output.get("effort"),
            names.OUTPUT_TYPE: "json" if as_json else None,
        }

    def tools(self) -> list[dict[str, Any]]:
        return [
            shapes.tool(tool.get("name"), tool.get("description"), tool.get("input_schema"))
            for tool in map(as_dict, as_list(self.request.get("tools")))
        ]

    def offered_tools(self) -> list[object]:
        return [as_dict(tool).get("name") for tool in as_list(self.request.get("tools"))]

    def requested_under(self) -> Conditions:
        return conditions_in(speed=self.request.get("speed"))

    def prompt(self) -> Prompt:
        return self.prompt_of_blocks(_parts)

    def read_response(self, body: dict[str, Any]) -> None:
        self.response_id, self.response_model = body.get("id"), body.get("model")
        for index, block in enumerate(as_list(body.get("content"))):
            self._read_block(index, as_dict(block))
        self._read_usage(body.get("usage"))
        self.finish(body.get("stop_reason"))
        if error := body.get("error"):
            self.fail(error)

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        kind, index = chunk.get("type"), count(chunk.get("index"))
        delta = as_dict(chunk.get("delta"))
        if kind == "content_block_delta":
            self._read_block(index, delta)
            if index in self._tool_blocks:
                self.add_tool_call(index, arguments=delta.get("partial_json"))
        elif kind == "content_block_start":
            self._read_block(index, as_dict(chunk.get("content_block")))
        elif kind == "message_start":
            self.read_response(as_dict(chunk.get("message")))
            if self.usage is not None:  # the output has only begun
                self.usage.output_tokens = None
        elif kind == "message_delta":
            self._read_usage(chunk.get("usage"))
            self.finish(delta.get("stop_reason"))
        elif kind == "error":
            self.fail(chunk.get("error"))

    def _read_block(self, index: int | None, block: dict[str, Any]) -> None:
        if block.get("type") == "tool_use":
            self._tool_blocks.add(index)
            self.add_tool_call(index, block.get("id"), block.get("name"), block.get("input"))
        else:
            self.add_text(block.get("text"))
            self.add_text(block.get("thinking"), kind="reasoning")

    def _read_usage(self, given: object) -> None:
        # A stream gives running totals, and leaves out or nulls those that have not changed.
        self._counts |= {key: value for key, value in as_dict(given).items() if value is not None}
        if self._counts:
            self.usage = Usage.from_anthropic(self._counts)
            self.billed_units, self.billed_under = billing_in(self._counts)


def _parts(content: object) -> list[Part]:
    if isinstance(content, str):
        return [shapes.text(content)]
    return [_part(as_dict(block)) for block in as_list(content)]


def _part(block: dict[str, Any]) -> Part:
    get, kind = block.get, block.get("type")
    if kind == "text":
        return shapes.text(get("text"))
    if kind == "thinking":
        return shapes.text(get("thinking"), "reasoning")
    if kind == "tool_use":
        return shapes.tool_call(get("id"), get("name"), get("input"))
    if kind == "tool_result":
        result = get("content")
        response = result if isinstance(result, str) else _parts(result)
        return shapes.tool_result(get("tool_use_id"), response)
    if kind in ("image", "document"):
        source = as_dict(get("source"))
        return shapes.media(str(kind), source.get("media_type"), source.get("url"))
    return {"type": kind}
