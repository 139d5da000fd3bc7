"""CPU time that a cap or a budget adds to a traced call of the openai SDK.

Run from the repository's root: taskset -c 0 python -m benchmarks.budgets [REDIS_URL]
"""

import statistics
import sys
import tempfile
import time
from contextlib import chdir

import runspan
from benchmarks.provider_cases import make_call

CALLS, ROUNDS = 100, 30


def main(redis_url=None):
    def budgets(count, url=None):
        caps = {"max_cost_usd": 10**6, "per": "day", "url": url}
        return {"budgets": [runspan.Budget(f"benchmark {n}", **caps) for n in range(count)]}

    runspan.init(exporters=[])
    cases = {
        "No limits": None,
        "`max_cost_usd`": {"max_cost_usd": 10**6},
        "A budget in SQLite": budgets(1),
        "Three": budgets(3),
    }
    if redis_url:
        cases |= {"A budget in Redis": budgets(1, redis_url), "Three there": budgets(3, redis_url)}
    call, took = make_call("openai", "short"), {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, limits in cases.items():
            with runspan.run("benchmark", limits=limits and runspan.RunLimits(**limits)):
                started = time.process_time()
                for _ in range(CALLS):
                    call()
                took[name].append((time.process_time() - started) / CALLS * 1e6)
    bare, *rest = [statistics.quantiles(times, n=5)[0] for times in took.values()]
    print("| Under | Added µs |\n|---|---|")
    for name, each in zip(list(cases)[1:], rest, strict=True):
        print(f"| {name} | {each - bare:.0f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main(*sys.argv[1:])
