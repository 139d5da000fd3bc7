"""Every way of reading a streamed reply from an HTTP client, to its end or not."""

import asyncio
import gc
import gzip
import io
import pickle

import httpx
import pytest
import requests

import runspan
from tests.support.forms import GPT
from tests.support.model_server import Reply, chat_stream

BODY = GPT | {"stream": True}
EVENTS = chat_stream(["word "] * 50)
PLAIN = b"".join(EVENTS.body)
ZIPPED = Reply(gzip.compress(PLAIN), 200, EVENTS.headers | {"content-encoding": "gzip"})


def until_empty(read):
    return b"".join(iter(read, b""))


READS = {
    "content": lambda response: response.content,
    "text": lambda response: response.text,
    "iteration": lambda response: list(response),
    "bytes one by one": lambda response: b"".join(response.iter_content()),
    "as they come": lambda response: b"".join(response.iter_content(None)),
    "text lines": lambda response: list(response.iter_lines(decode_unicode=True)),
    "a peek": lambda response: next(response.iter_content(10)) + response.raw.read(None, True),
    "pickle": lambda response: pickle.loads(pickle.dumps(response)).content,
    "raw": lambda response: response.raw.read(),
    "raw pieces": lambda response: until_empty(lambda: response.raw.read(100)),
    "raw decoded": lambda response: until_empty(lambda: response.raw.read(100, True)),
    "raw read1": lambda response: until_empty(lambda: response.raw.read1(100)),
    "raw stream": lambda response: b"".join(response.raw.stream(100)),
    "raw lines": lambda response: list(response.raw),
    "raw buffered": lambda response: io.BufferedReader(response.raw).read(),
}


@pytest.mark.parametrize("reply", [EVENTS, EVENTS._replace(body=PLAIN), ZIPPED])
@pytest.mark.parametrize("way", READS)
def test_requests_gives_the_same_and_the_span_has_it_all(model_server, way, reply):
    if way == "a peek" and reply is EVENTS:
        reply = reply._replace(body=PLAIN)  # urllib3 cannot go on with a chunked one
    model_server.replies(reply)

    def read():
        url = model_server.url + "/v1/chat/completions"
        return READS[way](requests.post(url, json=BODY, stream=True))

    untraced = read()
    runspan.init(exporters=[], capture_content=True)
    with runspan.run("test") as run:
        assert read() == untraced
    assert (run.events[0]["status"], run.usage.total_tokens) == ("success", 120)
    assert "word " * 50 in run.spans[0].attributes["gen_ai.output.messages"]


def open_with_requests(url):
    response = requests.post(url, json=BODY, stream=True)
    return response, response.iter_content(None)


def open_with_httpx(url):
    client = httpx.Client()
    response = client.send(client.build_request("POST", url, json=BODY), stream=True)
    return response, response.iter_bytes()


@pytest.mark.parametrize("chunks_read", [0, 1])
@pytest.mark.parametrize("leave", ["close", "drop"])
@pytest.mark.parametrize("start", [open_with_requests, open_with_httpx])
def test_a_stream_left_early_is_interrupted(model_server, tracer, start, leave, chunks_read):
    model_server.replies(EVENTS._replace(body=EVENTS.body[:3]))
    with runspan.run("test") as run:
        response, chunks = start(model_server.url + "/v1/chat/completions")
        for _ in range(chunks_read):
            next(chunks)
        if leave == "close":
            response.close()
        else:
            del response, chunks
            gc.collect()
    assert ([event["status"] for event in run.events], run.usage.partial) == (["interrupted"], True)


def test_a_caller_who_stops_at_done_and_closes_nothing_has_paid(model_server, tracer):
    model_server.replies(EVENTS)

    async def ask():
        client, url = httpx.AsyncClient(), model_server.url + "/v1/chat/completions"
        with runspan.run("test") as run:
            response = await client.send(client.build_request("POST", url, json=BODY), stream=True)
            lines = response.aiter_lines()
            while await anext(lines) != "data: [DONE]":
                pass
        return run.spans[-1].attributes

    totals = asyncio.run(ask())
    assert (totals["runspan.run.total_tokens"], "runspan.run.cost_partial" in totals) == (
        120,
        False,
    )
