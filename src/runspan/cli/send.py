"""`runspan send`: replays stored runs to an OTLP endpoint, or writes them as OTLP/JSON."""

import argparse
import base64
import hashlib
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import Any

from runspan.batching import MAX_BATCH_BYTES, Batcher, NotTaken, TooLarge, TryAgain
from runspan.cli import reading
from runspan.cli.advice import with_advice
from runspan.devtools.tree import TraceRun
from runspan.devtools.wording import counted
from runspan.guard import RunspanError
from runspan.otlp.sender import OtlpSender, needing_extra
from runspan.settings import otlp_endpoint
from runspan.spans import Span

_PATIENCE_SECONDS = 2.5
_PATIENCE_WHEN_ASKED_SECONDS = 120.0
_ids = attrgetter("trace_id", "span_id")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="RUN|SOURCE",
        help=f"run ids or their starts (default: all), and {reading.SOURCE_HELP}",
    )
    reading.add_time_option(parser, "--since")
    target = parser.add_mutually_exclusive_group()
    target.add_argument("--endpoint", metavar="URL", help="in place of OTEL_EXPORTER_OTLP_ENDPOINT")
    target.add_argument("--json", action="store_true", help="print OTLP/JSON, and send nothing")


def main(arguments: argparse.Namespace) -> int:
    if arguments.endpoint:
        os.environ.pop("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", None)
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = arguments.endpoint
    if not arguments.json and otlp_endpoint() is None:
        raise RunspanError("no endpoint: pass --endpoint, or set OTEL_EXPORTER_OTLP_ENDPOINT")
    given, run_ids = reading.split_targets(arguments.targets, max_runs=len(arguments.targets))
    if run_ids and arguments.since is not None:
        raise RunspanError("give run ids or --since, not both")
    with reading.opened(given) as source:
        # A run may be named twice, or lie within another that is named.
        named = {_ids(span): span for run in map(source.load, run_ids) for span in _exportable(run)}
        runs = reading.counting(source.trees(since_ns=arguments.since))
        spans = named.values() if run_ids else chain.from_iterable(map(_exportable, runs))
        if not (_print_json(spans) if arguments.json else _send(spans)):
            raise RunspanError(f"{source.name} holds no such runs")
    return 0


def _exportable(run: TraceRun) -> Iterator[Span]:
    """Event files may lack ids and clock times. Ids are then derived, and the run ends now."""
    root = run.root.span
    shift = 0 if run.start_ns else time.time_ns() - root.end_ns
    fallback = _hex_id(root.trace_id or run.run_id, 32)
    for node in run.nodes:
        if node.state != "ended":  # a stand-in for a run whose own span never came
            continue
        span, parent_id = node.span, node.span.parent_id
        if (above := node.parent) and above.state == "ended":
            parent_id = above.span.span_id if above.span.trace_id == span.trace_id else parent_id
        yield replace(
            span,
            trace_id=_hex_id(span.trace_id, 32) if span.trace_id else fallback,
            span_id=_hex_id(span.span_id, 16),
            parent_id=parent_id and _hex_id(parent_id, 16),
            start_ns=span.start_ns + shift,
            end_ns=span.end_ns + shift,
            events=tuple(event._replace(time_ns=event.time_ns + shift) for event in span.events),
        )


def _hex_id(given: str, digits: int) -> str:
    if re.fullmatch(f"[0-9a-f]{{{digits}}}", given) and given.strip("0"):
        return given
    return hashlib.sha256(given.encode(errors="replace")).hexdigest()[:digits]


class _Replay(Batcher[Span]):
    """A batcher that sends on the caller's thread, and raises as soon as it gives up on a batch."""

    def __init__(self, send: Callable[[list[Span]], int]) -> None:
        super().__init__(self, send, delay=0)

    @property
    def sent(self) -> int:
        return self._settled

    def start(self) -> None:
        """Starts no thread, so whoever waits does the sending."""

    def send_all(self, spans: Iterable[Span]) -> None:
        """Holds one batch at a time."""
        try:
            for span in spans:
                self.put(span, min(span.approximate_bytes(), MAX_BATCH_BYTES))
                while self._has_full_batch():
                    self._wait(self._settled + 1, lambda: math.inf)
            self.flush(math.inf)
        finally:
            self._queue.clear()  # or exit would offer them again, and report the losses again
            self._unreported = 0

    def _gives_up(self, error: Exception) -> bool:
        if isinstance(error, TryAgain):
            patience = _PATIENCE_WHEN_ASKED_SECONDS if error.after else _PATIENCE_SECONDS
            if self._retry_at() - self._failing_since < patience:
                return False
        elif isinstance(error, TooLarge):  # a single span, which counts as rejected
            return True
        raise error


def _send(spans: Iterable[Span]) -> int:
    with closing(OtlpSender(replaying=True)) as sender:
        replay = _Replay(sender.send)
        try:
            replay.send_all(spans)
        except NotTaken as error:
            so_far = f"; {replay.sent:,} spans had been sent" if replay.sent else ""
            raise RunspanError(with_advice(error, sender.endpoint.protocol) + so_far) from None
    if replay.dropped:
        raise RunspanError(
            f"the OTLP endpoint rejected {replay.dropped:,} of {replay.sent:,} spans"
        )
    if replay.sent:
        print(f"Sent {counted(replay.sent, 'span')}.")
    return replay.sent


def _print_json(spans: Iterable[Span]) -> int:
    """One request a line, as the Collector's file exporter writes them."""
    with needing_extra():
        from google.protobuf.json_format import MessageToDict

        from runspan.otlp.encode import SpanEncoder

    def print_batch(batch: list[Span]) -> int:
        request = MessageToDict(encoder.encode(batch), use_integers_for_enums=True)
        for resource in request["resourceSpans"]:
            for span in chain.from_iterable(scope["spans"] for scope in resource["scopeSpans"]):
                _write_ids_in_hex(span)
        reading.print_json(request, indent=False)
        return 0

    encoder, replay = SpanEncoder(replaying=True), _Replay(print_batch)
    replay.send_all(spans)
    return replay.sent


def _write_ids_in_hex(span: dict[str, Any]) -> None:
    # Here OTLP/JSON departs from protobuf's own JSON, which has bytes in base64.
    for holder in (span, *span.get("links", ())):
        for key in holder.keys() & {"traceId", "spanId", "parentSpanId"}:
            holder[key] = base64.b64decode(holder[key]).hex()
