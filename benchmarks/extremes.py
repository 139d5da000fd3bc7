"""What the reading commands take on huge lines, deep nesting and huge runs, in each format.

    python -m benchmarks.extremes [--steps N] [--commands 'ls,show'] [--keep FOLDER] [CASE ...]

Each figure is of a whole process. A CASE is the start of a name that the output lists.
"""

import argparse
import multiprocessing
import random
import tempfile
from pathlib import Path

import orjson

import runspan
from benchmarks.reading import RUNSPAN, flat_run, measure

LINE_BYTES = 60 * 2**20
TIME = "2027-01-01T00:00:00"


def otlp_span(number, parent, operation="execute_tool"):
    texts = {"gen_ai.operation.name": operation, "gen_ai.tool.name": "search"}
    texts |= {"gen_ai.agent.name": f"agent {number}", "gen_ai.tool.call.result": f"item {number}"}
    span = {"traceId": "a" * 32, "spanId": f"{number:016x}", "name": operation}
    span |= {"startTimeUnixNano": str(10**18 + number), "endTimeUnixNano": str(10**18 + 10**9)}
    span["attributes"] = [{"key": key, "value": {"stringValue": v}} for key, v in texts.items()]
    return span | ({"parentSpanId": f"{parent:016x}"} if parent else {})


def otlp(steps, parent_of, operation="execute_tool", batch=500):
    spans = [otlp_span(1, None, "invoke_agent")]
    spans += [otlp_span(number, parent_of(number), operation) for number in range(2, steps + 2)]
    for start in range(0, len(spans), batch):
        yield {"resourceSpans": [{"scopeSpans": [{"spans": spans[start : start + batch]}]}]}


def jaeger(steps):
    tags = [{"key": "gen_ai.operation.name", "value": "execute_tool"}]
    span = {"traceID": "a" * 32, "startTime": 10**15, "duration": 5, "tags": tags}
    spans = [span | {"spanID": f"{number + 1:x}"} for number in range(steps)]
    return [{"data": [{"traceID": "a" * 32, "spans": spans}]}]


def tool(run, **fields):
    return {"type": "tool_call", "tool": "search", "run_id": run, "timestamp": TIME, **fields}


def lifecycle(kind, run, parent=None, **data):
    event = {"type": kind, "trace_id": run, "timestamp": TIME, "data": data}
    return event | {"parent_trace_id": parent}


def lifecycle_run(steps):
    yield lifecycle("run_start", "r")
    for number in range(steps):
        yield lifecycle("tool_call", "r", name="search", arguments={"item": number})
        yield lifecycle("tool_result", "r", name="search", output=f"item {number}")
    yield lifecycle("run_end", "r", success=True)


def flat_nested(steps):
    yield from (tool("top") for _ in range(steps // 2))
    yield from (tool(f"r{number}", root_run_id="top") for number in range(steps // 2))


def lifecycle_nested(steps):
    for event in lifecycle_run(steps // 2):
        yield event | {"timestamp": "2026-01-01T00:00:00"}
    yield from (lifecycle("run_start", f"r{number}", "r") for number in range(steps // 2))


CASES = {
    "line-of-text": lambda _: [tool("r", result="word, " * (LINE_BYTES // 6))],
    "line-of-lists": lambda _: [tool("r", result=[[]] * (LINE_BYTES // 3))],
    "line-of-otlp": lambda _: otlp(LINE_BYTES // 520, lambda _: 1, batch=10**9),
    "line-of-events": lambda _: [flat_run(random.Random(0), LINE_BYTES // 270)],
    "line-of-runs": lambda n: [{"events": [lifecycle("run_start", f"r{k}") for k in range(n)]}],
    "run-store": None,
    "run-flat": lambda n: flat_run(random.Random(0), n),
    "run-lifecycle": lifecycle_run,
    "run-otlp": lambda n: otlp(n, lambda _: 1),
    "run-jaeger": jaeger,
    "deep-steps": lambda n: otlp(n, lambda number: number - 1),
    "deep-agents": lambda n: otlp(n, lambda number: number - 1, "invoke_agent"),
    "deep-flat": lambda n: (tool(f"r{k}", root_run_id=f"r{k + 1}") for k in range(n)),
    "deep-lifecycle": lambda n: (lifecycle("run_start", f"r{k}", f"r{k + 1}") for k in range(n)),
    "wide-flat": flat_nested,
    "wide-lifecycle": lifecycle_nested,
}


def write(case, path, steps):
    if records := CASES[case]:
        with path.open("wb") as file:
            file.writelines(orjson.dumps(record) + b"\n" for record in records(steps))
        return
    tracer = runspan.Tracer(exporters=[runspan.SpanStore(path)])
    with tracer.run("long"):
        for event in flat_run(random.Random(0), steps):
            del event["run_id"], event["step_index"]
            tracer.emit(event)
    tracer.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", default=[""])
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--commands", default="ls,stats,show,show --json,diagnose")
    parser.add_argument("--keep", metavar="FOLDER", help="keep the inputs there, and reuse them")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for case in [case for case in CASES if case.startswith(tuple(arguments.cases))]:
            path = Path(arguments.keep or folder, f"{case}-{arguments.steps}")
            if not path.exists():  # in a child, since a process inherits its parent's peak memory
                writer = multiprocessing.Process(target=write, args=(case, path, arguments.steps))
                writer.start()
                writer.join()
            print(f"{case}: {path.stat().st_size / 2**20:.0f} MB", flush=True)
            for words in arguments.commands.split(","):
                measure(words, *RUNSPAN, *words.split(), path, may_refuse=True)


if __name__ == "__main__":
    main()
