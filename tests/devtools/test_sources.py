import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pytest

import runspan
from runspan.devtools import TraceError, open_source, open_text
from runspan.devtools.sources import lines
from runspan.spans import Span
from runspan.testing import ScriptedLLM
from tests.support.secrets import OPENAI_KEY, PASSWORD

USAGE = {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}
EVENTS = [
    {"type": "llm_call", "model": "gpt-4o-mini", "usage": USAGE, "run_id": "aa1"},
    {"type": "llm_call", "model": "gpt-4o-mini", "usage": USAGE, "run_id": "aa2"},
    {"type": "tool_call", "tool": "t", "status": "success", "result": "a\u2028b", "run_id": "aa1"},
    {"type": "run_error", "error_type": "KeyError", "message": "x", "run_id": "aa2"},
]
LINES = [json.dumps(event, ensure_ascii=False) for event in EVENTS]
EXPECTED = [("aa2", "error", 2, 120), ("aa1", "ok", 2, 120)]


def outline(source):
    return [(run.run_id, run.status, run.step_count, run.total_tokens) for run in source.runs()]


def shape(run):
    return [(node.depth, node.kind) for node in run.nodes]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "\n \n" + "\n\n".join(LINES) + "\n\n",
        json.dumps(EVENTS),
        "\n".join(LINES).replace(": 120", ': "120"').replace(": 100", ': "100"'),
        json.dumps(EVENTS, indent=2),
        "[\n" + ",\n".join(LINES) + "\n]",
        "\n".join(json.dumps(event, indent=2) for event in EVENTS),
    ],
)
def test_the_layout_of_a_file_changes_nothing(text):
    Path("trace").write_bytes(text.encode())
    for given in ("trace", Path("trace"), text, text.encode(), EVENTS):
        with open_source(given) as source:
            assert (outline(source), source.skipped) == (EXPECTED, 0)
            assert source.load("aa1").steps[1].fields["result"] == "a\u2028b"


def test_damaged_lines_are_skipped_and_reported_by_number():
    text = "\n".join([LINES[0][:30], *LINES[:2], "[1]", *LINES[2:], "[" * 5000, LINES[0][:9]])
    with open_text(text.encode() + b"\n\xff\xfe") as source:
        assert outline(source) == EXPECTED
        places = [problem.partition(":")[0] for problem in source.problems]
        assert places == ["line 1", "line 4", "line 7", "line 8", "line 9"]


def test_what_pythons_json_writes_is_not_damage():
    event = EVENTS[2] | {"result": [float("nan"), "\ud800", 2**70]}
    with open_text(json.dumps(event)) as source:
        assert source.load().steps[0].fields["result"] == ["nan", "\ufffd", str(2**70)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"name,age\nAda,36\n", "is not a trace"),
        (b'{"name": "app", "type": "module"}', "JSON, but not a trace"),
        (LINES[0].encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "nested too deep"),
        (json.dumps(EVENTS, indent=2).encode()[:-40], "not valid JSON: see line"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_trace_gets_one_clear_message(content, message):
    Path("file").write_bytes(content)
    with pytest.raises(TraceError, match=message):
        open_source("file")


def test_input_past_a_limit_is_refused():
    for size, message in (
        (lines.MAX_FILE_BYTES, "2 GB"),
        (lines.MAX_DOCUMENT_BYTES, "line 1 .* 64 MB"),
    ):
        with open("sparse", "wb") as file:
            file.truncate(size + 1)
        with pytest.raises(TraceError, match=message):
            open_source("sparse")


def test_other_databases_and_missing_files_are_named():
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute("CREATE TABLE orders(id)")
    with pytest.raises(TraceError, match="holds no trace"):
        open_source("shop.db")
    with pytest.raises(TraceError, match="No such file"):
        open_source("absent.jsonl")


def test_text_from_others_is_never_a_path():
    Path("trace").write_text(LINES[0])
    with pytest.raises(TraceError, match="not a trace"):
        open_text("trace")


def test_a_run_is_found_by_a_unique_prefix():
    with open_source(
        [*EVENTS, EVENTS[0] | {"run_id": "b7"}, EVENTS[0] | {"run_id": "b"}]
    ) as source:
        assert [source.load(given).run_id for given in (None, "b", "aa1")] == ["b", "b", "aa1"]
        with pytest.raises(TraceError, match="several runs"):
            source.load("aa")
        with pytest.raises(TraceError, match="no run 'zz'"):
            source.load("zz")


def test_secrets_that_the_writer_left_in_are_masked():
    tracer = runspan.Tracer(
        exporters=[runspan.SpanStore(), runspan.JsonlExporter("flat")], redact=False
    )

    @runspan.tool
    def log_in(password, note):
        raise ValueError(f"{password} is wrong, and so is {OPENAI_KEY}")

    with suppress(ValueError), tracer.run("a", query=OPENAI_KEY):
        log_in(PASSWORD, OPENAI_KEY)
    tracer.close()
    assert PASSWORD in Path("flat").read_text()
    for given in (None, "flat"):
        with open_source(given) as source:
            text = json.dumps([source.load().to_dict(), *[run.to_dict() for run in source.runs()]])
        assert "is wrong" in text and PASSWORD not in text and OPENAI_KEY not in text


@pytest.mark.parametrize("order", [1, -1])
def test_an_echo_in_a_file_is_masked_whether_it_comes_first_or_last(order):
    call = {"type": "tool_call", "tool": "t", "status": "success", "run_id": "a"}
    events = [call | {"params": {"password": PASSWORD}}, call | {"result": f"{PASSWORD} is wrong"}]
    with open_text("\n".join(map(json.dumps, events[::order]))) as source:
        text = json.dumps(source.load().to_dict())
    assert "*** is wrong" in text and PASSWORD not in text


def test_an_error_names_the_run_id_that_it_did_not_find():
    run_id = "9e107d9d372bb6826bd81d3542a419d6"
    with open_text("\n".join(LINES)) as source, pytest.raises(TraceError, match=run_id):
        source.load(run_id)


@pytest.mark.parametrize("given", [None, ".", "flat.jsonl", "flat.db", "lifecycle.jsonl"])
def test_a_nested_run_is_in_its_parents_tree_and_totals(given):
    sinks = [
        runspan.SpanStore(),
        runspan.JsonlExporter("flat.jsonl"),
        runspan.SqliteExporter("flat.db"),
    ]
    tracer = runspan.init(exporters=sinks)
    inner = runspan.Agent("inner", ScriptedLLM(["Yes"], usage=USAGE))
    results = []

    def delegate():
        results.append(inner.run("Well?", result_format="object"))

    llm = ScriptedLLM([ScriptedLLM.tool_call("delegate"), "Done"], usage=USAGE)
    results.append(runspan.Agent("outer", llm, tools=[delegate]).run("Go", result_format="object"))
    for result in results * 2:
        result.run.export_trace_to(runspan.JsonlTraceExporter("lifecycle.jsonl"))
    assert tracer.flush()
    with open_source(given) as source:
        assert outline(source) == [
            (results[1].trace_id, "ok", 4, 360),
            (results[0].trace_id, "ok", 1, 120),
        ]
        assert shape(source.load()) == [
            (0, "run"),
            (1, "model"),
            (1, "tool"),
            (2, "run"),
            (3, "model"),
            (1, "model"),
        ]
        assert source.load(results[0].trace_id[:10]).parent_run_id == results[1].trace_id


def test_the_store_is_followed_through_open_runs_and_calls_outside_any():
    source = open_source()
    assert outline(source) == [] and not Path(".runspan").exists()
    tracer = runspan.Tracer(exporters=[runspan.SpanStore()])
    with tracer.run("slow") as run:
        tracer.emit({"type": "llm_call", "usage": USAGE})
        tracer.flush()
        assert [(each.state, each.total_tokens) for each in source.runs()] == [("unfinished", 120)]
        assert shape(source.load()) == [(0, "run"), (1, "model")]
    tracer.flush()
    revisions = source.revision(), source.revision(run.run_id)
    tracer.emit({"type": "llm_call", "status": "error", "message": "Error code: 401"})
    tracer.close()
    assert source.revision() != revisions[0] and source.revision(run.run_id) == revisions[1]
    assert [(each.state, each.status) for each in source.runs()] == [
        ("no_run", "error"),
        ("ended", "ok"),
    ]
    assert [each.first_bad.code for each in source.runs(status="error")] == ["model_auth"]
    assert [each.run_id for each in source.runs(agent="slow")] == [run.run_id]


def test_a_tool_servers_spans_join_the_run_that_called_it():
    store = runspan.SpanStore()
    tracer = runspan.Tracer(exporters=[store])
    with tracer.run("client") as run:
        runspan.tool(name="add")(lambda: 3)()
    call = run.spans[0]
    times = call.start_ns, call.end_ns
    served = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "add"}
    asked = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7}
    store.export_span(Span("chat", call.trace_id, "2" * 16, "1" * 16, *times, asked))
    store.export_span(
        Span("add", call.trace_id, "1" * 16, call.span_id, *times, served, kind="SERVER")
    )
    tracer.close()
    source = open_source()
    assert [(each.tool_calls, each.total_tokens) for each in source.runs()] == [(1, 7)]
    assert shape(source.load()) == [(0, "run"), (1, "tool"), (2, "span"), (3, "model")]


def test_a_run_too_long_to_hold_at_once_is_listed_in_parts(monkeypatch):
    monkeypatch.setattr(lines, "PART_BYTES", 300)
    events = [EVENTS[0] | {"latency_ms": 2}] * 20
    events[3:3] = [EVENTS[2] | {"status": "error"}]
    with open_source([*events, EVENTS[3] | {"run_id": "aa1"}]) as source:
        assert outline(source) == [("aa1", "error", 22, 2400)]
        assert next(source.runs()).to_dict() == source.load().summary().to_dict()
