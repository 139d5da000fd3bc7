"""Real replies through the real SDKs. What is expected is read from the bytes, by other means."""

import base64
import json
import os
import re
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote

import pytest

import runspan
from tests.support import provider_clients as clients
from tests.support.model_server import Reply

FOLDER = os.environ.get("RUNSPAN_RECORDED")
EXCHANGES = [
    pytest.param(path.stem, json.loads(line), id=f"{path.stem}-{number}")
    for path in (sorted(Path(FOLDER).glob("*.jsonl")) if FOLDER else ())
    for number, line in enumerate(path.read_text().splitlines(), 1)
]
REASONS = {
    **dict.fromkeys(["stop", "end_turn", "stop_sequence", "completed"], "stop"),
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens"], "length"),
    **dict.fromkeys(["tool_calls", "tool_use"], "tool_calls"),
}


def replay(provider, url, path, request):
    if provider == "bedrock":
        return replay_on_bedrock(url, path, request)
    if provider == "gemini":
        client = clients.gemini(url, vertex=True)
        ask = {"model": re.search(r"models/(.*):", path)[1], "contents": request["contents"]}
        if "stream" in path:
            return list(client.models.generate_content_stream(**ask))
        return client.models.generate_content(**ask)
    client = clients.stainless("OpenAI" if provider == "openai" else "Anthropic", url)
    for name in path.split("/")[2:]:
        client = getattr(client, name)
    required = ("model", "messages", "input", "stream", "max_tokens", "encoding_format")
    named = {key: value for key, value in request.items() if key in required}
    reply = client.create(**named, extra_body=request)
    return list(reply) if request.get("stream") else reply


def replay_on_bedrock(url, path, request):
    client, (_, _, model, action) = clients.bedrock(url), path.split("/")
    model = {"modelId": unquote(model)}
    if action == "converse":
        return client.converse(**model, **request)
    if action == "converse-stream":
        return list(client.converse_stream(**model, **request)["stream"])
    if action == "invoke":
        return client.invoke_model(**model, body=json.dumps(request))["body"].read()
    reply = client.invoke_model_with_response_stream(**model, body=json.dumps(request))
    return list(reply["body"])


def stated(text, *keys):
    """The values of the first of `keys` that the text has."""
    for key in keys:
        if found := re.findall(rf'"{key}":\s*(\d+|"[^"]+")', text):
            return [json.loads(value) for value in found]
    return [None]


@pytest.mark.skipif(not FOLDER, reason="RUNSPAN_RECORDED is not set")
@pytest.mark.filterwarnings("ignore:The model .* is deprecated")
@pytest.mark.parametrize(("provider", "exchange"), EXCHANGES)
def test_the_span_says_what_the_reply_said(model_server, provider, exchange):
    body = (
        exchange["body"].encode()
        if "body" in exchange
        else base64.b64decode(exchange["body_base64"])
    )
    model_server.replies(Reply(body, exchange["status"], exchange["headers"]))
    refused = exchange["status"] >= 400
    # Half with content, since without it most chunks are never parsed.
    runspan.init(exporters=[], capture_content=len(body) % 2 == 0)
    with runspan.run("replay") as run, pytest.raises(Exception) if refused else nullcontext():
        replay(provider, model_server.url, exchange["path"], exchange["request"])

    span, _ = run.spans
    get = span.attributes.get
    assert get("gen_ai.request.model") in unquote(exchange["path"]) + json.dumps(
        exchange["request"]
    )
    if refused:
        assert (span.status, get("http.response.status_code")) == ("error", exchange["status"])
        return
    inner = [base64.b64decode(each) for each in re.findall(rb'"bytes":"([^"]+)"', body)]
    text = (b"".join(inner) or body).decode(errors="replace")
    headers = "".join(f'"{name}":{value},' for name, value in exchange["headers"].items())

    def tokens(*keys):
        return stated(text + headers, *keys)[-1]

    inputs = tokens(
        "prompt_tokens",
        "input_tokens",
        "promptTokenCount",
        "inputTokens",
        "inputTokenCount",
        "x-amzn-bedrock-input-token-count",
    )
    outputs = tokens(
        "completion_tokens",
        "output_tokens",
        "candidatesTokenCount",
        "outputTokens",
        "outputTokenCount",
        "x-amzn-bedrock-output-token-count",
    )
    if provider == "anthropic":
        inputs += sum(tokens(f"cache_{kind}_input_tokens") or 0 for kind in ("read", "creation"))
    if thoughts := tokens("thoughtsTokenCount"):
        outputs = (outputs or 0) + thoughts
    assert span.status == "success"
    assert (get("gen_ai.usage.input_tokens"), get("gen_ai.usage.output_tokens")) == (
        inputs,
        outputs,
    )
    assert get("gen_ai.response.model") == stated(text, "model", "modelVersion")[-1]

    reasons = stated(
        text,
        "finish_reason",
        "stop_reason",
        "finishReason",
        "stopReason",
        "completionReason",
        "reason",
        "status",
    )
    if "responses" in exchange["path"]:
        reasons = ["tool_calls"] if '"function_call"' in text else reasons[-1:]
    expected = [REASONS.get(reason.lower(), reason) for reason in reasons if reason]
    assert sorted(get("gen_ai.response.finish_reasons", ())) == sorted(expected)
    assert bool(get("runspan.response.tools")) >= ("tool_calls" in expected)
