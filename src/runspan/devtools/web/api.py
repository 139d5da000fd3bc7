"""What the page may ask for. A request names a source by its id, never by a path or a URL."""

import gc
import re
import secrets
import threading
from http import HTTPStatus
from itertools import islice
from typing import Any, NamedTuple

from runspan.devtools.diagnosis import diagnose
from runspan.devtools.masking import quote
from runspan.devtools.sources.base import Source
from runspan.devtools.sources.opening import open_text
from runspan.devtools.summary import RunSummary
from runspan.devtools.tree import TraceRun
from runspan.devtools.web.export import run_page
from runspan.devtools.web.run_view import run_line, run_view, verdict_view
from runspan.devtools.web.step_detail import View, step_detail
from runspan.guard import RunspanError

MAX_UPLOAD_BYTES = 64 * 2**20
MAX_UPLOADS = 8
"""The oldest is forgotten to make room for the next."""
_EXAMINED_FOR_EACH_LISTED = 40
_LOADED_RUNS = 4
_STEPS_KEPT_BESIDE = 20_000

Query = dict[str, str]


class Refusal(RunspanError):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


class Doctor(NamedTuple):
    """The model behind the Diagnose button."""

    llm: Any
    label: str
    """The model's name or, with no `llm`, how to get one."""


class Api:
    def __init__(self, source: Source, doctor: Doctor) -> None:
        self._own, self._doctor = source, doctor
        self._uploads: dict[str, Source] = {}
        self._uploading = threading.Lock()
        self._loaded = _LoadedRuns()
        self._epoch = secrets.token_hex(4)  # a restarted server may hold another file

    def settings(self) -> View:
        return {
            "model": self._doctor.label if self._doctor.llm else None,
            "max_upload_bytes": MAX_UPLOAD_BYTES,
            "sources": self._source_list(),
        }

    def add_source(self, query: Query, body: bytes) -> View:
        source = open_text(body, name=quote(query.get("name", "Pasted trace"), 80))
        source_id = secrets.token_hex(4)
        with self._uploading:
            kept = [*self._uploads.items(), (source_id, source)]
            self._uploads = dict(kept[-MAX_UPLOADS:])
        return {"id": source_id, "sources": self._source_list()}

    def runs(self, query: Query) -> View | None:
        """None if the page's `known` revision is still current; likewise for `run`."""
        source = self._source(query)
        revision = f"{self._epoch}-{source.revision()}"
        if query.get("known") == revision:
            return None
        limit, only = query.get("limit", "50"), query.get("only")
        if not re.fullmatch(r"[0-9]{1,6}", limit):
            raise Refusal(HTTPStatus.BAD_REQUEST, "limit must be a number below a million")
        words = query.get("search", "").lower().split()
        candidates = source.runs(status="error" if only == "error" else None)
        listed: list[View] = []
        covered: set[str | None] = set()
        # A search that finds little stops early, and the page offers to go further back.
        for run in islice(candidates, int(limit) * _EXAMINED_FOR_EACH_LISTED):
            if run.parent_run_id in covered:  # it is in the tree of a run listed already
                covered.add(run.run_id)
            elif _matches(run, words) and (run.findings or only != "findings"):
                covered.add(run.run_id)
                listed.append(run_line(run))
                if len(listed) > int(limit):
                    break
        return {
            "revision": revision,
            "is_live": source.format == "store",
            "runs": listed[: int(limit)],
            "more": len(listed) > int(limit) or next(candidates, None) is not None,
            "skipped": source.problems,
            "skipped_count": source.skipped,
        }

    def run(self, query: Query) -> View | None:
        run = self._run(query)
        revision = f"{self._epoch}-{len(run.nodes)}-{len(run.spans)}-{run.state}"
        return None if query.get("known") == revision else run_view(run) | {"revision": revision}

    def step(self, query: Query) -> View:
        for node in self._run(query).nodes:
            if node.span.span_id == query.get("step"):
                return step_detail(node.span)
        raise Refusal(HTTPStatus.NOT_FOUND, "the run has no such step")

    def export(self, query: Query) -> tuple[str, bytes]:
        """A file name and the file."""
        run = self._run(query)
        name = re.sub(r"[^A-Za-z0-9]+", "-", f"{(run.agent or 'run')[:40]}-{run.run_id[:8]}")
        return f"{name}.html", b"".join(run_page(run))

    def diagnose(self, query: Query) -> View:
        run, (llm, label) = self._run(query), self._doctor
        diagnosis = diagnose(run, llm)
        headline = f"Diagnosis by {label}" if llm else "Diagnosis from the findings"
        note = f"Confidence: {diagnosis.confidence}."
        return {
            "verdict": verdict_view(run, diagnosis, headline),
            "note": note if llm else f"{note} No model was asked: {label}.",
        }

    def _source_list(self) -> list[View]:
        sources = {"": self._own} | self._uploads
        return [{"id": key, "name": source.name} for key, source in sources.items()]

    def _source(self, query: Query) -> Source:
        source = self._uploads.get(query["source"]) if query.get("source") else self._own
        if source is None:
            raise Refusal(HTTPStatus.NOT_FOUND, "this trace is no longer open: open it again")
        return source

    def _run(self, query: Query) -> TraceRun:
        return self._loaded.get(self._source(query), query.get("run"))


class _LoadedRuns:
    """The last few runs, each at one revision. A long one is let go before the next is loaded."""

    def __init__(self) -> None:
        self._runs: dict[tuple[Source, str | None], tuple[int, TraceRun]] = {}
        self._lock = threading.Lock()  # or each request for a long run would load its own copy

    def get(self, source: Source, run_id: str | None) -> TraceRun:
        with self._lock:
            # A prefix of an id has no revision of its own.
            key, revision = (source, run_id), source.revision(run_id) or source.revision()
            if key not in self._runs or self._runs[key][0] != revision:
                if sum(len(run.nodes) for _, run in self._runs.values()) > _STEPS_KEPT_BESIDE:
                    self._runs.clear()
                    gc.collect()  # a tree's nodes refer to each other
                self._runs.pop(key, None)
                self._runs[key] = revision, source.load(run_id)
                self._runs = dict([*self._runs.items()][-_LOADED_RUNS:])
            return self._runs[key][1]


def _matches(run: RunSummary, words: list[str]) -> bool:
    text = f"{run.run_id} {run.agent or ''} {run.query or ''} {run.model or ''}".lower()
    return all(word in text for word in words)
