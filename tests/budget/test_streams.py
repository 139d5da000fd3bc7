"""What a stream counts for under a cap, when its caller has not asked for its usage."""

import asyncio
import json
import random
from contextlib import suppress
from importlib import import_module

import openai
import pytest

import runspan
from tests.support.agent_scene import limited
from tests.support.forms import GPT, chunks, settled
from tests.support.model_server import chat_stream

httpx = import_module(openai.DefaultHttpxClient.__mro__[1].__module__.partition(".")[0])
pytestmark = pytest.mark.usefixtures("tracer")
THOUGHT = {"prompt_tokens": 100, "completion_tokens": 2000, "total_tokens": 2100}
OPENAI = "https://api.openai.com/v1"


class Provider:
    """Answers in this process as OpenAI does, whatever the address."""

    def __init__(self, seed=0):
        self.requests, self._dice = [], random.Random(seed)

    def __call__(self, request):
        self.requests.append(body := json.loads(request.content))
        is_asked = body.get("stream_options", {}).get("include_usage")
        events = chat_stream(['"usage":null', "lo"], model="o3", usage=is_asked and THOUGHT).body
        if is_asked:
            events[:-2] = [event[:-3] + b',"usage":null}\n\n' for event in events[:-2]]
        data = b"".join(events).replace(b"\n", self._dice.choice([b"\n", b"\r\n"]))
        cuts = sorted(self._dice.choices(range(len(data)), k=self._dice.choice([0, 5, 50])))
        pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]

        class Body(httpx.SyncByteStream, httpx.AsyncByteStream):
            def __iter__(self):
                yield from pieces

            async def __aiter__(self):
                for piece in pieces:
                    yield piece

        return httpx.Response(200, headers={"content-type": "text/event-stream"}, stream=Body())

    def client(self, url=OPENAI, kind="OpenAI", **options):
        http = openai.DefaultAsyncHttpxClient if "Async" in kind else openai.DefaultHttpxClient
        make = getattr(openai, kind)
        return make(
            base_url=url, api_key="x", http_client=http(transport=self.transport), **options
        )

    @property
    def transport(self):
        return httpx.MockTransport(self)


def read(client, **options):
    async def use():
        stream = client.chat.completions.create(**GPT | {"model": "o3"}, stream=True, **options)
        return [chunk.to_dict() for chunk in (await chunks(await settled(stream)))[1:]]

    return asyncio.run(use())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["OpenAI", "AsyncOpenAI"])
def test_a_known_server_is_asked_and_the_caller_sees_nothing_of_it(kind, seed):
    provider = Provider(seed)
    uncapped = read(provider.client(kind=kind))
    with pytest.raises(runspan.RunLimitExceeded), limited(max_cost_usd=0.05) as run:
        while True:
            assert read(provider.client(kind=kind)) == uncapped

    assert "stream_options" not in provider.requests[0]
    assert (len(provider.requests), run.cost_usd, run.cost_partial) == (5, 0.0648, False)


def test_the_callers_own_options_stay():
    provider, options = Provider(), {"include_obfuscation": False}
    with limited(max_tokens=10**6):
        read(provider.client(), stream_options=options)
        *_, last = read(provider.client(), stream_options={"include_usage": True})
    assert provider.requests[0]["stream_options"] == options | {"include_usage": True}
    assert (options, last["usage"]) == ({"include_obfuscation": False}, THOUGHT)


def test_no_request_changes_under_other_limits_or_where_the_caller_sees_its_bytes():
    provider = Provider()
    old_azure = {"kind": "AzureOpenAI", "api_version": "2024-06-01"}
    with limited(max_llm_calls=9):
        read(provider.client())
    with limited(max_tokens=10**6):
        read(provider.client("https://gateway.test/v1"))
        read(provider.client("https://ours.openai.azure.com/openai", **old_azure))
        provider.client().chat.completions.with_raw_response.create(**GPT, stream=True)
    assert ["stream_options" in request for request in provider.requests] == [False] * 4


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({"max_completion_tokens": 3000}, 4),
        ({}, 3),
        ({"reasoning_effort": "none"}, 40),
    ],
)
def test_elsewhere_it_counts_its_maximum_or_an_allowance_for_reasoning(options, calls):
    provider = Provider()
    with limited(max_tokens=10_000) as run, suppress(runspan.RunLimitExceeded):
        for _ in range(40):
            read(provider.client("https://gateway.test/v1"), **options)
    assert (len(provider.requests), run.usage.total_tokens) == (calls, None)
