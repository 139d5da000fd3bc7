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
    rows = [_row(run, size, wide) for run in runs]
    heads = [head for head in rows[0] if any(row[head][0] for row in rows)]
    if not wide and "started" in heads:
        heads = [head for head in heads if head not in (">steps", ">cost")]
    terminal.print_table(
        console, heads, [[row[head] for head in heads] for row in rows], elastic=-1
    )


def _row(run: RunSummary, id_size: int, wide: bool) -> dict[str, tuple[str, str]]:
    """The text and style under each head."""
    from runspan.devtools import terminal

    outcome, finding = wording.outcome(run), ("", "")
    if first := run.first_bad or next(iter(run.findings), None):
        sign, style = terminal.mark(first)
        more = f" +{len(run.findings) - 1}" * (len(run.findings) > 1)
        finding = f"{sign} {first.title if wide else first.code}{more}", style.removeprefix("bold ")
    indent = "↳ " if run.parent_run_id else ""
    agent = "(no run)" if run.state == "no_run" else indent + (run.agent or "")
    room = 24 if wide else 12
    return {
        "run": (run.run_id[:id_size], "cyan"),
        "started": (wording.started(run, "%b %d %H:%M:%S" if wide else "%b %d %H:%M"), "dim"),
        "agent": (agent if len(agent) <= room else agent[: room - 1] + "…", ""),
        "status": (outcome, terminal.OUTCOME_STYLES[outcome]),
        ">time": (wording.duration(run.duration_ms), ""),
        ">steps": (f"{run.step_count:,}", ""),
        ">tokens": (wording.tokens(run.total_tokens, run.usage_partial), ""),
        ">cost": (wording.dollars(run.cost_usd, run.cost_partial), ""),
        "findings": finding,
    }


def _distinct_prefix(ids: list[str]) -> int:
    """How much of each id to show. One that is no random hex is shown whole."""
    longest = max(map(len, ids))
    if any(run_id.strip("0123456789abcdef-") for run_id in ids if len(run_id) < 32):
        return longest
    sizes = range(_SHORT_ID, longest, 4)
    return next((n for n in sizes if len({run_id[:n] for run_id in ids}) == len(set(ids))), longest)
