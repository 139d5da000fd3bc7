"""OpenAI's Responses format."""

import re
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import Share, SummedUsage, Usage, as_dict, as_list, count, positive_counts
from runspan.usage.units import UNLISTED, is_tokens
from runspan.wire import shapes
from runspan.wire.exchange import JSON_STRING, Prompt, Skimming, prompt_of_texts, settings_in
from runspan.wire.openai_chat import OUTPUT_TYPES, TOOL_USE, OpenAIExchange
from runspan.wire.openai_parts import content_parts, tool_definition, with_tool_choice
from runspan.wire.shapes import Message, Part

_SETTINGS = TOOL_USE | {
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
_HOSTED_UNITS = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_executions",
    "shell_call": "code_executions",
}
_COUNTED_TOOLS = ("web_search", "image_gen")
_RESULT_KEYS = ("results", "outputs", "output", "result", "tools", "error")
_ENVELOPE_KEYS = ("type", "id", "call_id", "status", "name", "fingerprint", *_RESULT_KEYS)
_SENT_IN_DELTAS = ("message", "reasoning")
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class Responses(OpenAIExchange):
    """A call of `/responses`, whose input and output are lists of items."""

    openai_api = "responses"
    skimming = Skimming(
        notable=re.compile(rb'\.(?:added|completed|incomplete|failed)"'),
        text_alone=re.compile(rb'\.output_text\.delta",.*?"delta":%s' % JSON_STRING),
    )
    _drew = False

    def settings(self) -> dict[str, object]:
        get = self.request.get
        wanted = as_dict(as_dict(get("text")).get("format")).get("type")
        conversation = get("conversation")
        return with_tool_choice(settings_in(self.request, _SETTINGS)) | {
            names.CONVERSATION_ID: as_dict(conversation).get("id", conversation),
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
        if items := [as_dict(item) for item in as_list(body.get("output"))]:
            self.forget_output()
            self._tool_units = self.billed_units = None
        self.read_envelope(body)
        for position, item in enumerate(items):
            self._read_item(position, item)
        if self._drew or body.get("tool_usage"):
            self._read_tool_usage(body, items)
        if (status := body.get("status")) == "incomplete":
            self.finish(as_dict(body.get("incomplete_details")).get("reason") or status)
        elif status in ("completed", "cancelled"):
            self.finish("stop" if status == "completed" else status)
        elif status in ("queued", "in_progress"):  # in the background, where no cap sees its output
            self.assume_output()

    def _read_tool_usage(self, body: dict[str, Any], items: list[dict[str, Any]]) -> None:
        used = as_dict(body.get("tool_usage"))
        units = dict(self.billed_units or {})
        if (searches := count(as_dict(used.get("web_search")).get("num_requests"))) is not None:
            units.pop("web_searches", None)
            units |= positive_counts(web_searches=searches) or {}
        drawing = _drawing(as_dict(used.get("image_gen")), body)
        others = [as_dict(each) for name, each in used.items() if name not in _COUNTED_TOOLS]
        if (
            (self._drew and drawing is None)
            or any(item.get("svg_usage") for item in items)
            or any(count(amount) for each in others for amount in each.values())
        ):
            units[UNLISTED] = 1
        self.billed_units = units
        if drawing is not None and (usage := self.usage) and type(usage) is Usage:
            # The tool's default model changes, so it has a price only if the reply names it.
            shares = [
                Share(None, usage.of_one_call(), {u: n for u, n in units.items() if is_tokens(u)})
            ]
            shares += [drawing] if drawing.model else []
            self.usage = SummedUsage.of(usage + drawing.usage, shares, in_doubt=not drawing.model)

    def _read_item(self, position: object, item: dict[str, Any]) -> None:
        kind = str(item.get("type"))
        if kind == "message":
            self.add_content(item.get("content"))
        elif kind == "reasoning":
            self.add_text(_summary(item), kind="reasoning")
        elif _is_for_caller(item):
            self.add_tool_call(str(position), *_call(item))
        else:
            # Opening a page, and finding text in one, are free.
            action = as_dict(item.get("action")).get("type") or "search"
            if kind in _HOSTED_UNITS and (kind != "web_search_call" or action == "search"):
                self.bill_for(_HOSTED_UNITS[kind])
            self._drew |= kind == "image_generation_call" and item.get("status") != "failed"
            for part in _hosted_parts(item):
                self.add_part(part)

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        kind, position = chunk.get("type"), chunk.get("output_index")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            self.add_text(chunk.get("delta"))
        elif kind in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.add_text(chunk.get("delta"), kind="reasoning")
        elif kind == "response.function_call_arguments.delta":
            self.add_tool_call(str(position), arguments=chunk.get("delta"))
        elif kind == "response.output_item.added":
            if (item := as_dict(chunk.get("item"))).get("type") not in _SENT_IN_DELTAS:
                self._read_item(position, item)
        elif kind in _LAST_EVENTS:
            self.read_response(as_dict(chunk.get("response")))
            self.finished = True
        elif kind == "error" or chunk.get("error"):
            self.fail(chunk.get("error") or chunk)
        elif response := as_dict(chunk.get("response")):
            self.read_envelope(response)


def _drawing(counts: dict[str, Any], body: dict[str, Any]) -> Share | None:
    """What the image tool spent, at the rates of its own model."""
    get = counts.get
    usage = Usage(
        count(get("input_tokens")), count(get("output_tokens")), count(get("cached_tokens"))
    )
    if not usage.total_tokens:
        return None
    tools = map(as_dict, as_list(body.get("tools")))
    model = next((tool.get("model") for tool in tools if tool.get("type") == "image_generation"), 0)
    outputs = as_dict(get("output_tokens_details"))
    units = positive_counts(
        input_image_tokens=as_dict(get("input_tokens_details")).get("image_tokens"),
        output_image_tokens=outputs.get("image_tokens", usage.output_tokens),
    )
    cached = count(as_dict(get("cached_tokens_details")).get("cached_image_tokens"))
    units = (units or {}) | ({} if cached is None else {"cache_image_read_tokens": cached})
    return Share(model if type(model) is str else None, usage.of_one_call(), units)


def _is_for_caller(item: dict[str, Any]) -> bool:
    kind = str(item.get("type"))
    if kind == "shell_call":
        return not str(as_dict(item.get("environment")).get("type")).startswith("container")
    return kind in _CALLS or (kind.endswith("_call") and item.get("execution") == "client")


def _hosted_parts(item: dict[str, Any]) -> list[Part]:
    """A call that the server ran, its result, or both in one item. Empty for another kind."""
    kind, call_id = str(item.get("type")), item.get("call_id") or item.get("id")
    name = item.get("name") or kind.removesuffix("_output").removesuffix("_call")
    parts = []
    if kind.endswith("_call") or kind in ("program", "mcp_list_tools"):
        given = {key: value for key, value in item.items() if key not in _ENVELOPE_KEYS}
        parts.append(shapes.hosted_call(call_id, name, given))
    elif not kind.endswith("_output"):
        return []
    result = next((item[key] for key in _RESULT_KEYS if item.get(key)), None)
    if kind == "image_generation_call" and item.get("result"):
        parts.append(shapes.media("image"))
    elif result is not None:
        parts.append(shapes.hosted_result(call_id, name, result))
    return parts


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
    if kind.endswith("call_output") and item.get("execution") != "server":
        output = item.get("output")
        if not isinstance(output, str):  # a screenshot comes alone, other media in a list
            output = content_parts([output] if as_dict(output) else output)
        return {"role": "tool", "parts": [shapes.tool_result(item.get("call_id"), output)]}
    if kind == "reasoning":
        return {"role": "assistant", "parts": [shapes.text(_summary(item), "reasoning")]}
    if _is_for_caller(item):
        return {"role": "assistant", "parts": [shapes.tool_call(*_call(item))]}
    parts = _hosted_parts(item) or [{"type": kind, "id": item.get("id")}]
    return {"role": "assistant", "parts": parts}
