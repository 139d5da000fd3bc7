"""Whatever a stream holds, and however it is written and cut, its span says what it said."""

import asyncio
import gzip
import importlib
import json
import random
from typing import NamedTuple

import pytest

import runspan
from tests.support import provider_replies as replies
from tests.support.model_server import chat_stream
from tests.support.provider_clients import stainless
from tests.support.provider_forms import FORMS, comparable

WORDS = ["a", " b", "ø😀", "\\", '"', "}\n\n", "\r\n", "data:", "error", "_stop", "x" * 3000]
CALLS = [("search", {"for": "stop_reason"}), ("add", {"max_tokens": 1})]
FAILURE = {"type": "error", "error": {"type": "overloaded", "message": "Try again"}}


def events_of(reply):
    return [json.loads(event.partition(b"data:")[2]) for event in reply.body if b"{" in event]


def chat_events(words, calls):
    called = events_of(replies.chat_stream_of_calls(calls))[1:-2]
    *said, last, usage = events_of(chat_stream(words))
    return [*said, *called, last, usage]


def response_events(words, calls):
    *said, last = events_of(replies.response_stream(words))
    if calls:
        _, *called, whole = events_of(replies.response_stream(calls=calls))
        said += [event | {"output_index": event["output_index"] + 1} for event in called]
        last["response"]["output"] += whole["response"]["output"]
    return [*said, last]


def message_events(words, calls):
    *said, last, stop = replies.message_events(words)
    called = replies.message_events(calls=calls)[1:-2] if calls else []
    return [*said, *[event | {"index": event["index"] + 1} for event in called], last, stop]


FORMATS = {
    "OpenAI chat.completions": chat_events,
    "OpenAI responses": response_events,
    "Anthropic messages": message_events,
}


class Stream(NamedTuple):
    text: str
    calls: list
    fails: bool
    pieces: list
    headers: dict


def any_stream(name, dice):
    vocabulary = dice.sample(WORDS, dice.randint(1, 4))
    words = dice.choices(vocabulary, k=dice.choice([1, 5, 70]))
    calls = CALLS[: dice.randint(0, 2)]
    events = FORMATS[name](words, calls)
    if fails := dice.random() < 0.2:
        words, calls = words[: dice.randint(1, len(words))], []
        before_the_text = {"OpenAI chat.completions": 1, "OpenAI responses": 3}.get(name, 2)
        events = [*events[: before_the_text + len(words)], FAILURE]

    style = {"separators": dice.choice([(",", ":"), (",", ":"), None])}
    style["ensure_ascii"] = dice.random() < 0.5
    line_breaks = dice.choice([["\n"], ["\n"], ["\r\n"], ["\n", "\r\n"]])
    texts = []
    for event in events:
        data = json.dumps(event, **({} if dice.random() < 0.05 else style))
        if dice.random() < 0.02:
            data = data.replace("{", "{\ndata: ", 1)
        named = "" if "chat" in name else f"event: {event['type']}\n"
        texts.append(named + f"data: {data}\n\n")
        if dice.random() < 0.05:
            ping = 'event: ping\ndata: {"type": "ping"}\n\n' * name.startswith("Anthropic")
            texts.append(dice.choice([": still here\n\n", "\n", ping]))
    texts += ["data: [DONE]\n\n"] * ("chat" in name)
    pieces = [text.replace("\n", dice.choice(line_breaks)).encode() for text in texts]

    body, headers = b"".join(pieces), {"content-type": "text/event-stream"}
    if dice.random() < 0.15:
        body, headers["content-encoding"] = gzip.compress(body), "gzip"
    if "content-encoding" in headers or dice.random() < 0.7:
        cuts = sorted(dice.choices(range(len(body)), k=dice.choice([0, 3, 30, 300])))
        pieces = [body[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    return Stream("".join(words), calls, fails, pieces, headers)


class Provider:
    """A real client on a transport that, unlike a socket, keeps the cuts where they are."""

    def __init__(self, name, asynchronous):
        maker = name.partition(" ")[0]
        http_client = getattr(
            __import__(maker.lower()), f"Default{'Async' * asynchronous}HttpxClient"
        )
        httpx = importlib.import_module(http_client.__mro__[1].__module__.partition(".")[0])

        async def arriving():
            for piece in self.stream.pieces:
                yield piece

        def answer(_request):
            content = arriving() if asynchronous else iter(self.stream.pieces)
            return httpx.Response(200, headers=self.stream.headers, content=content)

        http = http_client(transport=httpx.MockTransport(answer))
        self.client = stainless(maker, "http://127.0.0.1:1", asynchronous, http_client=http)


@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize("way", ["streamed", "streamed async", "proxied", "proxied async"])
@pytest.mark.parametrize("name", FORMATS)
def test_the_span_says_what_the_stream_said(name, way, capture):
    form, provider = FORMS[f"{name} {way}"], Provider(name, way.endswith("async"))
    tracer = runspan.init(exporters=[], capture_content=capture, redact=False)

    async def outcome():
        try:
            return [comparable(value) for value in await form.use(provider.client)]
        except Exception as error:
            return type(error), str(error)

    for seed in range(12):
        provider.stream = stream = any_stream(name, random.Random(f"{way} {capture} {seed}"))
        with tracer.run("test") as run:
            traced = asyncio.run(outcome())
        runspan.uninstrument()
        assert traced == asyncio.run(outcome()), seed
        runspan.instrument()

        (event,), get = run.events, run.spans[0].attributes.get
        if stream.fails:
            assert (get("error.type"), run.usage.partial) == ("overloaded", True), seed
        else:
            assert (run.usage.total_tokens, event["status"]) == (120, "success"), seed
        assert list(get("runspan.response.tools", ())) == [call[0] for call in stream.calls], seed
        if capture and len(stream.text) < 16_000:
            ((text, *calls),) = [
                each["parts"] for each in json.loads(get("gen_ai.output.messages"))
            ]
            assert text["content"] == stream.text, seed
            assert [(call["name"], call["arguments"]) for call in calls] == stream.calls, seed
