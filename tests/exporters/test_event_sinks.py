import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import runspan
from tests.support.programs import emit, eventually, jsonl_events, query, sqlite_events, types


class Broken(runspan.TraceExporter):
    def export(self, event):
        raise ValueError(f"cannot take {event}")


def test_every_event_sink_gets_the_same_events():
    memory, table = runspan.MemoryExporter(), runspan.SqliteExporter("deep/events.db")
    tracer = runspan.Tracer(exporters=[memory, runspan.JsonlExporter("deep/events.jsonl"), table])
    with tracer.run("support") as run:
        emit(tracer, "one", "two", text="naïve\u2028'; DROP TABLE traces;\n\x85")
    emit(tracer, "outside")
    assert types(memory.events) == ["one", "two", "outside"]
    assert jsonl_events("deep/events.jsonl") == sqlite_events("deep/events.db") == memory.events
    assert table.read(run.run_id) == run.events
    assert {path.stat().st_mode & 0o777 for path in Path("deep").iterdir()} == {0o600}


def test_memory_keeps_the_latest_and_counts_no_loss():
    tracer = runspan.Tracer(exporters=[runspan.MemoryExporter(max_events=3)])
    emit(tracer, "a", "b")
    assert types(tracer.events) == ["a", "b"]
    emit(tracer, "c", "d", "e")
    assert types(tracer.events) == ["c", "d", "e"]
    assert tracer.summary()["dropped"] == {}


@pytest.mark.parametrize("size", [0, -1, 1.5, None])
def test_memory_refuses_a_size_that_makes_no_sense(size):
    with pytest.raises(ValueError, match="max_events"):
        runspan.MemoryExporter(size)


def test_clear_leaves_files_alone():
    tracer = runspan.Tracer(
        exporters=[runspan.MemoryExporter(), runspan.JsonlExporter("events.jsonl")]
    )
    emit(tracer, "one")
    tracer.clear()
    assert (tracer.events, types(jsonl_events())) == ([], ["one"])


def test_the_table_has_its_documented_columns_and_index():
    runspan.SqliteExporter("events.db").close()
    columns = query("events.db", "SELECT name FROM pragma_table_info('traces')")
    assert columns == ["type", "run_id", "event", "created_at"]
    assert query("events.db", "SELECT name FROM pragma_index_info('idx_traces_run_id')") == [
        "run_id"
    ]


def test_a_table_in_memory_outlasts_close():
    table = runspan.SqliteExporter()
    tracer = runspan.Tracer(exporters=[table])
    emit(tracer, "one")
    tracer.close()
    assert types(table.read()) == ["one"]
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("sink", "read"),
    [(runspan.JsonlExporter, jsonl_events), (runspan.SqliteExporter, sqlite_events)],
)
def test_a_rotated_or_deleted_file_is_made_again(sink, read):
    tracer = runspan.Tracer(exporters=[sink("events")])
    emit(tracer, "before")
    Path("events").rename("rotated")
    emit(tracer, "between")
    assert (types(read("rotated")), types(read("events"))) == (["before"], ["between"])
    Path("events").unlink()
    emit(tracer, "after")
    assert types(read("events")) == ["after"]


def test_only_a_torn_line_is_lost():
    Path("events.jsonl").write_text('{"type": "whole"}\n{"type": "to')
    emit(runspan.Tracer(exporters=[runspan.JsonlExporter("events.jsonl")]), "next")
    whole, torn, following = Path("events.jsonl").read_text().splitlines()
    assert (whole, torn) == ('{"type": "whole"}', '{"type": "to')
    assert following.startswith('{"type":"next"')


def test_events_wait_in_order_for_a_locked_table_and_need_no_flush():
    tracer = runspan.Tracer(exporters=[runspan.SqliteExporter("events.db")])
    with closing(sqlite3.connect("events.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        emit(tracer, *"abc")
        assert not tracer.flush(0.01)
    eventually(lambda: types(sqlite_events()) == list("abc"))
    assert tracer.summary()["dropped"] == {}


@pytest.mark.contains_errors
def test_a_failing_sink_costs_the_run_and_the_other_sinks_nothing(caplog):
    tracer = runspan.Tracer(exporters=[Broken(), runspan.MemoryExporter()])
    with tracer.run("support"):
        emit(tracer, "one", "two", text="private")
    assert types(tracer.events) == ["one", "two"]
    assert tracer.summary()["dropped"] == {"Broken": 2}
    assert not tracer.flush(1)
    (warning,) = caplog.messages
    assert "Broken failed: ValueError" in warning
    assert "private" not in warning


def test_strict_raises_once_the_other_sinks_have_the_event():
    tracer = runspan.Tracer(exporters=[Broken(), runspan.MemoryExporter()], strict=True)
    with pytest.raises(ValueError, match="cannot take"):
        emit(tracer, "one")
    assert types(tracer.events) == ["one"]


@pytest.mark.contains_errors
def test_strict_never_raises_over_the_users_exception():
    tracer = runspan.Tracer(exporters=[Broken()], strict=True)
    with pytest.raises(KeyError), tracer.run("support"), runspan.step("lookup"):
        raise KeyError("order")


def test_an_exporter_that_calls_a_traced_client_is_not_told_of_that(model_server):
    client = model_server.openai()

    class Judge(runspan.TraceExporter):
        def export(self, event):
            client.chat.completions.create(model="judge", messages=[])

    tracer = runspan.init(exporters=[Judge(), runspan.MemoryExporter()])
    with runspan.run("support") as run:
        client.chat.completions.create(model="gpt-4o-mini", messages=[])
    assert (types(tracer.events), len(model_server.requests)) == (["llm_call"], 2)
    assert run.usage.total_tokens == 120
