"""`runspan diff`: finds the first step where two runs part."""

import argparse
from collections.abc import Callable
from typing import Any

from runspan.cli import reading
from runspan.devtools import wording
from runspan.devtools.diff import compare
from runspan.guard import RunspanError

_TOTALS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "duration_ms": ("time", wording.duration),
    "step_count": ("steps", wording.tokens),
    "total_tokens": ("tokens", wording.tokens),
    "cost_usd": ("cost", wording.dollars),
}
_SIDES = ("first", "second")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs=2, metavar="RUN", help="an id or its start")
    reading.add_source(parser)
    reading.add_json_option(parser)


def main(arguments: argparse.Namespace) -> int:
    given, runs = reading.split_targets([*arguments.runs, arguments.source], max_runs=2)
    if len(runs) != 2:
        raise RunspanError("diff takes two run ids, which `runspan ls` lists, and then a source")
    with reading.opened(given) as source:
        comparison = compare(*map(source.load, runs))
    if arguments.json:
        reading.print_json(comparison)
    else:
        _print(comparison)
    return 0


def _print(comparison: dict[str, Any]) -> None:
    from runspan.devtools import terminal

    console = terminal.new_console()
    runs, parting = [comparison[side] for side in _SIDES], comparison["parting"]
    ids = [wording.inert(run["run_id"][:12]) for run in runs]
    shared = wording.counted(comparison["shared_steps"], "step")
    if parting is None:
        console.print(f"The runs take the same {shared}.", style="bold")
    else:
        console.print(
            f"After {shared} alike, the runs differ in {parting['reason']}.", style="bold"
        )
        steps = [_step(parting[side]) for side in _SIDES]
        terminal.print_labelled(console, zip(ids, steps, strict=True), indent=2)
    statuses = [(run["status"], terminal.OUTCOME_STYLES[run["status"]]) for run in runs]
    rows = [[("status", "dim"), *statuses, ("", "")]]
    for key, (label, written) in _TOTALS.items():
        change = comparison["change"][key]
        signed = f"{'+' if change > 0 else '-'}{written(abs(change))}" if change else ""
        rows.append([(label, "dim"), *[(written(run[key]), "") for run in runs], (signed, "bold")])
    console.print()
    terminal.print_table(console, ["", *[f">{run_id}" for run_id in ids], ">change"], rows)


def _step(step: dict[str, Any] | None) -> str:
    if step is None:
        return "has ended"
    status = "" if step["status"] == "success" else f"→ {step['status']}"
    error = step["error"] and f"({step['error']})"
    parts = (step["kind"], step["label"], step["detail"], status, error)
    return f"step {step['step_index']}: {' '.join(filter(None, parts))}"
