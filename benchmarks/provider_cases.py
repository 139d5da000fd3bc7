"""One call through each provider's real SDK, over an in-process transport.

`make_call(provider, case)` gives a function of no arguments. A stream has 200 chunks of text.
"""

import io
import json
import os
from importlib import import_module

from tests.support import provider_forms as forms
from tests.support import provider_replies as replies
from tests.support.model_server import chat_completion, chat_stream

CASES = ("short", "stream")
CHUNKS = 200
_WORDS = [f" word{number}" for number in range(CHUNKS)]
_URL = "http://127.0.0.1"


def _pieces(reply):
    """The content type and the body's chunks, as compact as providers send them."""
    if isinstance(reply, dict):
        return "application/json", [json.dumps(reply).encode()]
    kind = reply.headers["content-type"]
    if "amazon" in kind:
        return kind, reply.body
    return kind, [chunk.replace(b'": ', b'":').replace(b', "', b',"') for chunk in reply.body]


def _transport(httpx, reply):
    kind, pieces = _pieces(reply)
    return httpx.MockTransport(
        lambda _: httpx.Response(200, headers={"content-type": kind}, content=iter(pieces))
    )


def _stainless(package, name, reply):
    sdk = import_module(package)
    httpx = import_module(sdk.DefaultHttpxClient.__mro__[-2].__module__.partition(".")[0])
    http = httpx.Client(transport=_transport(httpx, reply))
    return getattr(sdk, name)(api_key="x", base_url=_URL, http_client=http)


def _openai(streamed):
    client = _stainless("openai", "OpenAI", chat_stream(_WORDS) if streamed else chat_completion())
    return lambda: client.chat.completions.create(**forms.GPT, stream=streamed)


def _responses(streamed):
    reply = replies.response_stream(_WORDS) if streamed else replies.response()
    client = _stainless("openai", "OpenAI", reply)
    return lambda: client.responses.create(model="gpt-4o-mini", input="Hello", stream=streamed)


def _anthropic(streamed):
    reply = replies.message_stream(_WORDS) if streamed else replies.message()
    client = _stainless("anthropic", "Anthropic", reply)
    return lambda: client.messages.create(**forms.CLAUDE, stream=streamed)


def _gemini(streamed):
    import httpx
    from google import genai

    transport = _transport(httpx, replies.gemini_stream(_WORDS) if streamed else replies.gemini())
    options = {"base_url": _URL, "httpx_client": httpx.Client(transport=transport)}
    client = genai.Client(vertexai=False, api_key="x", http_options=options)
    method = "generate_content_stream" if streamed else "generate_content"
    return lambda: getattr(client.models, method)(**forms.GEMINI)


def _bedrock(streamed):
    import boto3
    from botocore.awsrequest import AWSResponse

    kind, pieces = _pieces(replies.converse_stream(_WORDS) if streamed else replies.converse())

    class Body(io.BytesIO):
        def stream(self):
            return iter(pieces)

    session = boto3.Session("testing", "testing", region_name="us-east-1")
    client = session.client("bedrock-runtime", endpoint_url=_URL)
    client.meta.events.register(
        "before-send", lambda **_: AWSResponse(_URL, 200, {"content-type": kind}, Body())
    )
    if streamed:
        return lambda: client.converse_stream(**forms.NOVA)["stream"]
    return lambda: client.converse(**forms.NOVA)


def _ollama(streamed):
    import httpx
    import ollama

    reply = replies.ollama_stream(_WORDS) if streamed else replies.ollama()
    client = ollama.Client(_URL, transport=_transport(httpx, reply))
    return lambda: client.chat(**forms.LLAMA, stream=streamed)


def _litellm(streamed):
    import litellm

    client = _stainless("openai", "OpenAI", chat_stream(_WORDS) if streamed else chat_completion())
    options = {"client": client, "api_base": _URL, "api_key": "x", "stream": streamed}
    return lambda: litellm.completion(**forms.GPT, **options)


PROVIDERS = {
    "openai": _openai,
    "responses": _responses,
    "anthropic": _anthropic,
    "gemini": _gemini,
    "bedrock": _bedrock,
    "ollama": _ollama,
    "litellm": _litellm,
}


def make_call(provider, case):
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", LITELLM_LOCAL_MODEL_COST_MAP="True")
    os.environ["LITELLM_OFFLINE_MODE"] = "true"
    streamed = {"short": False, "stream": True}[case]
    ask = PROVIDERS[provider](streamed)
    return (lambda: sum(1 for _ in ask())) if streamed else ask
