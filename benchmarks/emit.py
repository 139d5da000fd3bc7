"""`emit` of a tool event to memory and an SDK provider, against agentmaker's Tracer.

Run from the repository's root, on Python 3.12 or later: python -m benchmarks.emit VENVS_FOLDER
"""

import itertools
import sys
from importlib import import_module

from benchmarks import overhead, peers, twins
from benchmarks.model_cases import prose

SIZES = {"80 B": 80, "1 kB": 1000, "100 kB": 100_000}


def measure(library, size):
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider

    text = " ".join(prose(1000, seed) for seed in range(20))
    module, tracers = import_module(library), []

    def switch_on():
        trace.set_tracer_provider(TracerProvider())
        tracers.append(module.Tracer(exporters=[module.MemoryExporter(), module.OTelExporter()]))
        return lambda: None

    def make_call():
        emit = tracers[0].emit if tracers else lambda event: None
        numbers = itertools.count()

        def call():
            number = next(numbers)  # no two results are alike
            result = f"{number} {text[number % 1000 :][:size]}"[:size]
            params = {"city": f"Oslo {number}", "units": "metric"}
            event = {"type": "tool_call", "tool": "weather", "params": params, "result": result}
            emit(event | {"status": "success", "latency_ms": 12})

        return call

    return twins.compare(make_call, switch_on, calls=100, batches=20)


def main(venvs):
    print("| Result | agentmaker | runspan |\n|---|---|---|")
    for label, size in SIZES.items():
        theirs, ours = (
            overhead.in_venv(peers.python_of(name, venvs), "benchmarks.emit", (name, size))["added"]
            for name in ("agentmaker", "runspan")
        )
        print(f"| {label} | {theirs:,.0f} | {ours:,.0f} ({ours / theirs:.2f}) |")


if __name__ == "__main__":
    main(sys.argv[1])
