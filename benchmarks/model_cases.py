"""Calls through the real openai and anthropic SDKs, over an in-process transport."""

import asyncio
import itertools
import json
import random
from importlib import import_module
from pathlib import Path

import httpx2

CASES = ("short", "long", "stream")
CHUNKS = 200
_WORDS = (Path(__file__).parents[1] / "LICENSE").read_text().split()
_MODELS = {"openai": "gpt-4o-mini", "anthropic": "claude-sonnet-4-5"}
_SCHEMA = {
    "type": "object",
    "properties": {
        "query": {"type": "string", "description": "What to look for"},
        "limit": {"type": "integer", "description": "How many results"},
    },
    "required": ["query"],
}


def prose(words, seed):
    start = random.Random(seed).randrange(len(_WORDS) - words)
    return " ".join(_WORDS[start : start + words])


def _requests(sdk, case):
    """As in an agent's loop, the last two messages of each request have not been sent before."""
    texts = [prose(12, 0)] if case != "long" else [prose(40, turn) for turn in range(41)]
    roles = itertools.cycle(["user", "assistant"])
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    request = {"model": _MODELS[sdk], "max_tokens": 256}
    if case == "long":
        tools = [{"name": f"tool_{n}", "description": prose(15, n)} for n in range(10)]
        request["tools"] = [
            {"type": "function", "function": tool | {"parameters": _SCHEMA}}
            if sdk == "openai"
            else tool | {"input_schema": _SCHEMA}
            for tool in tools
        ]
    if case == "stream":
        request["stream"] = True
        if sdk == "openai":
            request["stream_options"] = {"include_usage": True}
    for number in itertools.count():
        fresh = [each | {"content": f"{each['content']} {number}"} for each in messages[-2:]]
        yield request | {"messages": messages[:-2] + fresh}


def _openai_reply(streamed):
    head = {"id": "chatcmpl-@@", "created": 1, "model": "gpt-4o-mini-2024-07-18"}
    head |= {"service_tier": "default", "system_fingerprint": "fp_0ba0d124f1"}
    usage = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
    usage["prompt_tokens_details"] = {"cached_tokens": 0, "audio_tokens": 0}
    usage["completion_tokens_details"] = {"reasoning_tokens": 0, "audio_tokens": 0}
    if not streamed:
        message = {"role": "assistant", "content": f"{prose(20, 1)} @@"}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return head | {"object": "chat.completion", "choices": [choice], "usage": usage}
    head |= {"object": "chat.completion.chunk", "usage": None}
    deltas = [{"role": "assistant", "content": "@@"}]
    deltas += [{"content": f" {word}"} for word in prose(CHUNKS - 3, 1).split()]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    chunks = [head | {"choices": [choice]} for choice in choices]
    chunks.append(head | {"choices": [], "usage": usage})
    return [f"data: {_json(chunk)}\n\n" for chunk in chunks] + ["data: [DONE]\n\n"]


def _anthropic_reply(streamed):
    message = {
        "id": "msg_@@",
        "type": "message",
        "role": "assistant",
        "model": _MODELS["anthropic"],
    }
    usage = {"input_tokens": 100, "output_tokens": 20}
    if not streamed:
        content = [{"type": "text", "text": f"{prose(20, 1)} @@"}]
        return message | {"content": content, "stop_reason": "end_turn", "usage": usage}
    words = ["@@", *prose(CHUNKS - 6, 1).split()]
    deltas = [{"type": "text_delta", "text": f" {word}"} for word in words]
    events = [
        {"type": "message_start", "message": message | {"content": [], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return [f"event: {event['type']}\ndata: {_json(event)}\n\n" for event in events]


def _json(value):
    return json.dumps(value, separators=(",", ":"))


class _Chunks(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, chunks):
        self._chunks = chunks

    def __iter__(self):
        yield from self._chunks

    async def __aiter__(self):
        for chunk in self._chunks:
            yield chunk


def _transport(sdk, streamed):
    """Each reply has an id and a text of its own, and a stream arrives one event at a time."""
    reply = (_openai_reply if sdk == "openai" else _anthropic_reply)(streamed)
    pieces = [piece.encode() for piece in (reply if streamed else [_json(reply)])]
    kind = "text/event-stream" if streamed else "application/json"
    numbers = itertools.count()

    def answer(_request):
        number = b"%029d" % next(numbers)
        body = _Chunks([piece.replace(b"@@", number) for piece in pieces])
        return httpx2.Response(200, headers={"content-type": kind}, stream=body)

    return httpx2.MockTransport(answer)


def make_call(sdk, case, asynchronous):
    module, streamed = import_module(sdk), case == "stream"
    name = "Async" * asynchronous + {"openai": "OpenAI", "anthropic": "Anthropic"}[sdk]
    http = httpx2.AsyncClient if asynchronous else httpx2.Client
    client = getattr(module, name)(
        api_key="x",
        base_url="http://127.0.0.1/v1",
        http_client=http(transport=_transport(sdk, streamed)),
    )
    resource = client.chat.completions if sdk == "openai" else client.messages
    requests = _requests(sdk, case)

    def call():
        reply = resource.create(**next(requests))
        for _ in reply if streamed else ():
            pass

    async def call_async():
        reply = await resource.create(**next(requests))
        if streamed:
            async for _ in reply:
                pass

    loop = asyncio.new_event_loop()
    return (lambda: loop.run_until_complete(call_async())) if asynchronous else call
