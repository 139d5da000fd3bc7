"""`runspan send`: replays stored runs to an OTLP endpoint, or writes them as OTLP/JSON."""

import argparse
import base64
import hashlib
import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from runspan.batching import MAX_BATCH_BYTES, NotTaken, TooLarge, TryAgain
from runspan.cli import reading
from runspan.cli.advice import with_advice
from runspan.devtools.tree import TraceRun
from runspan.guard import RunspanError
from runspan.settings import otlp_endpoint
from runspan.spans import Span

if TYPE_CHECKING:
    from runspan.exporters.otlp import Endpoint

_PAUSES_SECONDS = (0.5, 2.0)
_LONGEST_PAUSE_SECONDS = 60.0
_ids = attrgetter("trace_id", "span_id")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="RUN|SOURCE",
        help=f"run ids or their starts (default: all), and {reading.SOURCE_HELP}",
    )
    parser.add_argument(
        "--since", type=reading.moment_ns, metavar="TIME", help="as in 15m, 7d or 2027-01-31T09:00"
    )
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
        batches = _batches(
            named.values() if run_ids else chain.from_iterable(map(_exportable, runs))
        )
        if not (_print_json(batches) if arguments.json else _send(batches)):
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


def _batches(spans: Iterable[Span]) -> Iterator[list[Span]]:
    batch: list[Span] = []
    size = 0
    for span in spans:
        span_size = span.approximate_bytes()
        if batch and size + span_size > MAX_BATCH_BYTES:
            yield batch
            batch, size = [], 0
        batch.append(span)
        size += span_size
    if batch:
        yield batch


def _send(batches: Iterable[list[Span]]) -> int:
    from runspan.exporters.otlp import Endpoint, SpanConverter

    converter, sent, rejected = SpanConverter(), 0, 0
    with closing(Endpoint("traces")) as endpoint:
        try:
            for batch in batches:
                rejected += _deliver(endpoint, converter.convert(batch))
                sent += len(batch)
        except NotTaken as error:
            so_far = f"; {sent:,} spans had been sent" if sent else ""
            raise RunspanError(with_advice(error, endpoint.protocol) + so_far) from None
    if rejected:
        raise RunspanError(f"the OTLP endpoint rejected {rejected:,} of {sent:,} spans")
    if sent:
        print(f"Sent {sent:,} span{'s' * (sent > 1)}.")
    return sent


def _deliver(endpoint: "Endpoint", batch: Sequence[Any], attempt: int = 0) -> int:
    """How many spans the endpoint rejected."""
    try:
        return min(endpoint.export(batch), len(batch))
    except TooLarge:
        half = len(batch) // 2
        return _deliver(endpoint, batch[:half]) + _deliver(endpoint, batch[half:]) if half else 1
    except TryAgain as error:
        if attempt == len(_PAUSES_SECONDS) or error.after > _LONGEST_PAUSE_SECONDS:
            raise
        time.sleep(max(error.after, _PAUSES_SECONDS[attempt]))
        return _deliver(endpoint, batch, attempt + 1)


def _print_json(batches: Iterable[list[Span]]) -> int:
    """One request a line, as the Collector's file exporter writes them."""
    try:
        from google.protobuf.json_format import MessageToDict
        from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
    except ImportError:
        raise RunspanError("OTLP needs the otel extra: pip install 'runspan[otel]'") from None
    from runspan.exporters.otlp import SpanConverter

    converter, printed = SpanConverter(), 0
    for batch in batches:
        request = MessageToDict(encode_spans(converter.convert(batch)), use_integers_for_enums=True)
        for resource in request["resourceSpans"]:
            for span in resource["scopeSpans"][0]["spans"]:
                _write_ids_in_hex(span)
        reading.print_json(request, indent=False)
        printed += len(batch)
    return printed


def _write_ids_in_hex(span: dict[str, Any]) -> None:
    # Here OTLP/JSON departs from protobuf's own JSON, which has bytes in base64.
    for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
        span[key] = base64.b64decode(span[key]).hex()
