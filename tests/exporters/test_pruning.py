import os
import sqlite3
import time
from contextlib import closing

import pytest

import runspan
from runspan.cli.main import main
from runspan.devtools import open_source
from runspan.exporters.pruning import Pruner
from runspan.spans import Span
from tests.support.programs import query

STORE, MAX_BYTES = ".runspan/spans.db", 2**20


@pytest.fixture
def store():
    with closing(runspan.SpanStore(max_bytes=MAX_BYTES)) as store:
        yield store


@pytest.fixture
def sizes(monkeypatch):
    """All that is on disk, each time that a writer looks at its log."""
    seen, look = [], Pruner._log_size

    def measure(pruner):
        seen.append(sum(file.stat().st_size for file in os.scandir(".runspan")))
        return look(pruner)

    monkeypatch.setattr(Pruner, "_log_size", measure)
    return seen


def write(store, run, steps=0, *, ends=False, size=1000):
    step = {"gen_ai.operation.name": "execute_tool", "text": "x" * size}
    for attributes in [step] * steps + [{"gen_ai.operation.name": "invoke_agent"}] * ends:
        now, attributes = time.time_ns(), attributes | {"run_id": run}
        store.export_span(Span("step", "a" * 32, os.urandom(8).hex(), None, now, now, attributes))


def fill(store, runs):
    for number in range(runs):
        write(store, f"other {number}", 9, ends=True)


def stored(store):
    assert store.flush(30)
    with open_source(STORE) as source:
        return {run.run_id: (run.state, run.tool_calls) for run in source.runs()}


def test_a_run_that_is_still_being_written_outlasts_newer_ones(store):
    write(store, "slow", 5)
    fill(store, 300)
    write(store, "slow", 5, ends=True)
    runs = stored(store)
    assert runs.pop("slow") == ("ended", 10) and "other 0" not in runs
    assert set(runs.values()) == {("ended", 9)}


def test_what_comes_after_its_tree_was_dropped_is_kept_and_shown_as_partial(store, capsys):
    write(store, "long", 1000, ends=True)
    state, steps = stored(store)["long"]
    assert (state, steps + store.pruned) == ("partial", 1000) and store.pruned
    assert main(["show"]) == 0
    assert "earlier steps were" in capsys.readouterr().out


def test_a_late_step_of_a_dropped_run_is_no_whole_run(store):
    write(store, "early", 3, ends=True)
    fill(store, 150)
    write(store, "early", 1)
    assert stored(store)["early"] == ("unfinished", 1)


def test_a_run_that_never_ends_does_not_crowd_out_the_others(store):
    write(store, "endless", 500)
    fill(store, 100)
    runs = stored(store)
    assert "endless" not in runs and len(runs) > 30


def test_dropping_trees_that_share_every_page_stays_within_the_size(store, sizes):
    for _ in range(1500):
        for run in "abc":
            write(store, run, 1, size=300)
    runs = stored(store)
    assert MAX_BYTES / 2 < max(sizes) < 1.5 * MAX_BYTES
    assert sum(steps for _, steps in runs.values()) + store.pruned == 4500
    assert all(state == "partial" for state, steps in runs.values() if steps < 1500)


def test_a_span_that_could_never_fit_costs_no_other_run(store):
    fill(store, 3)
    write(store, "huge", 1, ends=True, size=2 * MAX_BYTES)
    runs = stored(store)
    assert (runs["huge"], len(runs), store.pruned) == (("partial", 0), 4, 1)
    assert os.path.getsize(STORE) + os.path.getsize(f"{STORE}-wal") < MAX_BYTES


def test_a_read_that_is_left_open_costs_no_span_and_the_log_shrinks_after_it(store):
    fill(store, 1)
    assert store.flush(30)
    with closing(sqlite3.connect(STORE)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM spans").fetchall()
        fill(store, 100)
        assert store.flush(30)
    write(store, "after", ends=True)
    assert store.flush(30)
    assert query(STORE, "SELECT count(*) FROM spans")[0] + store.pruned == 1011
    assert os.path.getsize(f"{STORE}-wal") < MAX_BYTES / 4


def test_a_tree_that_is_dropped_while_it_is_being_read_is_not_shown(store):
    write(store, "long", 200, ends=True)
    assert store.flush(30)
    with open_source(STORE) as source:
        ask = source._query

        def ask_and_fill(*question):
            rows = ask(*question)
            if len(rows) > 50 and not store.pruned:
                fill(store, 100)
                assert store.flush(30)
            return rows

        source._query = ask_and_fill
        assert "long" not in [run.run_id for run in source.runs()] and store.pruned
