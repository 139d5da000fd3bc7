"""`runspan show`: draws one run as a tree."""

import argparse
from pathlib import Path

from runspan.cli import reading
from runspan.devtools.tree import TraceRun
from runspan.guard import RunspanError


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_run_and_source(parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the run as one web page")


def main(arguments: argparse.Namespace) -> int:
    given, runs = reading.split_targets([arguments.run, arguments.source])
    with reading.opened(given) as source:
        run = source.load(*runs)
        if arguments.html:
            _write_page(run, arguments.html)
        if arguments.json:
            reading.print_json_ending_in(run.to_dict_without_nodes(), "nodes", run.node_dicts())
        elif not arguments.html:
            from runspan.devtools import terminal

            terminal.print_run(terminal.new_console(), run)
    return 0


def _write_page(run: TraceRun, path: Path) -> None:
    from runspan.devtools.web.export import run_page

    try:
        # `show --html trace.jsonl` is an easy slip, and would destroy the trace.
        if path.is_file() and path.suffix.lower() not in (".html", ".htm") and path.stat().st_size:
            raise RunspanError(f"{path} exists and is no .html file, so it was left alone")
        with path.open("wb") as file:
            file.writelines(run_page(run))
    except OSError as error:
        raise RunspanError(f"cannot write {path}: {error.strerror}") from None
    reading.note(f"wrote {path}")
