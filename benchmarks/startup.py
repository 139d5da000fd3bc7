"""What a process pays to start, and what an untraced call pays.

Run from the repository's root: python -m benchmarks.startup VENVS_FOLDER
"""

import os
import subprocess
import sys
import tempfile
import time
import timeit

from benchmarks import overhead, peers

UNUSED_ENDPOINT = "http://127.0.0.1:9"  # no span is made, so nothing connects


def milliseconds(*command, endpoint=""):
    environment = {"PYTHONPATH": str(peers.ROOT), "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
    times = []
    with tempfile.TemporaryDirectory() as folder:
        environment |= {"HOME": folder, "PATH": os.defpath}
        for _ in range(9):
            started = time.perf_counter()
            subprocess.run(command, env=environment, cwd=folder, check=True, capture_output=True)
            times.append((time.perf_counter() - started) * 1000)
    return min(times)


def measure():
    """Nanoseconds added with no tracer, in runspan's venv."""
    import runspan
    from runspan.instrumentation.clients import openai

    def nothing(*args, **kwargs):
        pass

    def nanoseconds(function):
        return min(timeit.repeat(lambda: function(1, a=2), number=20_000, repeat=25)) / 20_000 * 1e9

    # A call passes two patches. They are timed around an empty function, since a microsecond
    # cannot be told from the noise of a real call.
    targets = ("SyncAPIClient.request", "SyncAPIClient._process_response")
    patches = [patch.wrap(nothing) for patch in openai.PATCHES if patch.target in targets]
    bare = nanoseconds(nothing)
    return {
        "`@tool`": nanoseconds(runspan.tool(nothing)) - bare,
        "patched client": sum(nanoseconds(patch) - bare for patch in patches),
    }


def main(venvs):
    ours = peers.python_of("runspan", venvs)
    print("| Import and set-up, ms | alone | after `import openai` |\n|---|---|---|")
    rows = [(name, name, name) for name in peers.INSTRUMENTORS]
    rows += [("runspan, OTLP", "runspan", "runspan_with_metrics")]
    rows += [("runspan, span store", "runspan", "runspan_with_store")]
    for label, venv, setup in rows:
        python, cells = peers.python_of(venv, venvs), []
        for first in ("import os", "import openai"):
            program = f"{first}; from benchmarks import setups; setups.{setup}('openai', False)"
            total = milliseconds(python, "-c", program, endpoint=UNUSED_ENDPOINT)
            cells.append(f"{total - milliseconds(python, '-c', first):,.0f}")
        print(f"| {label} |", " | ".join(cells), "|")
    print(f"\nrunspan --help: {milliseconds(ours.with_name('runspan'), '--help'):.0f} ms")
    for label, added in overhead.in_venv(ours, "benchmarks.startup", ()).items():
        print(f"{label} with no tracer: {added:.0f} ns added")


if __name__ == "__main__":
    main(sys.argv[1])
