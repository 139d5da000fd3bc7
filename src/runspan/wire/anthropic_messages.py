"""Anthropic's Messages format."""

import re
from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import SummedUsage, Usage, as_dict, as_list, count
from runspan.usage.units import Conditions, billing_in, conditions_in
from runspan.wire import shapes
from runspan.wire.exchange import (
    JSON_STRING,
    Exchange,
    Prompt,
    Skimming,
    settings_in,
    tool_choice,
)
from runspan.wire.shapes import Part

_SETTINGS = {
    "max_tokens": names.MAX_TOKENS,
    "temperature": names.TEMPERATURE,
    "top_p": names.TOP_P,
    "top_k": names.TOP_K,
    "stop_sequences": names.STOP_SEQUENCES,
}
_HOSTED_CALLS = ("server_tool_use", "mcp_tool_use")
# Whether a refusal before any output is billed, by its category.
_BILLED_REFUSALS = {
    **dict.fromkeys(("bio", "frontier_llm", "reasoning_extraction"), True),
    **dict.fromkeys(("cyber", "cryptanalysis", "general_harms", "None"), False),
}
# With one of these among the tools, running code is free.
_FILTERING_TOOL = re.compile(r"web_(search|fetch)_(?!2025)")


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
        self._declined: dict[str | None, bool | None] = {}
        self._tools, self._ran_code = request.get("tools"), False

    def settings(self) -> dict[str, object]:
        output = as_dict(self.request.get("output_config"))
        as_json = as_dict(output.get("format") or self.request.get("output_format"))
        settings = settings_in(self.request, _SETTINGS)
        if choice := as_dict(self.request.get("tool_choice")):
            settings[names.TOOL_CHOICE] = tool_choice(choice.get("type"), choice.get("name"))
            if type(one_at_a_time := choice.get("disable_parallel_tool_use")) is bool:
                settings[names.PARALLEL_TOOL_CALLS] = not one_at_a_time
        return settings | {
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
        self._read_usage(body.get("usage"), body.get("stop_details"))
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
            self._read_usage(chunk.get("usage"), delta.get("stop_details"))
            self.finish(delta.get("stop_reason"))
        elif kind == "error":
            self.fail(chunk.get("error"))

    def _read_block(self, index: int | None, block: dict[str, Any]) -> None:
        get, kind = block.get, block.get("type")
        if "text" in block or "thinking" in block:
            self.add_text(get("text"))
            self.add_text(get("thinking"), kind="reasoning")
        elif kind == "tool_use" or kind in _HOSTED_CALLS:
            self._tool_blocks.add(index)
            is_hosted = kind != "tool_use"
            self.add_tool_call(index, get("id"), get("name"), get("input"), is_hosted=is_hosted)
            self._ran_code |= kind == "server_tool_use" and "code_execution" in str(get("name"))
        elif kind == "fallback":
            self._note_refusal(model := as_dict(get("from")).get("model"), as_dict(get("trigger")))
            if model == self.response_model:  # a stream begins with the model that was asked
                self.response_model = as_dict(get("to")).get("model")
        elif self.keeps_content and str(kind).endswith("_tool_result"):
            self.add_part(_part(block))

    def _note_refusal(self, model: object, details: dict[str, Any]) -> bool | None:
        is_billed = _BILLED_REFUSALS.get(str(details.get("category"))) if details else None
        self._declined[str(model)] = is_billed
        return is_billed

    def _read_usage(self, given: object, stop_details: object) -> None:
        # A stream gives running totals, and leaves out or nulls those that have not changed.
        self._counts |= {key: value for key, value in as_dict(given).items() if value is not None}
        if not self._counts:
            return
        is_billed: bool | None = True
        if stop_details and (details := as_dict(stop_details)).get("type") == "refusal":
            is_billed = self._note_refusal(self.response_model, details)
        self.usage = usage = Usage.from_anthropic(self._counts, self._declined)
        units, self.billed_under = billing_in(self._counts)
        if not is_billed and usage.output_tokens == 0 and type(usage) is Usage:
            self.usage = SummedUsage.of(usage, (), in_doubt=is_billed is None)
            units = {}
        if self._ran_code or "code_executions" in units:
            kinds = [str(as_dict(tool).get("type")) for tool in as_list(self._tools)]
            units["code_executions"] = 0 if any(map(_FILTERING_TOOL.match, kinds)) else 1
        self.billed_units = units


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
    if kind in _HOSTED_CALLS:
        return shapes.hosted_call(get("id"), get("name"), get("input"))
    if (name := str(kind)).endswith("_tool_result"):
        name = name.removesuffix("_tool_result")
        return shapes.hosted_result(get("tool_use_id"), name, get("content"))
    if kind in ("image", "document"):
        source = as_dict(get("source")).get
        return shapes.media(name, source("media_type"), source("url"), source("file_id"))
    if kind == "container_upload":
        return shapes.media("document", file_id=get("file_id"))
    return {"type": kind}
