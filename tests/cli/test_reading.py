import hashlib
import json
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from rich.cells import cell_len

import runspan
from runspan.cli.main import main
from tests.support.model_server import Reply, chat_stream, event_stream

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
HOSTILE = "[red]x[/oops] \x1b]0;title\x07 \x9b2J \u202e 漢字\nnext"


@pytest.fixture
def command(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    def run(*words, status=0):
        assert main(words) == status
        printed = capsys.readouterr()
        run.notes = printed.err
        return json.loads(printed.out) if "--json" in words else printed.out

    return run


def write_runs(**cities):
    events = [
        event | {"run_id": run_id}
        for run_id, city in cities.items()
        for event in (
            {"type": "llm_call", "model": "gpt-4o-mini", "usage": USAGE, "latency_ms": 100},
            {"type": "tool_call", "tool": "weather", "params": {"city": city}, "result": city}
            | {"status": "success" if city == "Oslo" else "error", "latency_ms": 10 * len(city)},
        )
    ]
    Path("t.jsonl").write_text("".join(json.dumps(event) + "\n" for event in events))


def test_the_demo_needs_no_provider_sdk_and_is_stored(command):
    program = "import sys; sys.modules['openai'] = None; import runspan.__main__"
    shown = subprocess.run([sys.executable, "-c", program, "demo"], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    assert all(text in shown.stdout for text in ("━", "3,899", "Tool refund failed", "shop:***@"))
    assert [run["agent"] for run in command("ls", "--json")] == ["support", "policy"]
    assert command("diagnose", "--json")["first_bad_step"] == 6


def test_a_run_and_a_source_come_in_either_order(command):
    write_runs(first="Oslo", second="Bergen")
    for words, run_id in [
        (["t.jsonl"], "second"),
        (["fi", "t.jsonl"], "first"),
        (["t.jsonl", "fi"], "first"),
        (["fi", "--json", "t.jsonl"], "first"),
    ]:
        assert command("show", *words, "--json")["run_id"] == run_id
    command("show", "absent.jsonl", status=1)
    assert "cannot read absent.jsonl" in command.notes


def test_an_empty_folder_says_how_to_begin(command):
    assert command("ls", "--json") == []
    command("show", status=1)
    assert "runspan demo" in command.notes and not Path(".runspan").exists()


def test_json_lists_every_run_of_a_file_and_damage_is_noted(command):
    write_runs(**{f"run{number}": "Oslo" for number in range(300)})
    with open("t.jsonl", "a") as file:
        file.write('{"type": "llm_')
    runs = command("ls", "t.jsonl", "--json")
    assert len(runs) == 300 and "line 601" in command.notes
    assert runs[0].items() >= {"run_id": "run299", "status": "ok", "total_tokens": 120}.items()
    assert len(command("ls", "t.jsonl").splitlines()) == 21 and "--all" in command.notes


def test_ls_filters_the_store(command):
    tracer = runspan.Tracer(exporters=[runspan.SpanStore()])
    with pytest.raises(KeyError), tracer.run("bad"):
        raise KeyError
    for _ in range(250):
        with tracer.run("good"):
            pass
    tracer.close()

    def agents(*words):
        return [run["agent"] for run in command("ls", "--json", *words)]

    assert agents("--status", "error") == agents("--agent", "bad") == ["bad"]
    assert agents("--since", "1h", "--all") == ["good"] * 250 + ["bad"]
    assert agents("--until", "1h") == agents("--since", "2200-01-01") == []
    assert agents("-n", "2") == ["good"] * 2


@pytest.mark.parametrize("words", ["ls", "show", "diagnose", "stats", "diff a b"])
def test_trace_text_stays_text_and_fits_the_terminal(command, words):
    write_runs(a="Oslo", b=HOSTILE)
    Path("t.jsonl").write_text(
        Path("t.jsonl").read_text().replace('"weather"', json.dumps(HOSTILE))
    )
    printed = command(*words.split(), "t.jsonl")
    assert not set(printed) & set("\x1b\x07\x9b\u202e")
    assert max(map(cell_len, printed.splitlines())) <= 80
    assert words != "diagnose" or " \n" not in printed
    assert words == "ls" or "[red]x[/oops]" in printed


def test_stats_and_diff(command):
    write_runs(a="Oslo", b="Bergen", c="Oslo")
    tables = command("stats", "t.jsonl", "--json")
    assert (tables["models"][0]["total_tokens"], tables["models"][0]["cost_usd"]) == (360, 8.1e-05)
    assert tables["tools"] == [
        {"name": "weather", "calls": 3, "failures": 1, "p50_ms": 40, "p95_ms": 60, "total_ms": 140}
    ]
    apart = command("diff", "a", "b", "t.jsonl", "--json")
    assert (apart["parting"]["second"]["step_index"], apart["change"]["duration_ms"]) == (2, 20)
    assert command("diff", "t.jsonl", "a", "c", "--json")["parting"] is None


def test_an_agent_that_calls_itself_spends_each_token_once(command):
    tracer = runspan.Tracer(exporters=[runspan.SpanStore()])
    with tracer.run("planner"), tracer.run("planner"):
        tracer.emit({"type": "llm_call", "model": "gpt-4o-mini", "usage": USAGE})
    tracer.close()
    (agent,) = command("stats", "--json")["agents"]
    assert (agent["calls"], agent["total_tokens"]) == (2, 120)


def test_cached_tokens_in_agentmakers_file_have_the_caches_price(command):
    usage = {"prompt_tokens": 1205, "completion_tokens": 10, "total_tokens": 1215}
    usage |= {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200}
    event = {"type": "llm_call", "model": "claude-sonnet-4-5", "usage": usage, "run_id": "r"}
    Path("t.jsonl").write_text(json.dumps(event))
    assert command("ls", "t.jsonl", "--json")[0]["cost_usd"] == 0.001215


@pytest.mark.parametrize("source", ["t.jsonl", "t.db"])
def test_a_stream_that_broke_off_has_unknown_tokens_and_a_refusal_none(
    command, model_server, source
):
    tracer = runspan.init(exporters=[runspan.JsonlExporter("t.jsonl"), runspan.SpanStore("t.db")])
    broken = chat_stream().body[:2] + event_stream([{"error": {"message": "Overloaded"}}]).body
    expected = {}
    for reply, tokens in ((Reply(broken), None), (Reply({}, 429), 0)):
        model_server.replies(reply)
        with pytest.raises(openai.APIError), runspan.run("r") as run:
            list(model_server.openai().chat.completions.create(model="m", messages=[], stream=True))
        expected[run.run_id] = tokens
    tracer.close()
    listed = command("ls", source, "--json")
    assert {run["run_id"]: run["total_tokens"] for run in listed} == expected


def test_a_tiny_cost_is_not_drawn_as_zero(command):
    Path("t.jsonl").write_text(json.dumps({"type": "llm_call", "model": "m", "cost_usd": 1.6e-7}))
    assert "<$0.000001" in command("stats", "t.jsonl")


def test_diagnose_falls_back_on_the_findings_when_the_model_cannot_be_asked(command):
    write_runs(b="Bergen")
    assert "Tool weather failed" in command("diagnose", "t.jsonl", "--provider", "openai", status=1)
    assert command.notes.endswith("set OPENAI_API_KEY\n")


def test_html_is_written_but_never_over_a_trace(command):
    write_runs(b="Bergen")
    command("show", "t.jsonl", "--html", "run.html")
    assert "Bergen" in Path("run.html").read_text()
    command("show", "t.jsonl", "--html", "t.jsonl", status=1)
    assert command("ls", "t.jsonl", "--json")[0]["run_id"] == "b"


def test_show_keeps_a_random_id_and_masks_the_same_text_elsewhere(command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    value = hashlib.md5(b"request").hexdigest()
    event = {"type": "approval_required", "request_id": value, "note": value, "run_id": "r1"}
    Path("t.jsonl").write_text(json.dumps(event))
    assert f"request_id={value}, note=***" in command("show", "t.jsonl")
