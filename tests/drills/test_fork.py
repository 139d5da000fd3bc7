"""Many processes: each span arrives once, and no child hangs on what its parent held."""

from contextlib import ExitStack

import pytest

from tests.support.programs import (
    EVERY_SINK,
    OWN_PROVIDER,
    eventually,
    jsonl_events,
    query,
    run,
    sqlite_events,
    started,
    stored_names,
    types,
    write,
)
from tests.support.receivers import BOTH, SILENCE, GrpcReceiver, HttpReceiver

TASK = """
    import multiprocessing
    def task(n):
        tracer.emit({"type": str(n)})
"""


def assert_each_once(receiver, expected):
    for found in (types(jsonl_events()), types(sqlite_events()), stored_names(), receiver.names):
        assert sorted(found) == sorted(expected)


@pytest.mark.parametrize(
    ("kind", "method", "provider", "tasks"),
    [
        (HttpReceiver, "fork", "", 20),
        (GrpcReceiver, "fork", "", 20),
        (HttpReceiver, "fork", OWN_PROVIDER, 20),
        (HttpReceiver, "spawn", "", 3),
        (HttpReceiver, "forkserver", "", 3),
    ],
    ids=["fork", "fork grpc", "fork own provider", "spawn", "forkserver"],
)
def test_a_pool_with_one_task_a_child(kind, method, provider, tasks):
    main = f"""
        if __name__ == "__main__":
            task("sent")
            assert tracer.flush(20)
            task("queued")
            pool = multiprocessing.get_context({method!r}).Pool(2, maxtasksperchild=1)
            pool.map(task, range({tasks}), chunksize=1)
            pool.close()
            pool.join()
    """
    with kind() as receiver:
        run(EVERY_SINK, provider, TASK, main, variables=receiver.environment)
    assert_each_once(receiver, ["sent", "queued", *map(str, range(tasks))])


def leave_a_pool(destination, method):
    main = f"""
        import multiprocessing
        if __name__ == "__main__":
            with multiprocessing.get_context({method!r}).Pool(2) as pool:
                pool.map(job, range(20))
    """
    assert run(destination.program, main, variables=destination.variables).stderr == ""
    assert destination.jobs() == list(range(20))


def test_a_pool_that_kills_its_workers_loses_nothing(destination):
    leave_a_pool(destination, "fork")


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_nor_does_one_that_is_not_forked(otlp, method):
    leave_a_pool(otlp, method)


def test_without_init_such_a_pool_loses_nothing_from_the_store():
    main = """
        import runspan
        tracer = runspan.Tracer(exporters=[runspan.SpanStore()])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(task, range(20))
    """
    run(TASK, main)
    assert sorted(map(int, stored_names())) == list(range(20))


@pytest.mark.parametrize("maker", ["init", "Tracer"])
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_worker_delivers_after_its_threads_have_finished(method, maker):
    main = f"""
        import threading
        if __name__ != "__main__":
            task("import")
        def late():
            time.sleep(0.3)
            task("late")
        def work():
            task("early")
            threading.Thread(target=late).start()
        if __name__ == "__main__":
            child = multiprocessing.get_context({method!r}).Process(target=work)
            child.start()
            child.join()
    """
    with HttpReceiver() as receiver:
        sinks = EVERY_SINK.replace("init", maker)
        run(sinks, TASK, main, variables=receiver.environment)
    for names in (stored_names(), receiver.names):
        assert [name for name in names if name != "import"] == ["early", "late"]


@pytest.mark.parametrize("kind", BOTH)
def test_forking_while_threads_hold_every_lock(kind):
    main = """
        import faulthandler, itertools, signal, threading
        numbers, stop = itertools.count(), threading.Event()
        def churn():
            while not stop.wait(0.001):
                with runspan.run("parent"):
                    task(next(numbers))
                tracer.flush(0)
        threads = [threading.Thread(target=churn) for _ in range(3)]
        for thread in threads:
            thread.start()
        for n in range(30):
            time.sleep(0.01)
            if not (child := os.fork()):
                faulthandler.register(signal.SIGALRM, chain=True)
                signal.alarm(20)
                task(f"child {n}")
                os._exit(0 if tracer.flush(15) else 1)
            if status := os.waitpid(child, 0)[1]:
                break
        stop.set()
        for thread in threads:
            thread.join()
        print(next(numbers))
        sys.exit(status and f"child {n} ended with status {status}")
    """
    with kind() as receiver:
        made = int(run(EVERY_SINK, TASK, main, variables=receiver.environment).stdout)
    expected = sorted([*map(str, range(made)), *[f"child {n}" for n in range(30)]])
    assert sorted(types(jsonl_events())) == sorted(types(sqlite_events())) == expected
    for names in (stored_names(), receiver.names):
        assert sorted(names) == expected + ["invoke_agent parent"] * made
    assert query("events.db", "PRAGMA integrity_check") == ["ok"]


def test_forking_while_a_grpc_export_goes_unanswered():
    main = """
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        task("parent")
        tracer.flush(0)
        sys.stdin.readline()
        child = multiprocessing.get_context("fork").Process(target=task, args=["child"])
        child.start()
        child.join()
    """
    with GrpcReceiver(SILENCE) as receiver:
        with started(write(EVERY_SINK, TASK, main), variables=receiver.environment) as process:
            eventually(lambda: receiver.arrivals)
            errors = process.communicate("\n", timeout=30)[1]
    assert_each_once(receiver, ["parent", "child"])
    assert errors == ""


def test_a_run_that_is_open_at_a_fork_is_ended_once():
    main = """
        with runspan.run("shared"):
            child = multiprocessing.get_context("fork").Process(target=task, args=["child"])
            child.start()
            child.join()
    """
    with HttpReceiver() as receiver:
        run(EVERY_SINK, TASK, main, variables=receiver.environment)
    step, shared = receiver.spans
    assert (step.name, step.parent_span_id) == ("child", shared.span_id)


def test_four_processes_create_and_write_the_same_files_while_a_fifth_reads():
    writer = write("""
        import sys, runspan
        for folder in map(str.strip, sys.stdin):
            tracer = runspan.Tracer(strict=True, exporters=[
                runspan.SqliteExporter(f"{folder}/events.db"),
                runspan.SpanStore(f"{folder}/spans.db"),
                runspan.JsonlExporter(f"{folder}/events.jsonl"),
            ])
            for n in range(10):
                tracer.emit({"type": "step", "lines": ["word " * 30] * 40})
            print(tracer.flush(20), flush=True)
            tracer.close()
    """)
    with ExitStack() as stack:
        writers = [stack.enter_context(started(writer)) for _ in range(4)]
        for attempt in range(40):
            for process in writers:
                print(attempt, file=process.stdin, flush=True)
            assert writers[0].stdout.readline() == "True\n"
            assert len(sqlite_events(f"{attempt}/events.db")) >= 10
            assert [process.stdout.readline() for process in writers[1:]] == ["True\n"] * 3
            assert len(sqlite_events(f"{attempt}/events.db")) == 40
            assert len(stored_names(f"{attempt}/spans.db")) == 40
            assert len(jsonl_events(f"{attempt}/events.jsonl")) == 40
        assert [process.communicate()[1] for process in writers] == [""] * 4
