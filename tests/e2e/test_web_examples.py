"""Each program in examples/web, started as its docstring says, and read back from Jaeger."""

import json
import uuid
from pathlib import Path
from urllib.error import HTTPError

import pytest

from tests.e2e import servers
from tests.e2e.jaeger_spans import ancestors
from tests.support.model_server import chat_completion, chat_stream
from tests.support.web_apps import CALLER_ID, EXAMPLES, post, serving, uvicorn

WEB = EXAMPLES / "web"
COMMANDS = {
    "fastapi": uvicorn(WEB / "fastapi_app.py"),
    "flask": ("-m", "flask", "--app", WEB / "flask_app.py", "run", "--port", "{port}"),
    "django": (WEB / "django_app.py", "runserver", "{port}", "--noreload"),
}
REQUEST_SPANS = {"fastapi": "POST /ask", "flask": "POST /ask", "django": "POST ask"}
with_and_without_own_tracing = pytest.mark.parametrize("own", ["", "1"], ids=["alone", "own"])


@pytest.fixture(scope="module")
def weather_url(jaeger, tmp_path_factory):
    with serving(
        *uvicorn(WEB / "weather_service.py"),
        log=tmp_path_factory.mktemp("weather") / "server.log",
        OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp_http,
        OTEL_SERVICE_NAME="weather",
    ) as url:
        yield url


@pytest.fixture
def start(jaeger, model_server, weather_url):
    return lambda framework, own: serving(
        *COMMANDS[framework],
        OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp_http,
        OTEL_SERVICE_NAME="support",
        OPENAI_BASE_URL=f"{model_server.url}/v1",
        OPENAI_API_KEY="x",
        WEATHER_URL=weather_url,
        TRACE_REQUESTS=own,
    )


@with_and_without_own_tracing
@pytest.mark.parametrize("framework", COMMANDS)
def test_a_request_and_the_service_its_tool_calls_make_one_trace(
    start, jaeger, model_server, framework, own
):
    trace_id = uuid.uuid4().hex
    model_server.replies(
        chat_completion(tool_calls=[("weather", {"city": "Oslo"})]), chat_completion("Take a coat")
    )
    with start(framework, own) as url:
        reply = json.loads(post(f"{url}/ask", {"question": "Coat?"}, trace_id=trace_id))
    servers.wait_for(
        lambda: sum("run_id" in span.tags for span in jaeger.spans(trace_id)) >= 6, "both services"
    )

    spans = jaeger.spans(trace_id)
    ours = [span for span in spans if "run_id" in span.tags]
    assert reply["answer"] == "Take a coat"
    assert [(span.service, span.name, ancestors(span, spans)[0]) for span in ours[1:]] == [
        ("support", "chat gpt-6-luna", "invoke_agent support"),
        ("support", "execute_tool weather", "invoke_agent support"),
        ("weather", "invoke_agent forecaster", "execute_tool weather"),
        ("weather", "retrieval", "invoke_agent forecaster"),
        ("support", "chat gpt-6-luna", "invoke_agent support"),
    ]
    assert ours[0].tags["run_id"] == reply["run_id"]
    assert ancestors(ours[0], spans)[-2:] == [REQUEST_SPANS[framework]] * bool(own) + [CALLER_ID]

    log = Path("server.log").read_text()
    assert f"assistant run={reply['run_id']} trace={trace_id} asking for the weather" in log
    # Jaeger takes no metrics, and that is no cause for a word in the log.
    assert "runspan:" not in log
    assert "metrics" not in log or (framework, own) == ("fastapi", "1")  # FastAPI's own exporter


@with_and_without_own_tracing
def test_a_run_lasts_as_long_as_its_streamed_response(start, jaeger, model_server, own):
    trace_id = uuid.uuid4().hex
    model_server.replies(chat_stream(["Take ", "a ", "coat"]))
    with start("fastapi", own) as url:
        assert post(f"{url}/stream", {"question": "Coat?"}, trace_id=trace_id) == "Take a coat"

    spans = jaeger.whole_run(trace_id)
    run, call = (span for span in spans if "run_id" in span.tags)
    assert call.parent_id == run.id
    assert call.start_us + call.duration_us <= run.start_us + run.duration_us + 1
    assert run.tags["runspan.run.total_tokens"] == 120
    assert "runspan.status" not in run.tags | call.tags
    assert ancestors(run, spans)[-2:] == ["POST /stream"] * bool(own) + [CALLER_ID]


@pytest.mark.parametrize("path", ["ask", "stream"])
def test_a_caller_is_refused_once_the_daily_budget_is_spent(start, model_server, monkeypatch, path):
    model_server.replies(chat_stream() if path == "stream" else chat_completion())
    monkeypatch.setenv("DAILY_USD", "0.00004")
    with start("fastapi", "") as url, pytest.raises(HTTPError) as raised:
        for _ in range(9):
            post(f"{url}/{path}", {"question": "Hi"}, trace_id=uuid.uuid4().hex)
    with raised.value as refusal:
        assert (refusal.code, json.load(refusal)["error"]) == (429, "Today's budget is spent")
