"""`runspan status`: why nothing is showing up."""

import argparse
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from importlib import import_module, metadata
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from runspan.batching import NotTaken
from runspan.cli.advice import with_advice
from runspan.devtools.sources.opening import open_source
from runspan.devtools.wording import inert, started
from runspan.exporters.own_route import chosen_sampler
from runspan.exporters.store import DEFAULT_PATH
from runspan.guard import RunspanError
from runspan.ids import new_span_id, new_trace_id
from runspan.instrumentation import coverage, patching, registry
from runspan.metrics.choice import metrics_endpoint
from runspan.otlp.sender import OtlpSender, endpoint_for
from runspan.redaction.text import BUILT_IN
from runspan.settings import exporters, otlp_endpoint, sdk_disabled, unsupported
from runspan.spans import Span

_PATIENCE_SECONDS = 5.0
_HEADER = re.compile(r"\s*([\w-]{1,40})\s*=[^=]")


class Line(NamedTuple):
    text: str
    is_problem: bool = False


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "Run it with your application's Python, folder and environment. It sends one test span, "
        "and imports each installed client. The exit status is 1 if it finds a problem."
    )


def main(arguments: argparse.Namespace) -> int:
    print(f"runspan {_version('runspan')}, OpenTelemetry SDK {_version('opentelemetry-sdk')}")
    print(f"Python {sys.version.split()[0]} at {inert(sys.executable)}")
    problems = 0
    # Clients go last: importing one may take seconds, or load a .env file.
    for heading, lines in (
        ("Settings", _settings()),
        ("Traces", _traces()),
        ("Metrics", _metrics()),
        ("Clients and frameworks", _clients()),
    ):
        print(f"\n{heading}")
        try:
            for line in lines:
                problems += _print(line)
        except RunspanError as error:
            problems += _print(Line(str(error), True))
    return int(problems > 0)


def _print(line: Line) -> bool:
    print(f"  {'PROBLEM: ' * line.is_problem}{inert(line.text)}", flush=True)
    return line.is_problem


def _settings() -> Iterator[Line]:
    variables = sorted(name for name in os.environ if name.startswith("OTEL_"))
    for name in variables:
        yield Line(f"{name}={_without_secrets(name, os.environ[name])}")
    if not variables:
        yield Line("no OTEL_* variable is set")
    for sentence in unsupported():
        yield Line(sentence, True)


def _without_secrets(name: str, value: str) -> str:
    if name.endswith("HEADERS"):  # a malformed entry may be all value
        entries = [_HEADER.match(entry) for entry in value.split(",") if entry]
        return ",".join(f"{entry[1]}=***" if entry else "***" for entry in entries)
    if name.endswith("ENDPOINT"):
        value = re.sub(r"^(\w+://)?.*@", r"\1***@", value, flags=re.DOTALL)
        value = re.sub(r"[?#].*", "?***", value, flags=re.DOTALL)
    elif re.search("TOKEN|SECRET|PASSWORD|API_?KEY", name):
        return "***"
    return BUILT_IN.mask(value, 500, unlabelled=True)


def _traces() -> Iterator[Line]:
    if sdk_disabled():
        yield Line("OTEL_SDK_DISABLED is true, so nothing is exported or stored", True)
        return
    wanted = exporters("traces")
    if printed := "console" in wanted:
        yield Line("OTEL_TRACES_EXPORTER has console, so spans are printed to standard output")
    if (endpoint := otlp_endpoint()) is None:
        yield Line("OTEL_EXPORTER_OTLP_ENDPOINT is not set, so nothing is sent to a backend")
        yield from _store()
    elif "otlp" not in wanted:
        text = "OTEL_TRACES_EXPORTER leaves out otlp, so the endpoint gets no spans"
        yield Line(text, is_problem=not printed)
        yield from _store()
    else:
        yield from _sampling()
        yield from _offer_span(endpoint)
    yield Line("if the application sets a tracer provider of its own, spans go there instead")


def _store() -> Iterator[Line]:
    path = Path(DEFAULT_PATH).absolute()
    with open_source() as source:
        latest = next(source.runs(limit=1), None)
    if latest is None:
        yield Line(f"runs go to {path}, which has none yet: is runspan.init() called from here?")
    else:
        yield Line(f"runs go to {path}; the latest began at {started(latest)}")
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not os.access(nearest, os.W_OK):
        yield Line(f"{nearest} cannot be written to", True)


def _sampling() -> Iterator[Line]:
    if (sampler := chosen_sampler()) is None:
        yield Line("every run is sent, unless its request's traceparent ends in 00 (not sampled)")
    else:
        lowest_id = 1 << 64  # a ratio sampler keeps it at any ratio above zero
        keeps = sampler.should_sample(None, lowest_id, "run").decision.is_sampled()
        verdict = "decides which runs are sent" if keeps else "drops every new trace"
        yield Line(f"OTEL_TRACES_SAMPLER {verdict}", not keeps)


def _offer_span(address: str) -> Iterator[Line]:
    from runspan.otlp.resource import DetectedResource

    now = time.time_ns()
    span = Span(
        "runspan status", f"{new_trace_id():032x}", f"{new_span_id():016x}", None, now, now, {}
    )
    service = DetectedResource().attributes()["service.name"]
    with closing(OtlpSender()) as sender:
        endpoint = sender.endpoint
        endpoint.timeout = min(endpoint.timeout, _PATIENCE_SECONDS)
        yield Line(
            f"the endpoint is {_without_secrets('ENDPOINT', address)}, over {endpoint.protocol}"
        )
        try:
            if sender.send([span]):
                yield Line("the endpoint answered, but rejected a test span", True)
            else:
                yield Line(f"it took a test span: trace {span.trace_id} of the service {service}")
        except NotTaken as error:
            yield Line(with_advice(error, endpoint.protocol), True)


def _metrics() -> Iterator[Line]:
    if metrics_endpoint() is None:
        yield Line("none are sent over OTLP")
        return
    with closing(endpoint_for("metrics")) as endpoint:
        from runspan.metrics.otlp import takes_only_traces

        endpoint.timeout = min(endpoint.timeout, _PATIENCE_SECONDS)
        try:
            endpoint.export(b"")  # a request with no metrics
            yield Line("the endpoint takes them")
        except NotTaken as error:
            if not takes_only_traces(error):
                raise
            yield Line("the endpoint takes none, as is usual for Jaeger; graphs need a Collector")


def _clients() -> Iterator[Line]:
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"  # or importing it downloads a price list
    registry.instrument()
    absent = []
    for integration in registry.INTEGRATIONS:
        name = integration.name
        if integration in registry.PLUMBING:
            continue
        is_part = " " in name  # as in "langchain tools": named only if something is wrong
        if not _is_installed(integration.trigger):
            absent += [] if is_part else [name]
            continue
        title = f"{name} {_version(name)}".strip()
        try:
            import_module(integration.trigger)
        except Exception as error:
            if is_part and isinstance(error, ModuleNotFoundError):  # it needs a further package
                continue
            yield Line(
                f"{title} is installed, but importing it raised {type(error).__name__}", True
            )
            continue
        if lacks := patching.missing.get(name):
            yield Line(f"{title} has no {', '.join(lacks)}, so some calls are not traced", True)
        elif name not in patching.patched:
            yield Line(f"{title} could not be patched", True)
        elif not is_part:
            yield Line(f"{title}: patched")
    for name in _installed(coverage.SEEN_BY_HTTP):
        yield Line(f"{name} {_version(name)}: traced through its HTTP client")
    for name in _installed(coverage.UNSEEN):
        yield Line(f"{name} {_version(name)}: NOT TRACED, and not limited; {coverage.UNSEEN[name]}")
    if absent:
        yield Line(f"not installed: {', '.join(absent)}")


def _installed(distributions: Iterable[str]) -> list[str]:
    return [name for name in distributions if _version(name)]


def _is_installed(module: str) -> bool:
    """Imports no parent package, which may be the application's own of the same name."""
    places = sys.path
    *packages, last = module.split(".")
    for package in packages:
        places = [os.path.join(place, package) for place in places]
    return PathFinder.find_spec(last, places) is not None


def _version(distribution: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return ""
