"""How fast traces are read: a large flat file against agentmaker, and a large span store.

    python -m benchmarks.reading --agentmaker PYTHON [--events N] [--spans N]

PYTHON is an interpreter that has agentmaker installed. Each case is a whole process.
"""

import argparse
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import orjson

import runspan

PARSE_TRACE = """
import sys
from agentmaker.devtools import parse_trace
parse_trace(open(sys.argv[1], encoding="utf-8").read())
"""
RUNSPAN = (sys.executable, "-m", "runspan")


def flat_run(chance: random.Random, steps: int) -> list[dict]:
    """Model and tool calls in turn, as agentmaker writes them. One tool call in twenty fails."""
    run_id, events = f"{chance.getrandbits(128):032x}", []
    for index in range(1, steps + 1):
        if index % 2:
            read, written = chance.randrange(100, 3000), chance.randrange(10, 300)
            usage = {"completion_tokens": written, "prompt_tokens": read}
            usage |= {"total_tokens": read + written}
            usage |= {"completion_tokens_details": None, "prompt_tokens_details": None}
            event = {"type": "llm_call", "model": "gpt-4o-mini", "usage": usage}
            event |= {"has_tool_calls": True, "finish_reason": "tool_calls"}
        else:
            failed = chance.random() < 0.05
            event = {"type": "tool_call", "tool": chance.choice(["search", "weather", "lookup"])}
            event |= {"params": {"query": f"item {chance.randrange(10**6)}"}}
            event |= {"status": "error" if failed else "success"}
            event |= {"result": "Error: timed out" if failed else "It is 21 degrees in Paris."}
        latency = chance.randrange(1, 900)
        events.append(event | {"latency_ms": latency, "run_id": run_id, "step_index": index})
    return events


def write_flat(path: Path, events: int, steps: int) -> None:
    chance = random.Random(0)
    with path.open("wb") as file:
        for _ in range(events // steps):
            file.writelines(orjson.dumps(event) + b"\n" for event in flat_run(chance, steps))


def write_store(path: Path, spans: int) -> None:
    """A thousand real spans, and then copies of them under other ids."""
    tracer, chance = runspan.Tracer(exporters=[runspan.SpanStore(path)]), random.Random(0)
    for _ in range(100):
        with tracer.run("support"):
            for event in flat_run(chance, 9):
                del event["run_id"], event["step_index"]
                tracer.emit(event)
    tracer.close()
    with closing(sqlite3.connect(path)) as store, store:
        store.execute("CREATE TEMP TABLE real_spans AS SELECT * FROM spans")
        store.execute("CREATE TEMP TABLE real_runs AS SELECT * FROM runs")
        for copy in range(1, spans // 1000):
            values = {"tail": f"{copy:06x}", "shift": copy * 10**10}
            renamed = "substr(tree, 1, 26) || :tail"
            store.execute(
                f"""INSERT INTO spans SELECT NULL, {renamed}, name, trace_id, span_id, parent_id,
                start_ns - :shift, end_ns - :shift, replace(attributes, tree, {renamed}), events,
                error, kind, trace_state, service FROM real_spans""",
                values,
            )
            store.execute(
                f"""INSERT INTO runs SELECT {renamed}, {renamed}, start_ns - :shift,
                end_ns - :shift, agent, status FROM real_runs""",
                values,
            )


def measure(label: str, *command: object, may_refuse: bool = False) -> float:
    started = time.perf_counter()
    process = subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    _, status, used = os.wait4(process.pid, 0)
    wall, cpu = time.perf_counter() - started, used.ru_utime + used.ru_stime
    if status:
        complaint = process.communicate()[1].decode()
        if not may_refuse or "Traceback" in complaint:
            sys.exit(f"{label} failed: {complaint}")
        label += " (refused)" if complaint else " (killed)"
    megabytes = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"  {label:<28}{cpu:7.2f} s CPU{wall:7.2f} s wall{megabytes:7.0f} MB", flush=True)
    return cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--agentmaker", metavar="PYTHON")
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=10, help="events in each flat run")
    parser.add_argument("--spans", type=int, default=1_000_000)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        flat, store = Path(folder, "flat.jsonl"), Path(folder, "spans.db")
        if arguments.events:
            write_flat(flat, arguments.events, arguments.steps)
            print(f"{arguments.events:,} flat events, {arguments.steps} to a run")
            ours = [
                measure(f"runspan {words}", *RUNSPAN, *words.split(), flat)
                for words in ("ls", "ls --json")
            ]
            if arguments.agentmaker:
                theirs = measure(
                    "agentmaker parse_trace", arguments.agentmaker, "-c", PARSE_TRACE, flat
                )
                print(
                    f"  ls is {theirs / ours[0]:.1f} times as fast, --json {theirs / ours[1]:.1f}"
                )
        if arguments.spans:
            write_store(store, arguments.spans)
            print(f"{arguments.spans:,} spans in the store")
            for words in ("ls", "ls --json", "ls --status error", "show"):
                measure(f"runspan {words}", *RUNSPAN, *words.split(), store)


if __name__ == "__main__":
    main()
