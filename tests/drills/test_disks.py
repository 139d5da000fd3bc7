"""A sink that cannot write: the run goes on, the loss is counted and named, and it recovers."""

import json
from pathlib import Path

import pytest

from tests.support.programs import query, run, sqlite_events, stored_names, types

PROGRAM = """
    import json, os, resource, runspan
    tracer = runspan.init(exporters=[runspan.{sink}("disk/file"), runspan.MemoryExporter()])
    def record(name):
        with runspan.run("support"):
            for _ in range(5):
                tracer.emit({{"type": name}})
        return tracer.flush(10)
    assert record("before")
    {fault}
    assert not record("during")
    {repair}
    assert record("after")
    print(json.dumps([len(tracer.events), tracer.summary()["dropped"]]))
"""
# Writes past this limit fail part-way, as on a full disk, and no mount is needed.
LIMIT = "resource.setrlimit(resource.RLIMIT_FSIZE, ({}, resource.RLIM_INFINITY))"
FAULTS = {
    "full": (
        LIMIT.format("os.path.getsize('disk/file') + 9 if os.listdir('disk') == ['file'] else 0"),
        LIMIT.format("resource.RLIM_INFINITY"),
        ("File too large", "No space left", "disk I/O error", "disk is full"),
    ),
    "read-only": (
        # Permissions do not bind root, so there the program gives that up for a while.
        "os.rename('disk', 'old'); os.mkdir('disk', 0o555); os.getuid() or os.seteuid(65534)",
        "os.seteuid(os.getuid()); os.rmdir('disk'); os.rename('old', 'disk')",
        ("Permission denied",),
    ),
}


def jsonl_types(path):
    lines = Path(path).read_text().splitlines()
    return [json.loads(line)["type"] for line in lines if line.endswith("}")]


READERS = {
    "JsonlExporter": jsonl_types,
    "SqliteExporter": lambda path: types(sqlite_events(path)),
    "SpanStore": lambda path: [name for name in stored_names(path) if "support" not in name],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("sink", READERS)
def test_a_disk_that_cannot_be_written_to(sink, fault):
    start, repair, causes = FAULTS[fault]
    result = run(PROGRAM.format(sink=sink, fault=start, repair=repair))
    lost = 6 if sink == "SpanStore" else 5
    assert json.loads(result.stdout) == [15, {sink: lost}]
    warning, *at_exit = result.stderr.splitlines()
    assert any(cause in warning for cause in causes)
    assert all(f"lost {lost} spans" in line for line in at_exit)
    assert READERS[sink]("disk/file") == ["before"] * 5 + ["after"] * 5
    if sink != "JsonlExporter":
        assert query("disk/file", "PRAGMA integrity_check") == ["ok"]


def test_a_database_that_stays_locked_stalls_neither_callers_nor_exit():
    result = run("""
        import atexit, sqlite3, threading, time
        atexit.register(lambda: print(time.monotonic() - leaving))
        import runspan
        tracer = runspan.init(exporters=[runspan.SqliteExporter("a.db"), runspan.SpanStore("b.db")])
        tracer.emit({"type": "before"})
        assert tracer.flush(10)
        others = [sqlite3.connect(name) for name in ("a.db", "b.db")]
        for other in others:
            other.execute("BEGIN IMMEDIATE")
        def call():
            for _ in range(25):
                tracer.emit({"type": "during"})
        threads = [threading.Thread(target=call) for _ in range(8)]
        started = time.monotonic()
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        leaving = time.monotonic()
        print(leaving - started)
    """)
    calls, leaving = map(float, result.stdout.split())
    assert (calls < 1.5, leaving < 3) == (True, True)
    assert result.stderr.splitlines()[-2:] == [
        "runspan: SqliteExporter lost 200 events: the database is locked",
        "runspan: SpanStore lost 200 spans: the database is locked",
    ]


def test_a_database_deleted_under_several_processes_starts_clean():
    run("""
        import multiprocessing, os, runspan
        tracer = runspan.init(strict=True, exporters=[runspan.SqliteExporter("events.db")])
        fork = multiprocessing.get_context("fork")
        together = fork.Barrier(3, timeout=30)
        def work(first):
            for name in ["before"] * 50:
                tracer.emit({"type": name})
            together.wait()
            if first:
                os.remove("events.db")
            together.wait()
            for name in ["after"] * 50:
                tracer.emit({"type": name})
        children = [fork.Process(target=work, args=[n == 0]) for n in range(3)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        assert not any(child.exitcode for child in children)
    """)
    assert types(sqlite_events()) == ["after"] * 150
