"""Every way for a process to end."""

import signal
import time
from pathlib import Path

import pytest

from tests.support.otlp_receiver import attributes_of
from tests.support.programs import (
    EVERY_SINK,
    OWN_PROVIDER,
    jsonl_events,
    query,
    run,
    sqlite_events,
    started,
    stored_names,
    types,
    write,
)
from tests.support.receivers import BOTH, SILENCE, HttpReceiver


@pytest.fixture
def receiver():
    with HttpReceiver() as receiver:
        yield receiver


def assert_every_sink_has(receiver, expected):
    assert types(jsonl_events()) == types(sqlite_events()) == expected
    assert stored_names() == receiver.names == expected


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("", 0),
        ("sys.exit(3)", 3),
        ("raise KeyboardInterrupt", -signal.SIGINT),
        ("tracer.close()", 0),
        ("assert tracer.flush(); os._exit(0)", 0),
        ("import signal; signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM),
        (
            """
            import signal
            signal.signal(signal.SIGTERM, lambda *_: (tracer.flush(), os._exit(4)))
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(30)
            """,
            4,
        ),
    ],
)
def test_an_orderly_end_delivers_everything(receiver, ending, status):
    steps = "for n in range(20): tracer.emit({'type': str(n)})"
    result = run(EVERY_SINK, steps, ending, variables=receiver.environment, status=status)
    if "os._exit" not in ending:  # each database is one file, fit to be copied
        assert not list(Path().rglob("*-wal"))
    assert_every_sink_has(receiver, [str(n) for n in range(20)])
    assert "runspan:" not in result.stderr


@pytest.mark.parametrize("kind", BOTH)
@pytest.mark.parametrize(
    "late",
    [
        "import atexit; atexit.register(tracer.emit, {'type': 'late'})",
        """
        import threading
        def work():
            threading.main_thread().join()
            tracer.emit({"type": "late"})
        threading.Thread(target=work).start()
        """,
    ],
)
def test_a_first_span_after_the_main_thread_has_finished_is_delivered(kind, late):
    with kind() as receiver:
        result = run(EVERY_SINK, late, variables=receiver.environment)
    assert_every_sink_has(receiver, ["late"])
    assert result.stderr == ""


def test_a_span_from_an_exit_handler_that_runs_after_ours_is_delivered(receiver):
    early = "import atexit; atexit.register(lambda: tracer.emit({'type': 'late'}))"
    run(early, EVERY_SINK, "tracer.emit({'type': 'first'})", variables=receiver.environment)
    assert_every_sink_has(receiver, ["first", "late"])


def test_exit_keeps_its_deadline_even_where_no_thread_can_start():
    early = """
        import atexit, time
        atexit.register(lambda: print(time.monotonic() - leaving))
    """
    late = """
        atexit.register(tracer.emit, {"type": "late"})
        leaving = time.monotonic()
    """
    with HttpReceiver(then=SILENCE) as receiver:
        result = run(early, EVERY_SINK, late, variables=receiver.environment)
    assert float(result.stdout) < 3
    assert "OTelExporter lost 1 span:" in result.stderr
    assert stored_names() == ["late"]


OPEN_SPANS = """
    import threading
    ready = threading.Event()
    def work():
        with runspan.run("stuck"), runspan.step("waiting"):
            ready.set()
            time.sleep(60)
    threading.Thread(target=work, daemon=True).start()
    ready.wait()
"""


@pytest.mark.parametrize("provider", ["", OWN_PROVIDER], ids=["otlp", "own provider"])
def test_spans_still_open_are_ended_and_marked(receiver, provider):
    run(EVERY_SINK, provider, OPEN_SPANS, variables=receiver.environment)
    assert receiver.names == stored_names() == ["waiting", "invoke_agent stuck"]
    for span in receiver.spans:
        attributes = attributes_of(span)
        assert (attributes["runspan.open_at_exit"], span.status.code) == (True, 0)
        assert attributes["runspan.status"] == "interrupted"


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL", "os._exit"])
def test_a_sudden_end_loses_no_event_and_damages_no_file(receiver, ending):
    steps = """
        import signal
        signal.signal(signal.SIGUSR1, lambda *_: os._exit(0))
        for n in range(100_000):
            tracer.emit({"type": str(n), "text": "word " * 30})
            os.write(1, f"{time.monotonic()}\\n".encode())
            time.sleep(0.002)
    """
    with started(write(EVERY_SINK, steps), variables=receiver.environment) as process:
        ended = [float(process.stdout.readline()) for _ in range(700)]
        process.send_signal(getattr(signal, ending, signal.SIGUSR1))
        killed = time.monotonic()
        ended += map(float, process.stdout)
    expected = [str(n) for n in range(len(ended))]
    assert types(jsonl_events())[: len(ended)] == expected
    assert types(sqlite_events())[: len(ended)] == expected
    old_enough = sum(moment < killed - 0.9 for moment in ended)
    assert stored_names()[:old_enough] == expected[:old_enough] != []
    for database in ("events.db", ".runspan/spans.db"):
        assert query(database, "PRAGMA integrity_check") == ["ok"]


def test_no_signal_handler_is_touched(receiver):
    before = """
        import signal
        def handlers(): return [signal.getsignal(number) for number in signal.valid_signals()]
        signal.signal(signal.SIGTERM, lambda *_: print("handled"))
        before = handlers()
    """
    after = """
        with runspan.run("support") as run:
            signal.raise_signal(signal.SIGTERM)
            tracer.emit({"type": "after"})
        assert handlers() == before
    """
    result = run(before, EVERY_SINK, after, variables=receiver.environment)
    assert (result.stdout, receiver.names) == ("handled\n", ["after", "invoke_agent support"])
