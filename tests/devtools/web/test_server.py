import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest

import runspan
from runspan.cli.main import main
from runspan.devtools.web.api import MAX_UPLOAD_BYTES, MAX_UPLOADS
from tests.support.browser import serving
from tests.support.model_server import Reply
from tests.support.secrets import OPENAI_KEY, noise

EVENTS = [
    {"type": "llm_call", "model": "gpt-4o", "usage": {"prompt_tokens": 9, "completion_tokens": 1}},
    {"type": "llm_call", "model": "gpt-4o", "usage": None},
    {"type": "tool_call", "tool": "pay", "status": "error", "result": f"bad key {OPENAI_KEY}"},
]
FLAT = "".join(json.dumps(event | {"run_id": "r1"}) + "\n" for event in EVENTS)


def ask(url, path, method="GET", body=None, **headers):
    with closing(HTTPConnection(urlsplit(url).netloc)) as connection:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        if token := url.partition("?token=")[2]:
            headers["Authorization"] = f"Bearer {token}"
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        response.text = response.read().decode()
        return response


def view(url, path, *request):
    response = ask(url, path, *request)
    assert response.status == 200, response.text
    return json.loads(response.text)


@pytest.fixture
def url():
    with serving(FLAT) as url:
        yield url


def test_the_page_and_all_it_names_come_from_the_server_under_a_strict_policy(url):
    page = ask(url, "/")
    policy = page.getheader("Content-Security-Policy")
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy
    named = re.findall(r'(?:src|href)="(?!#|data:)([^"]+)"', page.text)
    assert "main.js" in named
    assert {ask(url, f"/{name}").status for name in named} == {200}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:8765"}, 200),
        ({"Host": "[::1]"}, 200),
        ({"Sec_Fetch_Site": "same-origin"}, 200),
        ({"Host": "site.example:8765"}, 403),
        ({"Host": "localhost.site.example"}, 403),
        ({"Host": "127.0.0.1.site.example"}, 403),
        ({"Host": ""}, 403),
        ({"Origin": "http://site.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec_Fetch_Site": "cross-site"}, 403),
        ({"Sec_Fetch_Site": "same-site"}, 403),
    ],
)
def test_only_its_own_host_name_and_origin_are_answered(url, headers, status):
    assert ask(url, "/api/runs", **headers).status == status
    assert ask(url, "/api/diagnose", "POST", **headers).status == status


def test_a_link_from_another_site_opens_the_page(url):
    assert ask(url, "/", Sec_Fetch_Site="cross-site").status == 200
    assert ask(url, "/api/diagnose").status == 404  # a link must not spend money


def test_no_path_or_url_in_a_request_is_read(url, model_server):
    file = Path("private.jsonl").absolute()
    file.write_text(FLAT)
    for path in ("/private.jsonl", f"/{file}", "/../api.py", "/%2e%2e/api.py", "/static/main.js"):
        assert ask(url, path).status == 404
    for named in (str(file), f"{model_server.url}/trace/abc"):
        assert ask(url, f"/api/runs?source={quote(named)}").status == 404
        assert ask(url, "/api/sources", "POST", named).status == 422
    assert model_server.requests == []


def test_a_secret_that_the_writer_left_is_in_no_answer(url):
    step = view(url, "/api/run")["verdict"]["step"]
    answers = [ask(url, f"/api/{path}") for path in ("run", f"step?step={quote(step)}", "export")]
    for answer in [*answers, ask(url, "/api/diagnose", "POST")]:
        assert "bad key" in answer.text and OPENAI_KEY[-20:] not in answer.text


def test_unknown_usage_is_not_zero_and_makes_the_total_partial(url):
    rows = view(url, "/api/run")["steps"]
    assert [(row["tokens"], row["tokens_partial"]) for row in rows] == [
        (10, True),
        (10, False),
        (None, True),
        (None, False),
    ]


def test_bad_requests_get_a_reason(url):
    too_large = ask(url, "/api/sources", "POST", Content_Length=str(MAX_UPLOAD_BYTES + 1))
    assert too_large.status == 413 and "runspan ui FILE" in too_large.text
    assert ask(url, "/api/sources", "POST", Content_Length="-1").status == 411
    assert "limit" in ask(url, "/api/runs?limit=many").text
    assert "no run 'zz'" in ask(url, "/api/run?run=zz").text
    assert ask(url, "/api/step?step=zz").status == 404


def test_the_oldest_upload_makes_room(url):
    ids = [view(url, "/api/sources", "POST", FLAT)["id"] for _ in range(MAX_UPLOADS + 1)]
    assert [source["id"] for source in view(url, "/api/settings")["sources"]] == ["", *ids[1:]]


def test_the_list_is_paged_and_sent_again_only_when_the_store_changes():
    tracer = runspan.init(exporters=[runspan.SpanStore()])

    def record(name):
        with runspan.run(name), runspan.run("nested"):
            pass
        assert tracer.flush(timeout=10)

    with serving(None) as url:
        record("first")
        known = view(url, "/api/runs")["revision"]
        run = view(url, "/api/run")
        assert ask(url, f"/api/runs?known={known}").status == 204
        record("second")
        listed = view(url, f"/api/runs?known={known}&limit=1")
        assert [run["name"] for run in listed["runs"]] == ["second"] and listed["more"]
        assert not view(url, "/api/runs?limit=2")["more"]
        assert len(view(url, "/api/runs?search=nested")["runs"]) == 2
        assert ask(url, f"/api/run?run={run['id']}&known={run['revision']}").status == 204


@pytest.mark.parametrize(
    "messages",
    ["[{cut short", "plain", "[null, 3, [], {}]", '[{"role": 1, "parts": {"type": []}}]'],
)
def test_messages_of_any_shape_are_shown(messages):
    texts = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": messages}
    span = {"traceId": "a" * 32, "spanId": "b" * 16, "name": "chat"}
    span |= {"startTimeUnixNano": "1000", "endTimeUnixNano": "2000"}
    span["attributes"] = [{"key": key, "value": {"stringValue": v}} for key, v in texts.items()]
    with serving(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})) as url:
        assert view(url, "/api/run")["steps"][1]["kind"] == "model"
        assert view(url, f"/api/step?step={'b' * 16}")["messages"][0]["parts"][0]["text"]


@pytest.mark.parametrize(
    ("result", "shown"),
    [
        (f"[{2**64 + 1}]", f"[\n  {2**64 + 1}\n]"),
        ('["\\ud800"]', '["\\ud800"]'),
        ("[" * 990 + "]" * 990, "[" * 990 + "]" * 990),
    ],
    ids=["long integer", "lone surrogate", "deep"],
)
def test_a_result_is_laid_out_only_if_that_changes_nothing(result, shown):
    with serving([{"type": "tool_call", "tool": "read", "result": result}]) as url:
        step = view(url, "/api/run")["steps"][1]["id"]
        (block,) = view(url, f"/api/step?step={quote(step)}")["blocks"]
    assert (block["title"], block["text"]) == ("Result", shown)


@pytest.fixture
def start(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    started = []

    def start(*words):
        Path("trace.jsonl").write_text(FLAT)
        command = [sys.executable, "-m", *words, "trace.jsonl", "--port", "0"]
        started.append(process := subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        banner = process.stdout.readline() + process.stdout.readline()
        return process, re.search(r"http://127\.0\.0\.1:\d+/\?token=\w+", banner)[0], banner

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize(
    "route",
    [
        *("GET /api/settings", "GET /api/runs", "GET /api/run", "GET /api/step"),
        *("GET /api/export", "POST /api/sources", "POST /api/diagnose", "GET /api/unknown"),
    ],
)
def test_nothing_but_the_pages_own_files_is_given_without_the_token(url, route):
    (method, path), (bare, token) = route.split(), url.split("?token=")
    for query in ("", "?token=", f"?token={token[:-1]}", f"?token={token}0", "?token=%C3%A9"):
        refusal = ask(bare, path + query, method, Cookie=f"token={token}")
        assert refusal.status == 401 and "runspan ui" in json.loads(refusal.text)["error"]
    assert ask(bare, path, method, Accept="text/html").text.startswith("Open the whole address")
    assert ask(bare, f"{path}?token={token}", method).status != 401


def test_the_token_is_in_no_answer(url):
    token = url.partition("?token=")[2]
    for path in ("/", "/api.js", "/api/settings", "/api/export"):
        answer = ask(url, f"{path}?token={token}")
        assert answer.status == 200 and token not in f"{answer.headers}{answer.text}"
        assert answer.getheader("Set-Cookie") is None


def test_the_token_lasts_until_others_could_have_read_it(start):
    def token():
        return start("runspan", "ui")[1].partition("?token=")[2]

    first, file = token(), Path("state/runspan/page-token")
    assert token() == first == file.read_text()
    assert [path.stat().st_mode & 0o777 for path in (file.parent, file)] == [0o700, 0o600]
    file.chmod(0o644)
    assert first != token() == file.read_text()
    assert (file.stat().st_mode & 0o777, list(file.parent.iterdir())) == (0o600, [file])


def test_with_nowhere_to_keep_a_token_it_still_needs_one(start, capfd):
    Path("state").write_text("not a folder")
    _, url, _ = start("runspan", "ui")
    assert (ask(url, "/api/runs").status, ask(url.split("?")[0], "/api/runs").status) == (200, 401)
    assert "lasts only until this stops" in capfd.readouterr().err


def test_with_no_key_it_starts_without_the_model(start):
    process, url, banner = start("runspan.devtools")
    assert "DEEPSEEK_API_KEY" in banner
    assert "DEEPSEEK_API_KEY" in view(url, "/api/diagnose", "POST")["note"]
    process.send_signal(signal.SIGINT)
    assert process.wait(10) == 0


def test_the_models_key_is_never_shown(start, model_server, monkeypatch):
    key = "plain-" + noise(10).lower()
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model_server.url}/v1")
    model_server.replies(Reply({"error": {"message": f"{key} is not valid"}}, 401))
    _, url, banner = start("runspan", "ui", "--provider", "openai", "--model", "small")
    settings = ask(url, "/api/settings").text
    assert "openai/small" in settings and model_server.requests == []
    refusal = ask(url, "/api/diagnose", "POST").text
    assert "is not valid" in refusal and key not in refusal + settings + banner
    assert model_server.requests[0].json()["model"] == "small"


def test_no_llm_asks_no_model_even_with_a_key(start, model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model_server.url}/v1")
    _, url, _ = start("runspan", "ui", "--provider", "openai", "--no-llm")
    assert "pay" in view(url, "/api/diagnose", "POST")["verdict"]["what"]
    assert model_server.requests == []


def test_what_stops_it_starting_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["ui", "--port", str(taken.getsockname()[1])]) == 1
    assert "Choose another --host or --port" in capsys.readouterr().err
    assert main(["ui", "missing.jsonl"]) == 1
    assert "cannot read missing.jsonl" in capsys.readouterr().err
    assert main(["ui", "--provider", "nobody"]) == 1
    assert "unknown provider 'nobody'" in capsys.readouterr().err
