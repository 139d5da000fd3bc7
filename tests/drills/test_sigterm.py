"""SIGTERM and `os._exit`: nothing is lost, and the process ends as it would without runspan."""

import platform
import signal
import subprocess
import sys
import time
from os import environ

import pytest

from tests.support.destinations import destination_named
from tests.support.programs import eventually, run, started, write
from tests.support.receivers import SILENCE

JOBS = "for n in range(5): job(n)"
FIVE = list(range(5))
READY = "print(flush=True)"
KILL = "os.kill(os.getpid(), signal.SIGTERM)"
IN_C = "import hashlib; print(flush=True); hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)"


def terminate(destination, *parts, before=""):
    """Send SIGTERM once the program has printed a line. It must die of it, within 3 s."""
    program = write(before, destination.program, *parts)
    with started(program, variables=destination.variables) as process:
        assert process.stdout.readline(), process.stderr.read()
        time.sleep(0.1)
        sent = time.monotonic()
        process.terminate()
        out, errors = process.communicate(timeout=10)
        assert time.monotonic() - sent < 3
    assert process.returncode == -signal.SIGTERM, errors
    return out, errors


def test_finished_runs_arrive_and_an_open_one_is_ended(destination):
    waiting = "with runspan.run('5'): print(flush=True); time.sleep(60)"
    assert terminate(destination, JOBS, waiting) == ("", "")
    assert destination.jobs() == [*FIVE, 5]


def test_a_main_thread_that_is_in_c_loses_nothing(destination):
    terminate(destination, JOBS, IN_C)
    assert destination.jobs() == FIVE


@pytest.mark.parametrize(
    "main",
    [
        "import re; print(flush=True); re.match('(a+)+b', 'a' * 99)",
        "with tracer.route().batcher._lock: print(flush=True); time.sleep(60)",
        """
        import asyncio
        async def main():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, print)
        asyncio.run(main())
        print(flush=True)
        time.sleep(60)
        """,
    ],
    ids=["a pattern", "our lock", "after asyncio's handler"],
)
def test_nor_does_one_that_is_busy_otherwise(otlp, main):
    terminate(otlp, JOBS, main)
    assert otlp.jobs() == FIVE


def test_a_busy_loop_loses_no_run_that_had_ended(otlp):
    loop = "for n in range(10**9): job(n); print(n, flush=True); n % 50 or time.sleep(0.001)"
    ended = int(["0", *terminate(otlp, loop)[0].split()][-1]) + 1
    assert otlp.jobs()[:ended] == list(range(ended))


@pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"), reason="no watchdog"
)
def test_c_that_keeps_the_gil_does_not_keep_the_process(otlp):
    terminate(otlp, JOBS, READY, "sum(range(10**15))")


def test_a_lock_that_is_never_released_does_not_keep_the_process(otlp):
    terminate(otlp, JOBS, "tracer.route().batcher._lock.acquire()", IN_C)


def test_an_exporter_that_hangs_on_an_open_span_does_not_hold_back_the_finished(otlp):
    main = """
        class Hangs:
            def export(self, event): time.sleep(60)
        with runspan.Tracer(exporters=[Hangs()]).run("open"):
            print(flush=True)
            time.sleep(60)
    """
    terminate(otlp, JOBS, main)
    assert otlp.jobs() == FIVE


@pytest.mark.parametrize("name", ["otlp", "own provider"])
def test_a_silent_receiver_does_not_keep_the_process(name):
    with destination_named(name, then=SILENCE) as destination:
        _, errors = terminate(destination, JOBS, READY, "time.sleep(60)")
    assert ("OTelExporter lost 5 spans" in errors) == (name == "otlp")


def test_under_gevent(otlp):
    patch = "from gevent import monkey; monkey.patch_all()"
    pytest.importorskip("gevent")
    terminate(otlp, JOBS, READY, "time.sleep(60)", before=patch)
    assert otlp.jobs() == FIVE


def test_after_init_on_another_thread(otlp):
    elsewhere = """
        import runspan, threading
        (thread := threading.Thread(target=runspan.init)).start()
        thread.join()
    """
    terminate(otlp, JOBS, READY, "time.sleep(60)", before=elsewhere)
    assert otlp.jobs() == FIVE


def test_the_default_is_what_programs_see_and_can_pass_the_signal_on_to(otlp):
    main = f"""
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        def handler(*_):
            job(5)
            signal.signal(signal.SIGTERM, previous)
            {KILL}
            print("survived")
        previous = signal.signal(signal.SIGTERM, handler)
        assert previous is signal.SIG_DFL and not callable(previous)
        print(flush=True)
        time.sleep(60)
    """
    assert terminate(otlp, JOBS, main) == ("", "")
    assert otlp.jobs() == [*FIVE, 5]


HANDLERS = {
    "signal": "signal.signal(signal.SIGTERM, lambda *_: print('handled'))",
    "asyncio": "loop.add_signal_handler(signal.SIGTERM, print, 'handled')",
    "ignored": "signal.signal(signal.SIGTERM, signal.SIG_IGN); print('handled', flush=True)",
    "native": "libc.signal(signal.SIGTERM, libc.getpid); print('handled', flush=True)",
}


@pytest.mark.parametrize("is_first", [True, False], ids=["before init", "after init"])
@pytest.mark.parametrize("kind", HANDLERS)
def test_the_applications_handler_is_never_displaced(otlp, kind, is_first):
    imports = "import asyncio, ctypes, signal; loop = asyncio.new_event_loop()"
    parts = [otlp.program, JOBS]
    parts.insert(0 if is_first else 2, HANDLERS[kind])
    main = f"""
        if not os.fork():
            {KILL if kind == "native" else "pass"}
            os._exit(0)
        assert os.wait()[1] == 0
        {KILL}
        loop.run_until_complete(asyncio.sleep(0.2))
        job(5)
    """
    result = run(imports, "libc = ctypes.CDLL(None)", *parts, main, variables=otlp.variables)
    assert result.stdout == "handled\n"
    assert otlp.jobs() == [*FIVE, 5]


def test_a_child_that_is_killed_as_it_starts_dies_alone(otlp):
    main = """
        for _ in range(30):
            if not (child := os.fork()):
                time.sleep(20)
                os._exit(0)
            os.kill(child, signal.SIGTERM)
            assert os.waitstatus_to_exitcode(os.wait()[1]) == -signal.SIGTERM
        time.sleep(0.2)
    """
    run(otlp.program, JOBS, main, variables=otlp.variables)
    assert otlp.jobs() == FIVE


def test_a_process_that_closes_every_file_lives_on_and_can_be_stopped(otlp):
    main = "time.sleep(0.1); os.closerange(3, 1000); time.sleep(3); print(flush=True); input()"
    terminate(otlp, JOBS, main)


def test_printing_to_a_closed_stream_is_not_taken_for_the_signal(otlp):
    main = """
        import contextlib
        os.close(0), os.close(1)
        job(0)
        with contextlib.suppress(OSError):
            os.write(1, b"hello")
        time.sleep(0.5)
    """
    run(otlp.program, main, variables=otlp.variables)
    assert otlp.jobs() == [0]


def test_files_that_a_daemon_opens_anew_stay_its_own():
    main = """
        import os, time, runspan
        runspan.init(exporters=[])
        for _ in range(30):  # a race with the threads that the first span starts
            if not os.fork():
                with runspan.run("0"):
                    os.closerange(3, 10)
                    files = [os.open(os.__file__, os.O_RDONLY) for _ in range(7)]
                    time.sleep(0.02)
                os._exit(any(os.lseek(file, 0, os.SEEK_CUR) for file in files))
            assert os.wait()[1] == 0
    """
    run(main)


def test_a_child_keeps_a_file_that_was_given_a_fixed_number():
    main = """
        import os, time, runspan
        runspan.init(exporters=[])
        with runspan.run("0"):
            time.sleep(0.2)
        os.dup2(1, 3)
        if not os.fork():
            os.write(3, b"kept")
            os._exit(0)
        os.wait()
    """
    assert run(main).stdout == "kept"


def test_a_containers_first_process_lives_on_and_holds_nothing_back(otlp):
    container = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
    if subprocess.run([*container, "true"], capture_output=True).returncode:
        pytest.skip("no process namespaces")
    program = write(otlp.program, "assert os.getpid() == 1", JOBS, KILL, "input(); job(5); input()")
    with subprocess.Popen(
        [*container, sys.executable, program], env=environ | otlp.variables, stdin=subprocess.PIPE
    ) as process:
        try:
            eventually(lambda: otlp.jobs() == FIVE)
            process.stdin.write(b"\n")
            process.stdin.flush()
            eventually(lambda: otlp.jobs() == [*FIVE, 5])
            assert process.poll() is None
        finally:
            process.kill()


def test_os_exit_delivers_and_keeps_its_status(destination):
    main = "import pickle; pickle.loads(pickle.dumps(os._exit))(7)"
    run(destination.program, JOBS, main, variables=destination.variables, status=7)
    assert destination.jobs() == FIVE


def test_os_exit_is_not_kept_by_another_threads_lock(otlp):
    main = """
        import threading
        tracer.route().batcher._lock.acquire()
        threading.Timer(0, os._exit, [7]).start()
        time.sleep(60)
    """
    run(otlp.program, JOBS, main, variables=otlp.variables, status=7, timeout=15)


def test_only_init_hooks_anything_and_it_starts_no_thread():
    program = """
        import _signal, os, runspan
        def state():
            caught = [line for line in open("/proc/self/status") if line.startswith("SigCgt")]
            return os._exit, _signal.signal, int(caught[0].split()[1], 16) >> 14 & 1
        before, threads = state(), os.listdir("/proc/self/task")
        runspan.Tracer().emit({"type": "alone"})
        assert state() == before
        if not os.fork():
            runspan.init()
            assert len(os.listdir("/proc/self/task")) == 1 and not state()[2]
            runspan.init().emit({"type": "first"})
            os._exit(0 if state()[2] else 1)
        assert os.wait()[1] == 0
    """
    run(program)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1"])
def test_a_signal_that_the_application_blocks_is_left_for_it_to_wait_for(name):
    program = f"""
        import os, signal, time, runspan
        tracer = runspan.init()
        tracer.emit({{"type": "first"}})
        assert tracer.flush()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.{name}])
        os.kill(os.getpid(), signal.{name})
        time.sleep(0.2)
        assert signal.sigwait([signal.{name}]) == signal.{name}
    """
    run(program)
