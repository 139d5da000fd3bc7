"""What the commands that read traces share: their arguments, progress and JSON output."""

import argparse
import gc
import io
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from typing import Any, TypeVar

import orjson

from runspan.devtools.sources.base import Source, TraceError
from runspan.devtools.sources.opening import is_url, open_source
from runspan.devtools.wording import inert

Item = TypeVar("Item")

SOURCE_HELP = "a trace file, span store or Jaeger URL, or - for standard input (default: the store)"
NOTHING_YET = "no runs are recorded in this folder: call runspan.init(), or try `runspan demo`"
_QUIET_SECONDS = 0.5
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_C1_CONTROL = re.compile(rb"\xc2([\x7f-\x9f])")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", nargs="?", metavar="SOURCE", help=SOURCE_HELP)


def add_run_and_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "run", nargs="?", metavar="RUN", help="an id or its start (default: latest)"
    )
    add_source(parser)
    add_json_option(parser)


def add_time_option(parser: argparse.ArgumentParser, option: str) -> None:
    parser.add_argument(
        option, type=_moment_ns, metavar="TIME", help="as in 15m, 7d or 2027-01-31T09:00"
    )


def split_targets(words: Sequence[str | None], max_runs: int = 1) -> tuple[str | None, list[str]]:
    """The source and the run ids among `words`, in whichever order they came."""
    runs = [word for word in words if word]
    sources = [word for word in runs if word == "-" or is_url(word) or os.path.isfile(word)]
    sources = sources or [
        word for word in runs if os.path.exists(word) or re.search(r"/|\.\D", word)
    ]
    if not sources and len(runs) <= max_runs:
        return None, runs
    source = (sources or runs)[-1]
    runs.remove(source)
    return source, runs


def _moment_ns(text: str) -> int:
    """For argparse: a time ago, such as 15m, or an ISO 8601 date or time."""
    try:
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw])", text):
            span = timedelta(**{_UNITS[ago[2]]: float(ago[1])})
            return time.time_ns() - int(span.total_seconds() * 1e9)
        return int(datetime.fromisoformat(text).timestamp() * 1e6) * 1000
    except (ValueError, OverflowError):
        message = f"{text!r} is neither a time ago (15m, 2h, 7d) nor a date (2027-01-31T09:00)"
        raise argparse.ArgumentTypeError(message) from None


class _StatusLine:
    """Shown on a terminal only, and only once the wait is noticeable."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS if sys.stderr.isatty() else float("inf")
        self._width = 0

    def show(self, text: str) -> None:
        if time.monotonic() >= self._due:
            self._due, self._width = time.monotonic() + 0.1, max(self._width, len(text))
            print(f"\r{text}", end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._width:
            print(f"\r{' ' * self._width}\r", end="", file=sys.stderr, flush=True)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A long run is millions of live objects, which the collector would scan again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(50_000, 4, 1)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def opened(source: str | None, *, may_be_empty: bool = False) -> Iterator[Source]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a console that is not UTF-8 lacks the bars
    with _collecting_seldom(), _open_with_progress(source) as reader:
        if source is None and not may_be_empty and reader.is_empty():
            raise TraceError(NOTHING_YET)
        try:
            yield reader
        finally:
            if report := reader.damage_report():
                note(report)


def _open_with_progress(source: str | None) -> Source:
    status = _StatusLine()
    try:
        return open_source(
            source, progress=lambda done, size: status.show(f"Reading {done / size:.0%}")
        )
    finally:
        status.clear()


def counting(runs: Iterable[Item]) -> Iterator[Item]:
    status = _StatusLine()
    try:
        for number, run in enumerate(runs, 1):
            if not number % 256:
                status.show(f"Read {number:,} runs")
            yield run
    finally:
        status.clear()


def note(text: str) -> None:
    sys.stdout.flush()
    print(f"runspan: {inert(text)}", file=sys.stderr)


def print_json(value: Any, *, indent: bool = True) -> None:
    _write(orjson.dumps(value, option=orjson.OPT_INDENT_2 * indent | orjson.OPT_APPEND_NEWLINE))


def print_json_ending_in(value: dict[str, Any], key: str, items: Iterator[Any]) -> None:
    """As `print_json`, with a last key whose items are written as they come."""
    indent, separator = orjson.OPT_INDENT_2, b""
    _write(orjson.dumps(value | {key: []}, option=indent).removesuffix(b"]\n}"))
    while batch := list(islice(items, 256)):
        _write(separator + orjson.dumps(batch, option=indent)[1:-2].replace(b"\n", b"\n  "))
        separator = b","
    _write(b"\n  ]\n}\n")


def print_json_array(items: Iterator[Any]) -> None:
    """One item a line, written as they come."""
    separator = b"[\n"
    while batch := list(map(orjson.dumps, islice(items, 256))):
        _write(separator + b",\n".join(batch))
        separator = b",\n"
    _write(b"[]\n" if separator == b"[\n" else b"\n]\n")


def _write(encoded: bytes) -> None:
    # JSON lets these control codes through, and some terminals obey them.
    sys.stdout.buffer.write(_C1_CONTROL.sub(lambda match: b"\\u00%x" % match[1][0], encoded))
