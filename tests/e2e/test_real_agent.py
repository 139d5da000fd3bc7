"""A web request, the real openai SDK, a real model and a real backend, with nothing faked."""

import json
import re
import urllib.error
import urllib.request
from pathlib import Path

import pytest
import requests

import runspan
from tests.e2e import servers
from tests.e2e.jaeger_spans import ancestors
from tests.support import secrets
from tests.support.forms import MESSAGES
from tests.support.loopback import LoopbackServer, respond
from tests.support.web_apps import CALLER_ID, post, serving, uvicorn

SERVICE = Path(__file__).with_name("weather_service.py")
SECRETS = {
    "argument": secrets.AWS_KEY_ID,
    "named argument": secrets.noise(14, seed=2),
    "result": secrets.OPENAI_KEY,
    "exception": secrets.PASSWORD,
    "client key": secrets.noise(20, seed=3),
    "cookie": secrets.noise(20, seed=4),
}


class Wiretap(LoopbackServer):
    """Passes OTLP requests on to a real receiver, and keeps every byte of them."""

    def __init__(self, receiver):
        super().__init__()
        self.receiver, self.seen = receiver, b""

    def handle(self, handler, body):
        self.seen += handler.path.encode() + handler.headers.as_bytes() + body
        request = urllib.request.Request(self.receiver + handler.path, body, dict(handler.headers))
        try:
            answer = servers.DIRECT.open(request, timeout=30)
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            respond(handler, answer.status, answer.read())


@pytest.fixture(scope="module")
def llama():
    with servers.llama_server() as server:
        yield server


@pytest.mark.parametrize("own_tracing", ["no", "yes"], ids=["alone", "with FastAPI's tracing"])
def test_a_run_arrives_under_its_request_and_no_secret_leaves(llama, jaeger, own_tracing, tmp_path):
    trace_ids = {
        broken: secrets.noise(32, "123456789abcdef", own_tracing + broken) for broken in "01"
    }
    with (
        Wiretap(jaeger.otlp_http) as wire,
        serving(
            *uvicorn(SERVICE),
            OTEL_EXPORTER_OTLP_ENDPOINT=wire.url,
            OPENAI_BASE_URL=llama.openai_url,
            OPENAI_API_KEY=SECRETS["client key"],
            SECRETS=json.dumps(SECRETS),
            OWN_TRACING=own_tracing,
        ) as url,
    ):
        answers = {
            broken: post(
                f"{url}/ask?broken={broken}",
                trace_id=trace_id,
                cookie=f"session={SECRETS['cookie']}",
            )
            for broken, trace_id in trace_ids.items()
        }

    events = [json.loads(line) for line in Path("events.jsonl").read_text().splitlines()]
    for broken, trace_id in trace_ids.items():
        answer = json.loads(answers[broken])
        spans = jaeger.whole_run(trace_id)
        run, first, tool, second = (span for span in spans if "run_id" in span.tags)

        assert [span.name for span in (run, first, tool, second)] == [
            *("invoke_agent forecaster", "chat smol", "execute_tool weather", "chat smol")
        ]
        assert {span.parent_id for span in (first, tool, second)} == {run.id}
        assert {span.tags["run_id"] for span in (run, first, tool, second)} == {answer["run_id"]}
        assert ancestors(run, spans)[-2:] == ["POST /ask"] * (own_tracing == "yes") + [CALLER_ID]

        assert answer["tokens"] == [
            call.tags["gen_ai.usage.input_tokens"] + call.tags["gen_ai.usage.output_tokens"]
            for call in (first, second)
        ]
        assert run.tags["runspan.run.total_tokens"] == sum(answer["tokens"])
        assert 0 < second.tags["gen_ai.response.time_to_first_chunk"] * 1e6 <= second.duration_us
        assert json.loads(tool.tags["gen_ai.tool.call.arguments"]) == {
            "city": "Oslo",
            "api_key": "***",
            "note": "signed in as ***",
            "broken": broken == "1",
        }
        assert [span for span in spans if span.failed] == [tool] * int(broken)
        types = [event["type"] for event in events if event["run_id"] == answer["run_id"]]
        assert types == ["llm_call", "tool_call", "llm_call"]

    # What surrounded each secret did leave, so the search below looks in the right places.
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for left in (wire.seen, files):
        assert b"Read with ***" in left
        assert b"postgres://app:***@db/weather" in left
        for place, secret in SECRETS.items():
            pieces = [secret[at : at + 8].encode() for at in range(len(secret) - 7)]
            assert not any(piece in left for piece in pieces), f"the {place} leaked"
    assert "runspan:" not in Path("server.log").read_text()


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
def test_plain_requests_is_traced_and_limited(llama, path, stream):
    runspan.init(exporters=[], capture_content=True)
    body = {"model": llama.model, "messages": MESSAGES, "max_tokens": 8, "stream": stream}
    body["stream_options"] = {"include_usage": True}
    limits = runspan.RunLimits(max_llm_calls=1)
    with pytest.raises(runspan.RunLimitExceeded), runspan.run("test", limits=limits) as run:
        while True:
            lines = list(requests.post(llama.url + path, json=body, stream=stream).iter_lines())

    reported = re.findall(rb'"(?:completion|output)_tokens":(\d+)', b"".join(lines))[-1]
    assert (run.usage.output_tokens, run.usage.partial) == (int(reported), False)
    assert run.usage.input_tokens > 5
    (answer,) = json.loads(run.spans[0].attributes["gen_ai.output.messages"])
    assert answer["parts"][0]["content"].strip()
