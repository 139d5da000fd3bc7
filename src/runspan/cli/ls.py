"""`runspan ls`: lists runs, newest first."""

import argparse
from itertools import islice

from runspan.cli import reading
from runspan.devtools import wording
from runspan.devtools.summary import RunSummary

DEFAULT_ROWS = 20
DEFAULT_FROM_STORE = 100
_SHORT_ID = 8


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_source(parser)
    parser.add_argument("--status", choices=("ok", "error"))
    parser.add_argument("--agent", metavar="NAME")
    reading.add_time_option(parser, "--since")
    reading.add_time_option(parser, "--until")
    amount = parser.add_mutually_exclusive_group()
    amount.add_argument("-n", "--limit", type=count, metavar="N", help="list only the newest N")
    amount.add_argument("--all", action="store_true", help="list every run")
    reading.add_json_option(parser)


def count(text: str) -> int:
    if not 0 < int(text) < 2**62:
        raise ValueError(text)
    return int(text)


def main(arguments: argparse.Namespace) -> int:
    with reading.opened(arguments.source, may_be_empty=True) as source:
        limit = arguments.limit
        if limit is None and not arguments.all:
            in_json = DEFAULT_FROM_STORE if source.format == "store" else None
            limit = in_json if arguments.json else DEFAULT_ROWS
        runs = source.runs(
            status=arguments.status,
            agent=arguments.agent,
            since_ns=arguments.since,
            until_ns=arguments.until,
        )
        listed = reading.counting(islice(runs, limit))
        if arguments.json:
            reading.print_json_array(map(RunSummary.to_dict, listed))
        elif rows := list(listed):
            _print_table(rows)
        else:
            reading.note(reading.NOTHING_YET if source.is_empty() else "no run fits these filters")
        if arguments.limit is None and next(runs, None) is not None:
            reading.note(f"these are the newest {limit}; --all lists every run")
    return 0


def _print_table(runs: list[RunSummary]) -> None:
    from runspan.devtools import terminal

    console = terminal.new_console()
    wide = console.width >= 110
    size = _distinct_prefix([run.run_id for run in runs])
    heads = ["run", "started", "agent", "status", ">time", ">steps", ">tokens", ">cost", "findings"]
    rows = []
    for run in runs:
        outcome, finding = wording.outcome(run), ("", "")
        if first := run.first_bad or next(iter(run.findings), None):
            sign, style = terminal.mark(first)
            more = f" +{len(run.findings) - 1}" * (len(run.findings) > 1)
            finding = (
                f"{sign} {first.title if wide else first.code}{more}",
                style.removeprefix("bold "),
            )
        agent = (
            "(no run)"
            if run.state == "no_run"
            else "↳ " * bool(run.parent_run_id) + (run.agent or "")
        )
        room = 24 if wide else 12
        rows.append(
            [
                (run.run_id[:size], "cyan"),
                (wording.started(run, "%b %d %H:%M:%S" if wide else "%b %d %H:%M"), "dim"),
                (agent if len(agent) <= room else agent[: room - 1] + "…", ""),
                (outcome, terminal.OUTCOME_STYLES[outcome]),
                (wording.duration(run.duration_ms), ""),
                (f"{run.step_count:,}", ""),
                (wording.tokens(run.total_tokens, run.usage_partial), ""),
                (wording.dollars(run.cost_usd, run.cost_partial), ""),
                finding,
            ]
        )
    kept = [column for column in range(len(heads)) if any(row[column][0] for row in rows)]
    if not wide and 1 in kept:
        kept = [column for column in kept if heads[column] not in (">steps", ">cost")]
    rows = [[row[column] for column in kept] for row in rows]
    terminal.print_table(console, [heads[column] for column in kept], rows, elastic=-1)


def _distinct_prefix(ids: list[str]) -> int:
    """How much of each id to show. One that is no random hex is shown whole."""
    longest = max(map(len, ids))
    if any(run_id.strip("0123456789abcdef-") for run_id in ids if len(run_id) < 32):
        return longest
    sizes = range(_SHORT_ID, longest, 4)
    return next((n for n in sizes if len({run_id[:n] for run_id in ids}) == len(set(ids))), longest)
