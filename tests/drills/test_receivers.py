"""A receiver that is down, slow or small costs the application nothing, and loses little."""

import threading
import time
from contextlib import contextmanager

import pytest

from tests.support.programs import emit, eventually, run
from tests.support.receivers import BOTH, SILENCE, ClosedPort, environment, otlp_tracer

both = pytest.mark.parametrize("kind", BOTH)
each_fault = pytest.mark.parametrize("fault", ["closed", "silent", "busy"])


@contextmanager
def down(kind, fault):
    answer = SILENCE if fault == "silent" else kind.BUSY
    with ClosedPort() if fault == "closed" else kind(then=answer) as receiver:
        yield environment(receiver.port, kind.protocol)


@both
@each_fault
def test_flush_and_exit_keep_their_deadlines(kind, fault, record_property):
    program = """
        import atexit, time
        atexit.register(lambda: print(time.monotonic() - leaving))  # runs after runspan's
        import runspan
        tracer = runspan.init()
        for _ in range(7):
            tracer.emit({"type": "step"})
        started = time.monotonic()
        print(tracer.flush(timeout=1), time.monotonic() - started)
        leaving = time.monotonic()
    """
    with down(kind, fault) as variables:
        result = run(program, variables=variables)
    flushed, flush_seconds, exit_seconds = result.stdout.split()
    record_property("seconds", (flush_seconds, exit_seconds))
    assert flushed == "False"
    assert float(flush_seconds) < 1.25
    assert float(exit_seconds) < 3
    (loss,) = [line for line in result.stderr.splitlines() if "will retry" not in line]
    assert loss.startswith("runspan: OTelExporter lost 7 spans: ")
    assert result.stderr.count("will retry") <= 1


def test_a_receiver_that_is_away_for_20_seconds_loses_nothing(monkeypatch, caplog):
    ports, tracers, receivers = [], [], []
    for kind in BOTH:
        ports.append(port := ClosedPort().__enter__())
        tracers.append(tracer := otlp_tracer(monkeypatch, environment(port.port, kind.protocol)))
        emit(tracer, "0")
        assert not tracer.flush(0.5)  # it has read the variables by now
    for number in range(1, 300):
        if number == 200:
            for kind, port in zip(BOTH, ports, strict=True):
                port.__exit__()
                receivers.append(kind(port=port.port).__enter__())
        for tracer in tracers:
            emit(tracer, str(number))
        time.sleep(0.1)
    for tracer, receiver in zip(tracers, receivers, strict=True):
        eventually(lambda receiver=receiver: len(receiver.spans) >= 300)  # with no flush
        tracer.close()
        receiver.__exit__()
        assert receiver.names == [str(number) for number in range(300)]
    (warning,) = caplog.messages
    assert "will retry" in warning


@both
def test_a_burst_is_delivered_and_no_caller_waits_for_the_network(monkeypatch, kind):
    class Held(kind):
        """Answers nothing until every caller has finished."""

        def _answer(self, request, headers):
            assert finished.wait(100)
            return super()._answer(request, headers)

    def call():
        for _ in range(1250):
            with tracer.run("burst"):
                emit(tracer, *["tool_call"] * 4, tool="search", params={"query": "shoes"})

    finished = threading.Event()
    patient = {"OTEL_EXPORTER_OTLP_TIMEOUT": "100", "OTEL_BSP_EXPORT_TIMEOUT": "100000"}
    with Held() as receiver:
        tracer = otlp_tracer(monkeypatch, receiver.environment | patient)
        threads = [threading.Thread(target=call) for _ in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert not receiver.arrivals
        finished.set()
        assert tracer.flush(100)
        tracer.close()
    ids = [span.span_id for span in receiver.spans]
    assert len(ids) == len(set(ids)) == 50_000


@both
@pytest.mark.parametrize("letter", ["w", "😀"])
def test_large_spans_fit_a_receiver_capped_at_4_mib(monkeypatch, kind, letter):
    with kind() as receiver:
        tracer = otlp_tracer(monkeypatch, receiver.environment, max_value_len=50_000)
        emit(tracer, *["large"] * 200, text=f"{letter * 4} " * 10_000)
        assert tracer.flush(60)
        tracer.close()
    assert len(receiver.spans) == 200
    assert min(span.ByteSize() for span in receiver.spans) > 50_000


def test_exit_waits_for_a_long_queue_that_is_moving():
    class Slow(BOTH[0]):
        def _answer(self, request, headers):
            time.sleep(0.2)
            return super()._answer(request, headers)

    program = """
        import runspan
        tracer = runspan.init()
        for _ in range(200):
            tracer.emit({"type": "step"})
    """
    with Slow() as receiver:
        small_batches = {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "10"}
        result = run(program, variables=receiver.environment | small_batches)
    assert (len(receiver.spans), result.stderr) == (200, "")
