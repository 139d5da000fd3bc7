"""A fake model provider: it answers each request with the next reply that the test queued.

A request that the real model would refuse gets a 400.
"""

import json
from collections import deque
from typing import Any, NamedTuple

from tests.support.loopback import LoopbackServer, respond
from tests.support.refusals import refusal

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}


class Reply(NamedTuple):
    body: Any
    """A dict to send as JSON, bytes, or a list of chunks."""
    status: int = 200
    headers: Any = (("content-type", "application/json"),)


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes

    def json(self):
        return json.loads(self.body)


class ModelServer(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.requests = []
        self._replies = deque([Reply(chat_completion())])

    def replies(self, *replies):
        """Each is a Reply, a dict, or a function of the Request. The last one repeats."""
        self._replies = deque(replies)

    def handle(self, handler, body):
        headers = {name.lower(): value for name, value in handler.headers.items()}
        self.requests.append(request := Request(handler.path, headers, body))
        if reason := refusal(request):
            reply = Reply({"error": {"message": reason, "type": "invalid_request_error"}}, 400)
        else:
            reply = self._replies.popleft() if len(self._replies) > 1 else self._replies[0]
        reply = reply(request) if callable(reply) else reply
        reply = reply if isinstance(reply, Reply) else Reply(reply)
        content = json.dumps(reply.body).encode() if isinstance(reply.body, dict) else reply.body
        respond(handler, reply.status, content, reply.headers)

    def openai(self, asynchronous=False, **options):
        import openai

        client = openai.AsyncOpenAI if asynchronous else openai.OpenAI
        return client(**{"base_url": f"{self.url}/v1", "api_key": "x", "max_retries": 0} | options)


def event_stream(events, *, named=False, done=False):
    """Server-sent events. `named` adds an `event:` line from each one's type."""
    chunks = [
        (f"event: {event['type']}\n" if named else "").encode()
        + f"data: {json.dumps(event)}\n\n".encode()
        for event in events
    ]
    return Reply(chunks + [b"data: [DONE]\n\n"] * done, 200, {"content-type": "text/event-stream"})


def chat_completion(text="Hello", *, tool_calls=(), model="gpt-4o-mini", usage=USAGE, finish=None):
    """`tool_calls` are (name, arguments) pairs."""
    message = {"role": "assistant", "content": None if tool_calls else text}
    if tool_calls:
        message["tool_calls"] = [
            {"id": f"call_{n}", "type": "function", "function": _function(*call)}
            for n, call in enumerate(tool_calls)
        ]
    reason = finish or ("tool_calls" if tool_calls else "stop")
    choice = {"index": 0, "message": message, "finish_reason": reason}
    return _envelope("chat.completion", model, [choice]) | {"usage": usage}


def chat_stream(words=("Hel", "lo"), *, model="gpt-4o-mini", usage=USAGE, finish="stop"):
    """`words` are pieces of text, or whole deltas."""
    deltas = [{"content": word} if isinstance(word, str) else word for word in words]
    choices = [
        {"index": 0, "delta": delta, "finish_reason": None}
        for delta in [{"role": "assistant", "content": ""}, *deltas]
    ]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish})
    chunks = [_envelope("chat.completion.chunk", model, [choice]) for choice in choices]
    if usage:
        chunks.append(_envelope("chat.completion.chunk", model, []) | {"usage": usage})
    return event_stream(chunks, done=True)


def _function(name, arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return {"name": name, "arguments": text}


def _envelope(kind, model, choices):
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": model, "choices": choices}
