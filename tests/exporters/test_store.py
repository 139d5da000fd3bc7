import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import runspan
from runspan.exporters.base import SpanSink
from runspan.exporters.store import FORMAT_VERSION, SPAN_COLUMNS, check_format, span_from_row
from runspan.spans import Span
from tests.support.programs import emit, eventually, query, stored_names

FIXTURES = Path(__file__).parent / "fixtures"
STORE = ".runspan/spans.db"


class Spans(SpanSink, list):
    export_span = list.append


def read(path=STORE):
    with closing(sqlite3.connect(path)) as connection:
        check_format(connection)
        rows = connection.execute(f"SELECT {SPAN_COLUMNS} FROM spans ORDER BY id")
        return [span_from_row(row) for row in rows]


def as_json(spans):
    """The columns of format 1."""
    columns = SPAN_COLUMNS.split(", ")
    return json.loads(json.dumps([{key: getattr(span, key) for key in columns} for span in spans]))


def test_spans_come_back_whole():
    made = Spans()
    tracer = runspan.Tracer(exporters=[runspan.SpanStore(), made])
    with pytest.raises(KeyError), tracer.run("support"):
        emit(tracer, "llm_call", model="gpt-4o-mini", finish_reason="stop", latency_ms=5)
        raise KeyError("naïve")
    assert tracer.flush(10)
    assert len(made) == 2
    assert as_json(read()) == as_json(made)
    assert query(STORE, "SELECT agent || ' ' || status FROM runs") == ["support error"]


def test_it_is_private_and_out_of_git():
    subprocess.run(["git", "init", "--quiet"], check=True)
    tracer = runspan.init()
    assert not Path(".runspan").exists()
    emit(tracer, "one")
    eventually(lambda: Path(f"{STORE}-wal").exists() and stored_names() == ["one"])
    assert Path(".runspan").stat().st_mode & 0o777 == 0o700
    assert {path.stat().st_mode & 0o777 for path in Path(".runspan").glob("spans*")} == {0o600}
    assert subprocess.check_output(["git", "status", "--porcelain"]) == b""
    assert query(STORE, "PRAGMA user_version") == [FORMAT_VERSION]


def test_the_users_own_folder_is_not_hidden_from_git():
    tracer = runspan.Tracer(exporters=[runspan.SpanStore("spans.db")])
    emit(tracer, "one")
    tracer.close()
    assert (stored_names("spans.db"), Path(".gitignore").exists()) == (["one"], False)


def test_a_store_of_format_1_opens_whole_and_takes_more():
    """Every later release must pass this with the same two files."""
    shutil.copy(FIXTURES / "store-format-1.db", "spans.db")
    written = json.loads((FIXTURES / "store-format-1.json").read_text())
    tracer = runspan.Tracer(exporters=[runspan.SpanStore("spans.db")])
    emit(tracer, "later")
    assert tracer.flush(10)
    *old, new = read("spans.db")
    assert (as_json(old), new.name) == (written, "later")
    agents = query("spans.db", "SELECT agent FROM runs WHERE agent NOT NULL ORDER BY start_ns")
    assert agents == ["support", "researcher", "billing"]


def newer_store(path):
    shutil.copy(FIXTURES / "store-format-1.db", path)
    query(path, f"PRAGMA user_version = {FORMAT_VERSION + 1}")


@pytest.mark.contains_errors
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (newer_store, "upgrade"),
        (lambda path: query(path, "CREATE TABLE orders(id)"), "not a span store"),
        (lambda path: path.write_bytes(b"not SQLite " * 500), "not a database"),
        (
            lambda path: path.write_bytes((FIXTURES / "store-format-1.db").read_bytes()[:6000]),
            "malformed",
        ),
    ],
)
def test_a_file_that_is_not_ours_to_write_is_left_as_it_is(caplog, make, cause):
    make(path := Path("spans.db"))
    before = path.read_bytes()
    tracer = runspan.Tracer(exporters=[runspan.SpanStore(path), runspan.MemoryExporter()])
    for _ in range(2):
        emit(tracer, "lost")
        assert not tracer.flush(10)
    assert path.read_bytes() == before
    assert (tracer.summary()["dropped"], len(tracer.events)) == ({"SpanStore": 2}, 2)
    (warning,) = caplog.messages
    assert cause in warning

    path.unlink()
    emit(tracer, "kept")
    assert tracer.flush(10)
    assert stored_names(path) == ["kept"]


def test_a_deleted_folder_is_made_again():
    tracer = runspan.init()
    emit(tracer, "before")
    assert tracer.flush(10)
    shutil.rmtree(".runspan")
    emit(tracer, "after")
    assert tracer.flush(10)
    assert (stored_names(), Path(".runspan/.gitignore").exists()) == (["after"], True)


def test_spans_wait_for_a_locked_store():
    tracer = runspan.init()
    emit(tracer, "before")
    assert tracer.flush(10)
    with closing(sqlite3.connect(STORE)) as other:
        other.execute("BEGIN IMMEDIATE")
        emit(tracer, "during")
        assert not tracer.flush(0.3)
    assert tracer.flush(10)
    assert stored_names() == ["before", "during"]


def test_it_stays_under_its_size_by_dropping_the_oldest_runs_whole():
    store = runspan.SpanStore(max_bytes=2**20)
    tracer = runspan.Tracer(exporters=[store], max_value_len=5000, redact=False)
    for number in range(200):
        with tracer.run(str(number)):
            emit(tracer, "a", "b", "c", text="word " * 800)
    tracer.close()
    kept = [int(agent) for agent in query(STORE, "SELECT agent FROM runs ORDER BY start_ns")]
    assert kept == list(range(200 - len(kept), 200))
    assert 2**19 < query(STORE, "PRAGMA page_count")[0] * 4096 <= 2**20
    assert set(query(STORE, "SELECT count(*) FROM spans GROUP BY tree")) == {4}
    assert store.pruned == 4 * (200 - len(kept))


@pytest.mark.parametrize("size", [1000, None, float("nan")])
def test_a_size_that_makes_no_sense_is_refused(size):
    with pytest.raises(ValueError, match="max_bytes"):
        runspan.SpanStore(max_bytes=size)


@pytest.mark.parametrize(
    "odd", [{"name": "\ud800"}, {"end_ns": 2**70}, {"attributes": {"n": 2**70}}]
)
def test_one_odd_span_does_not_cost_the_batch(odd):
    store = runspan.SpanStore()
    plain = {"name": "step", "start_ns": 1, "end_ns": 2, "attributes": {}}
    for fields in [plain] * 9 + [plain | odd]:
        store.export_span(Span(trace_id="1" * 32, span_id="1" * 16, parent_id=None, **fields))
    assert store.flush(10)
    assert len(read()) == 10
