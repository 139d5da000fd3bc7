"""Ways of calling a model that are seen at the HTTP client: by hand, and through further SDKs."""

import json
from contextlib import asynccontextmanager
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace

from tests.support import provider_replies as replies
from tests.support.forms import (
    GPT,
    MESSAGES,
    QUESTION,
    Form,
    asking,
    chunks,
    part,
    settled,
    whole,
    within,
)
from tests.support.model_server import chat_completion, chat_stream
from tests.support.provider_clients import NO_CERTIFICATES, gemini

WAYS = ("post", "create"), ("stream", "streamed")
STREAM = {"stream": True}
CLAUDE = {"model": replies.CLAUDE, "messages": MESSAGES, "max_tokens": 64}
COMMAND = {"model": "command-r7b-12-2024", "messages": MESSAGES}
GEMINI = "/v1beta/models/gemini-2.5-flash"
CONTENTS = {"contents": [{"role": "user", "parts": [{"text": QUESTION}]}]}
LLAMA = {"model": "llama3.2", "messages": MESSAGES}
ANSWER = {"model": "gpt-4o-mini", "input": QUESTION}
# The provider, then the path, body and reply of a whole call and of a streamed one.
FORMATS = {
    "chat": (
        "openai",
        ("/v1/chat/completions", GPT, chat_completion()),
        ("/v1/chat/completions", GPT | STREAM, chat_stream()),
    ),
    "responses": (
        "openai",
        ("/v1/responses", ANSWER, replies.response()),
        ("/v1/responses", ANSWER | STREAM, replies.response_stream()),
    ),
    "messages": (
        "anthropic",
        ("/v1/messages", CLAUDE, replies.message()),
        ("/v1/messages?beta=true", CLAUDE | STREAM, replies.message_stream()),
    ),
    "generateContent": (
        "gcp.gemini",
        (f"{GEMINI}:generateContent", CONTENTS, replies.gemini()),
        (f"{GEMINI}:streamGenerateContent?alt=sse", CONTENTS, replies.gemini_stream()),
    ),
    "v2/chat": (
        "cohere",
        ("/v2/chat", COMMAND, replies.cohere()),
        ("/v2/chat", COMMAND | STREAM, replies.cohere_stream()),
    ),
    "api/chat": (
        "ollama",
        ("/api/chat", LLAMA | {"stream": False}, replies.ollama()),
        ("/api/chat", LLAMA, replies.ollama_stream()),
    ),
}


class Httpx:
    """Each of these posts to a path, and gives the types that it met and the bytes of the reply."""

    def __init__(self, url, package="httpx", asynchronous=False):
        make = getattr(import_module(package), "Async" * asynchronous + "Client")
        self.client, self.prefix = make(base_url=url, verify=NO_CERTIFICATES), "a" * asynchronous

    async def post(self, path, body):
        response = (await settled(self.client.post(path, json=body))).raise_for_status()
        return [type(response), response.content]

    async def stream(self, path, body):
        async def read(response):
            return await part(f"{self.prefix}iter_lines", chunks, response.raise_for_status())

        return await within(read, self.client.stream("POST", path, json=body))


class Requests:
    def __init__(self, url):
        self.url, self.session = url, import_module("requests").Session()

    async def post(self, path, body):
        (response := self.session.post(self.url + path, json=body)).raise_for_status()
        return [type(response), response.content]

    async def stream(self, path, body):
        with self.session.post(self.url + path, data=json.dumps(body), stream=True) as response:
            response.raise_for_status()
            return [type(response), type(response.raw), *response.iter_lines()]


class Aiohttp:
    def __init__(self, url):
        self.session = partial(import_module("aiohttp").ClientSession, url, raise_for_status=False)

    async def post(self, path, body):
        async with self.session() as session, session.post(path, json=body) as response:
            response.raise_for_status()
            return [type(response), await response.read()]

    async def stream(self, path, body):
        async with self.session() as session, session.post(path, data=json.dumps(body)) as response:
            response.raise_for_status()
            return [type(response), *await chunks(response.content)]


HTTP_CLIENTS = {
    "httpx": Httpx,
    "httpx async": partial(Httpx, asynchronous=True),
    "httpx2": partial(Httpx, package="httpx2"),
    "httpx2 async": partial(Httpx, package="httpx2", asynchronous=True),
    "requests": Requests,
}
# aiohttp and the further SDKs have an environment of their own.
HAS_FURTHER_CLIENTS = find_spec("mistralai") is not None
if HAS_FURTHER_CLIENTS:
    HTTP_CLIENTS["aiohttp async"] = Aiohttp


async def as_it_is(seen):
    return seen


def _by_hand():
    for label, connect in HTTP_CLIENTS.items():
        client, _, suffix = label.partition(" ")
        for name, (provider, *calls) in FORMATS.items():
            for (way, ending), (path, body, reply) in zip(WAYS, calls, strict=True):
                ask = asking(way, {"path": path, "body": body})
                title = f"plain {client} {name} {ending} {suffix}"
                yield title.strip(), Form(provider, connect, ask, reply, as_it_is, error_type="429")


def _mistralai(asynchronous):
    from mistralai.client import Mistral

    suffix = "_async" * asynchronous
    request = {"model": "mistral-small-latest", "messages": MESSAGES}
    form = partial(Form, "mistral", lambda url: Mistral("x", server_url=url), error_type="429")
    reply, stream = chat_completion(model=request["model"]), chat_stream(model=request["model"])
    yield "create", form(asking(f"chat.complete{suffix}", request), reply, whole)
    yield "streamed", form(asking(f"chat.stream{suffix}", request), stream, partial(within, chunks))
    vectors = replies.embeddings() | {"id": "e1", "model": "mistral-embed"}
    vectors["data"][0]["embedding"] = replies.VECTOR
    embed = asking(f"embeddings.create{suffix}", {"model": "mistral-embed", "inputs": QUESTION})
    yield "embed", form(embed, vectors, whole, (100, None))


def _cohere(asynchronous):
    import cohere

    def form(version, *details):
        make = getattr(cohere, f"{'Async' * asynchronous}Client{version}")
        connect = lambda url: make("x", base_url=url, max_retries=0)  # noqa: E731
        return Form("cohere", connect, *details, error_type="429")

    older = {"model": COMMAND["model"], "message": QUESTION}
    yield "create", form("V2", asking("chat", COMMAND), replies.cohere(), whole)
    yield "streamed", form("V2", asking("chat_stream", COMMAND), replies.cohere_stream(), chunks)
    yield "v1 create", form("", asking("chat", older), replies.older_cohere(), whole)
    stream = replies.older_cohere_stream()
    yield "v1 streamed", form("", asking("chat_stream", older), stream, chunks)
    texts = {"model": "embed-v4.0", "texts": [QUESTION], "input_type": "search_query"}
    vectors = {"id": "e1", "embeddings": {"float": [replies.VECTOR]}}
    vectors["meta"] = {"billed_units": {"input_tokens": 100}}
    yield "embed", form("V2", asking("embed", texts), vectors, whole, (100, None))


def _groq(asynchronous):
    import groq

    make, model = groq.AsyncGroq if asynchronous else groq.Groq, "openai/gpt-oss-20b"
    form = partial(Form, "groq", lambda url: make(api_key="x", base_url=url, max_retries=0))
    create = partial(asking, "chat.completions.create", GPT | {"model": model})
    yield "create", form(create(), chat_completion(model=model), whole)
    yield "streamed", form(create(stream=True), chat_stream(model=model), chunks)


def _huggingface_hub(asynchronous):
    import huggingface_hub

    make = getattr(huggingface_hub, f"{'Async' * asynchronous}InferenceClient")
    form = partial(Form, "openai", lambda url: make(base_url=url, api_key="x"), error_type="429")
    yield "create", form(asking("chat_completion", GPT), chat_completion(), whole)
    yield "streamed", form(asking("chat_completion", GPT | STREAM), chat_stream(), chunks)


def _azure(asynchronous):
    from azure.core.credentials import AzureKeyCredential

    make = import_module("azure.ai.inference" + ".aio" * asynchronous).ChatCompletionsClient

    @asynccontextmanager
    async def connect(url):
        client = make(url, AzureKeyCredential("x"), retry_total=0)
        yield client
        await settled(client.close())

    form = partial(Form, "azure.ai.inference", connect, error_type="429")
    yield "create", form(asking("complete", GPT), chat_completion(), whole)
    yield "streamed", form(asking("complete", GPT | STREAM), chat_stream(), chunks)


@asynccontextmanager
async def aioboto3_client(url, attempts=1, service="bedrock-runtime"):
    import aioboto3
    from botocore.config import Config

    config = Config(retries={"total_max_attempts": attempts, "mode": "standard"})
    session = aioboto3.Session("testing", "testing", region_name="us-east-1")
    async with session.client(service, endpoint_url=url, config=config) as client:
        yield client


def _aioboto3(asynchronous):
    if not asynchronous:
        return
    said = [{"role": "user", "content": [{"text": QUESTION}]}]
    nova = {"modelId": "us.amazon.nova-micro-v1:0", "messages": said}
    body = json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": MESSAGES})
    claude = {"modelId": "global.anthropic.claude-sonnet-4-5-20250929-v1:0", "body": body}
    form, read = partial(Form, "aws.bedrock", aioboto3_client), partial(part, "read", whole)
    events = replies.invoke_stream(replies.message_events())
    for name, method, request, reply, key, use in [
        ("converse create", "converse", nova, replies.converse(), "output", whole),
        ("converse streamed", "converse_stream", nova, replies.converse_stream(), "stream", chunks),
        ("invoke create", "invoke_model", claude, replies.message(), "body", read),
        ("invoke streamed", "invoke_model_with_response_stream", claude, events, "body", chunks),
    ]:
        yield name, form(asking(method, request), reply, partial(part, key, use))


def _dspy(asynchronous):
    import dspy
    from dspy import lm15

    def connect(model, url):
        lm = dspy.LM(model, api_base=url, api_key="x", cache=False, num_retries=0)
        return SimpleNamespace(ask=lm.acall if asynchronous else lm)

    ask = asking("ask", {"prompt": QUESTION})
    for model, provider, reply in [
        ("openai/gpt-4o-mini", "openai", replies.response()),
        (f"anthropic/{replies.CLAUDE}", "anthropic", replies.message()),
    ]:
        form = Form(provider, partial(connect, model), ask, reply, whole, error_type="429")
        yield f"{provider} create", form

    make = lm15.AsyncOpenAIChatLM if asynchronous else lm15.OpenAIChatLM
    request = lm15.Request(model=GPT["model"], messages=(lm15.Message.user(QUESTION),))
    stream = asking("stream", {"request": request})
    engine = lambda url: make(api_key="x", base_url=url)  # noqa: E731
    yield (
        "streamed",
        Form("openai", engine, stream, chat_stream(), chunks, error_type="429"),
    )


def _interactions(asynchronous):
    form = partial(
        Form, "gcp.gemini", partial(gemini, retry_options={"attempts": 1}), error_type="429"
    )
    request = {"model": "gemini-2.5-flash", "input": QUESTION}
    create = partial(asking, "aio." * asynchronous + "interactions.create", request)
    yield "create", form(create(), replies.interaction(), whole)
    yield "streamed", form(create(stream=True), replies.interaction_stream(), chunks)


FURTHER_SDKS = {
    "interactions": _interactions,
    "mistralai": _mistralai,
    "cohere": _cohere,
    "groq": _groq,
    "huggingface_hub": _huggingface_hub,
    "azure": _azure,
    "aioboto3": _aioboto3,
    "dspy": _dspy,
}
HTTP_FORMS = dict(_by_hand()) | {
    f"{package} {name}" + " async" * asynchronous: form
    for package, forms in (FURTHER_SDKS.items() if HAS_FURTHER_CLIENTS else ())
    for asynchronous in (False, True)
    for name, form in forms(asynchronous)
}
