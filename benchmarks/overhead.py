"""CPU time that each tracer adds to one model call, OTLP/HTTP export included.

Run from the repository's root: taskset -c 0 python -m benchmarks.overhead VENVS_FOLDER
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from functools import partial

from benchmarks import model_cases, peers, setups, twins

CALLS_A_BATCH = {"short": 50, "long": 25, "stream": 8}
OURS = (
    *("official_floor", "runspan", "runspan_with_metrics", "runspan_with_meter_provider"),
    *("runspan_with_store", "runspan_on_provider"),
)


def measure(setup, sdk, mode, case, content, batches):
    """In the tracer's own venv."""
    warnings.simplefilter("ignore")
    make_call = partial(model_cases.make_call, sdk, case, mode == "async")
    model_cases.make_call(sdk, case, False)()  # both twins start with the SDK loaded
    switch_on = partial(getattr(setups, setup), sdk, content)
    return twins.compare(make_call, switch_on, calls=CALLS_A_BATCH[case], batches=batches)


def in_venv(python, module, job, endpoint=""):
    """Run `module.measure(*job)` under `python`, in an empty folder, with nowhere else to send."""
    environment = {"PYTHONPATH": str(peers.ROOT), "OTEL_EXPORTER_OTLP_ENDPOINT": endpoint}
    program = f"import json, {module} as m; print(json.dumps(m.measure(*{job!r})))"
    with tempfile.TemporaryDirectory() as folder:
        environment |= {"HOME": folder, "PATH": os.defpath}
        output = subprocess.check_output([python, "-c", program], env=environment, cwd=folder)
    return json.loads(output.splitlines()[-1])


def main():
    from tests.support.otlp_receiver import OtlpReceiver

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("venvs", help="a folder for the tracers' venvs, outside the repository")
    parser.add_argument("--sdk", nargs="+", default=["openai", "anthropic"])
    parser.add_argument("--mode", nargs="+", default=["sync", "async"])
    parser.add_argument("--peers", nargs="+", default=peers.INSTRUMENTORS)
    parser.add_argument("--ours", nargs="+", default=OURS)
    parser.add_argument("--batches", type=int, default=15)
    options = parser.parse_args()

    def added(setup, *job):
        python = peers.python_of(setup.partition("_")[0], options.venvs)
        with OtlpReceiver() as receiver:
            job = (setup, *job, options.batches)
            result = in_venv(python, "benchmarks.overhead", job, receiver.url)
        if len(receiver.spans) < result["calls"] and setup != "runspan_with_store":
            sys.exit(f"{job}: only {len(receiver.spans)} spans for {result['calls']} calls")
        return result

    for sdk, mode in itertools.product(options.sdk, options.mode):
        print(f"\n{sdk}, {mode}: µs added (ratio to the best peer)\n")
        print("| Case (bare call) |", " | ".join([*options.peers, *options.ours]), "|")
        print("|---" * (1 + len(options.peers) + len(options.ours)) + "|")
        ratios = {setup: [] for setup in options.ours}
        for content, case in itertools.product((False, True), model_cases.CASES):
            # Logfire has no setting that leaves content out.
            rivals = [peer for peer in options.peers if content or peer != "logfire"]
            results = {s: added(s, sdk, mode, case, content) for s in (*rivals, *options.ours)}
            best = min(results[peer]["added"] for peer in rivals)
            cells = [f"{results[p]['added']:,.0f}" if p in rivals else "" for p in options.peers]
            for setup in options.ours:
                ratios[setup].append(max(results[setup]["added"], 1) / best)
                cells.append(f"{results[setup]['added']:,.0f} ({ratios[setup][-1]:.2f})")
            bare = statistics.median(result["bare"] for result in results.values())
            print(
                f"| {case}{', content' * content} ({bare:,.0f}) |",
                " | ".join(cells),
                "|",
                flush=True,
            )
        means = [f"{statistics.geometric_mean(each):.2f}" for each in ratios.values()]
        print("| geometric mean |", " |" * len(options.peers), " | ".join(means), "|")


if __name__ == "__main__":
    main()
