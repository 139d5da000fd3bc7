"""Every way of calling every client, each written once for the sync and the async client."""

import asyncio
import json
from functools import partial

import runspan
from tests.support import provider_clients as clients
from tests.support import provider_replies as replies
from tests.support.forms import (
    GPT,
    MESSAGES,
    QUESTION,
    Form,
    asking,
    body,
    chunks,
    connected,
    parsed,
    part,
    proxied,
    raw_body,
    whole,
    within,
)
from tests.support.http_forms import HTTP_FORMS
from tests.support.model_server import chat_completion, chat_stream

CLAUDE = {"model": replies.CLAUDE, "messages": MESSAGES, "max_tokens": 64}
GEMINI = {"model": "gemini-2.5-flash", "contents": QUESTION}
LLAMA = {"model": "llama3.2", "messages": MESSAGES}
NOVA = {
    "modelId": "us.amazon.nova-micro-v1:0",
    "messages": [{"role": "user", "content": [{"text": QUESTION}]}],
}
INVOKE = {
    "modelId": "global.anthropic.claude-sonnet-4-5-20250929-v1:0",
    "body": json.dumps({"anthropic_version": "bedrock-2023-05-31", "messages": MESSAGES}),
}


def _stainless_forms(resource, request, reply, stream, helpers=()):
    create, raw = f"{resource}.create", f"{resource}.with_raw_response.create"
    lazy = f"{resource}.with_streaming_response.create"
    yield "create", asking(create, request), reply, whole
    yield "raw", asking(raw, request), reply, partial(parsed, whole)
    yield (
        "streaming response",
        asking(lazy, request),
        reply,
        partial(within, partial(parsed, whole)),
    )
    if stream is None:
        return
    streamed = request | {"stream": True}
    yield "streamed", asking(create, streamed), stream, chunks
    yield "raw streamed", asking(raw, streamed), stream, partial(parsed, chunks)
    yield (
        "lines",
        asking(lazy, streamed),
        stream,
        partial(within, partial(part, "iter_lines", chunks)),
    )
    yield "proxied", asking(lazy, streamed), stream, partial(within, proxied)
    if helpers:
        helper = asking(f"{resource}.stream", request)
        yield "parse", asking(f"{resource}.parse", request), reply, whole
        yield "stream()", helper, stream, partial(within, chunks)
        for name in helpers:
            read = partial(part, name, chunks if name == "text_stream" else whole)
            yield name, helper, stream, partial(within, read)


def _stainless(asynchronous):
    chat = (GPT, chat_completion(), chat_stream())
    claude = (CLAUDE, replies.message(), replies.message_stream())
    text = {"model": "gpt-3.5-turbo-instruct", "prompt": QUESTION}
    answer = (
        {"model": "gpt-4o-mini", "input": QUESTION},
        replies.response(),
        replies.response_stream(),
    )
    embed = {"model": "text-embedding-3-small", "input": QUESTION}
    on_bedrock = (
        CLAUDE | {"model": INVOKE["modelId"]},
        claude[1],
        replies.invoke_stream(replies.message_events()),
    )
    helpers = ("text_stream", "get_final_message")
    for client, provider, resource, *details in [
        ("OpenAI", "openai", "chat.completions", *chat, ["get_final_completion"]),
        ("OpenAI", "openai", "responses", *answer, ["get_final_response"]),
        (
            "OpenAI",
            "openai",
            "completions",
            text,
            replies.text_completion(),
            replies.text_completion_stream(),
        ),
        ("OpenAI", "openai", "embeddings", embed, replies.embeddings(), None),
        ("AzureOpenAI", "azure.ai.openai", "chat.completions", *chat),
        ("Anthropic", "anthropic", "messages", *claude, helpers),
        ("Anthropic", "anthropic", "beta.messages", *claude, helpers),
        ("AnthropicBedrock", "aws.bedrock", "messages", *on_bedrock),
        ("AnthropicVertex", "gcp.vertex_ai", "messages", *claude),
    ]:
        connect = partial(clients.stainless, client, asynchronous=asynchronous)
        tokens = (100, None if resource == "embeddings" else 20)
        for name, *form in _stainless_forms(resource, *details):
            yield f"{client} {resource} {name}", Form(provider, connect, *form, tokens)


def _gemini(asynchronous):
    prefix = "aio." * asynchronous

    def chatting(method):
        start = asking(f"{prefix}chats.create", {"model": GEMINI["model"]})
        return lambda client: getattr(start(client), method)(QUESTION)

    for label, provider in (("Gemini", "gcp.gemini"), ("Vertex", "gcp.vertex_ai")):
        form = partial(Form, provider, partial(clients.gemini, vertex=label == "Vertex"))
        generate, stream = f"{prefix}models.generate_content", replies.gemini_stream()
        yield f"{label} create", form(asking(generate, GEMINI), replies.gemini(), whole)
        yield f"{label} streamed", form(asking(f"{generate}_stream", GEMINI), stream, chunks)
        yield f"{label} chat", form(chatting("send_message"), replies.gemini(), whole)
        yield f"{label} chat streamed", form(chatting("send_message_stream"), stream, chunks)
        embed = asking(f"{prefix}models.embed_content", GEMINI | {"model": "gemini-embedding-001"})
        vector = {"values": replies.VECTOR}
        if label == "Vertex":
            reply = {"predictions": [{"embeddings": vector | {"statistics": {"token_count": 100}}}]}
            yield "Vertex embed", form(embed, reply, whole, (100, None))
        else:  # which counts nothing
            yield "Gemini embed", form(embed, {"embeddings": [vector]}, whole, (None, None))


def _ollama(asynchronous):
    form = partial(
        Form, "ollama", partial(clients.ollama, asynchronous=asynchronous), error_type="429"
    )
    for method, request in (
        ("chat", LLAMA),
        ("generate", {"model": "llama3.2", "prompt": QUESTION}),
    ):
        yield f"ollama {method} create", form(asking(method, request), replies.ollama(), whole)
        streamed = asking(method, request, stream=True)
        yield f"ollama {method} streamed", form(streamed, replies.ollama_stream(), chunks)
    reply = {"embeddings": [replies.VECTOR], "prompt_eval_count": 100}
    embed = asking("embed", {"model": "nomic-embed-text", "input": QUESTION})
    yield "ollama embed", form(embed, reply, whole, (100, None))


def _boto3():
    form = partial(Form, "aws.bedrock", clients.bedrock)
    invoke, stream = asking("invoke_model", INVOKE), replies.invoke_stream(replies.message_events())
    return {
        "boto3 converse create": form(
            asking("converse", NOVA), replies.converse(), partial(part, "output", whole)
        ),
        "boto3 converse streamed": form(
            asking("converse_stream", NOVA),
            replies.converse_stream(),
            partial(part, "stream", chunks),
        ),
        "boto3 invoke create": form(invoke, replies.message(), body),
        "boto3 invoke in pieces": form(invoke, replies.message(), partial(part, "body", chunks)),
        "boto3 invoke in a with block": form(invoke, replies.message(), raw_body),
        "boto3 invoke streamed": form(
            asking("invoke_model_with_response_stream", INVOKE),
            stream,
            partial(part, "body", chunks),
        ),
    }


FORMS = (
    _boto3()
    | HTTP_FORMS
    | {
        name + " async" * asynchronous: form
        for family in (_stainless, _gemini, _ollama)
        for asynchronous in (False, True)
        for name, form in family(asynchronous)
    }
)


def forms_named(*endings):
    return [name for name in FORMS if name.removesuffix(" async").endswith(endings)]


CHANGING_HEADERS = {"x-amz-date", "authorization", "amz-sdk-invocation-id", "amz-sdk-request"}
CHANGING_HEADERS |= {"x-ms-client-request-id", "x-amzn-trace-id"}


def comparable(value):
    if hasattr(value, "model_dump"):
        return type(value), value.model_dump(exclude={"sdk_http_response"}, warnings=False)
    return type(value), value


def boundary(headers):
    """The random text between the parts of a form."""
    return headers.get("content-type", "").partition("boundary=")[2]


def both_ways(form, server):
    """What the caller and the server saw without tracing and with it, and the run."""

    async def outcome(client):
        try:
            seen = [comparable(value) for value in await form.use(client)]
        except Exception as error:
            seen = type(error), str(error)
        requests, server.requests = server.requests, []
        return seen, [
            (
                path,
                body.replace(boundary(headers).encode(), b""),
                {
                    k: v.replace(boundary(headers), "")
                    for k, v in headers.items()
                    if k not in CHANGING_HEADERS and "idempot" not in k
                },
            )
            for path, headers, body in requests
        ]

    async def compare():
        async with connected(form, server.url) as client:  # built before init()
            return await compare_on(client)

    async def compare_on(client):
        untraced = await outcome(client)
        runspan.init(exporters=[])
        with runspan.run("test") as run:
            traced = await outcome(client)
            spans = run.spans
        assert traced == untraced
        assert len(traced[1]) == 1
        (span,) = spans
        return traced[0], span, run

    return asyncio.run(compare())
