"""`runspan stats`: tokens, cost, latency and failures by model, tool and agent."""

import argparse
from typing import Any

from runspan.cli import reading
from runspan.devtools import wording
from runspan.devtools.stats import statistics


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_source(parser)
    reading.add_time_option(parser, "--since")
    reading.add_json_option(parser)


def main(arguments: argparse.Namespace) -> int:
    with reading.opened(arguments.source) as source:
        tables = statistics(reading.counting(source.trees(since_ns=arguments.since, masked=False)))
        if arguments.json:
            reading.print_json(tables)
        elif any(tables.values()):
            _print_tables(tables)
        else:
            reading.note("there are no runs or calls to count")
    return 0


def _print_tables(tables: dict[str, list[dict[str, Any]]]) -> None:
    from runspan.devtools import terminal

    console = terminal.new_console()
    for number, (title, rows) in enumerate(each for each in tables.items() if each[1]):
        counted = ">runs" if title == "agents" else ">calls"
        heads = [title.removesuffix("s"), counted, ">failed", ">p50", ">p95", ">total time"]
        heads += [">tokens", ">cost"] * (title != "tools")
        console.print(end="\n" * (number > 0))
        terminal.print_table(console, heads, [_cells(row) for row in rows])


def _cells(row: dict[str, Any]) -> list[tuple[str, str]]:
    cells = [
        (row["name"], "bold"),
        (f"{row['calls']:,}", ""),
        (f"{row['failures']:,}", "red" if row["failures"] else "dim"),
        *[(wording.duration(row[key]), "") for key in ("p50_ms", "p95_ms", "total_ms")],
    ]
    if "cost_usd" in row:
        cells.append((wording.tokens(row["total_tokens"], row["usage_partial"]), ""))
        cells.append((wording.dollars(row["cost_usd"], row["cost_partial"]), ""))
    return cells
