"""The local span store: whole spans in one SQLite file, for `runspan show` and `runspan ui`."""

import os
import sqlite3
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from runspan import conventions as names
from runspan import process
from runspan.batching import MAX_BATCH_BYTES, Batcher
from runspan.exporters.base import SpanSink
from runspan.exporters.database import PATIENCE_SECONDS, Database
from runspan.exporters.pruning import Pruner
from runspan.guard import RunspanError
from runspan.redaction.repair import repaired
from runspan.spans import Attributes, Scope, Span, SpanEvent, SpanLink, resource_of

DEFAULT_PATH = ".runspan/spans.db"
DEFAULT_MAX_BYTES = 512 * 2**20
FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"rspn")
WRITE_DELAY_SECONDS = 0.25
_MIN_BYTES = 2**20
_REST = "runspan.span"

# A tree is an outermost run with all beneath it, or the steps of one trace that are in no run.
# Trees are dropped whole. `runs` has a row for each run, nested ones too, from its first step on.
_SCHEMA = (
    """CREATE TABLE spans(
        id INTEGER PRIMARY KEY, tree TEXT NOT NULL, name TEXT NOT NULL, trace_id TEXT NOT NULL,
        span_id TEXT NOT NULL, parent_id TEXT, start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
        attributes TEXT NOT NULL, events TEXT, error TEXT, kind TEXT NOT NULL,
        trace_state TEXT NOT NULL, service TEXT)""",
    "CREATE INDEX spans_by_tree ON spans(tree)",
    """CREATE TABLE runs(
        run_id TEXT PRIMARY KEY, tree TEXT NOT NULL, start_ns INTEGER NOT NULL,
        end_ns INTEGER NOT NULL, agent TEXT, status TEXT) WITHOUT ROWID""",
    "CREATE INDEX runs_by_start ON runs(start_ns)",
    "CREATE INDEX runs_by_tree ON runs(tree)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
SPAN_COLUMNS = (
    "name, trace_id, span_id, parent_id, start_ns, end_ns, attributes, events, error, kind, "
    "trace_state, service"
)
# A batch is gathered in memory first, so that the write lock is held for two statements.
_STAGING = (
    "PRAGMA temp_store = MEMORY",
    f"CREATE TEMP TABLE new_spans(tree, {SPAN_COLUMNS})",
    "CREATE TEMP TABLE new_runs(run_id, tree, start_ns, end_ns, agent, status)",
)
_INSERT_SPANS = f"INSERT INTO spans(tree, {SPAN_COLUMNS}) SELECT * FROM new_spans ORDER BY rowid"
_UPSERT_RUNS = """INSERT INTO runs SELECT * FROM new_runs WHERE true ON CONFLICT DO UPDATE SET
    start_ns = min(start_ns, excluded.start_ns), end_ns = max(end_ns, excluded.end_ns),
    agent = coalesce(excluded.agent, agent), status = coalesce(excluded.status, status)"""


class SpanStore(SpanSink):
    """Written in the background; drops the oldest runs to stay under `max_bytes`."""

    def __init__(
        self, path: str | os.PathLike[str] = DEFAULT_PATH, *, max_bytes: int = DEFAULT_MAX_BYTES
    ) -> None:
        if not isinstance(max_bytes, int | float) or not max_bytes >= _MIN_BYTES:
            raise ValueError(f"max_bytes must be at least {_MIN_BYTES}, not {max_bytes!r}")
        self.path = Path(path).expanduser().absolute()
        self._writer = writer = _Writer(self.path, max_bytes)
        self._batcher: Batcher[Span] = Batcher(
            self,
            writer.write,
            delay=WRITE_DELAY_SECONDS,
            batch_bytes=int(min(MAX_BATCH_BYTES, max_bytes / 20)),  # it must fit above the fill
            on_stop=writer.database.close,
        )

    @property
    def dropped(self) -> int:  # type: ignore[override]
        return self._batcher.dropped

    @property
    def pruned(self) -> int:
        """How many old spans this process has removed to make room."""
        return self._writer.pruner.pruned

    def prepare(self) -> None:
        self._batcher.start()

    def export_span(self, span: Span) -> None:
        self._batcher.put(span, span.approximate_bytes())
        if (span.parent_id is None or span.is_run) and process.is_pool_worker():
            if not self._batcher.failing:
                self._batcher.flush(2 * PATIENCE_SECONDS)

    def flush(self, timeout: float) -> bool:
        return self._batcher.flush(timeout)

    def close(self) -> None:
        self._batcher.close()
        self._writer.database.close()


class _Writer:
    def __init__(self, path: Path, max_bytes: int) -> None:
        self.pruner = pruner = Pruner(path, max_bytes)
        self.database = Database(path, partial(_set_up, pruner))
        self._folder = path.parent

    def write(self, spans: list[Span]) -> int:
        self._make_private_folder()
        try:
            self._insert(spans)
        except (orjson.JSONEncodeError, UnicodeError, OverflowError):
            self._insert([repaired(span) for span in spans])
        return 0

    def _insert(self, spans: list[Span]) -> None:
        rows = [_row(span) for span in spans]
        size = sum(len(field.encode()) for row in rows for field in row if type(field) is str)
        with self.database.connected() as connection:
            if size > self.pruner.capacity:  # a single span, since a batch is far smaller
                pruned = self.pruner.begin(connection, 0) + len(rows)
                self.pruner.mark(connection, _tree_of(spans[0]))
            else:
                _stage(connection, new_spans=rows, new_runs=_run_rows(spans))
                pruned = self.pruner.begin(connection, size)
                connection.execute(_INSERT_SPANS)
                connection.execute(_UPSERT_RUNS)
            connection.execute("COMMIT")
        self.pruner.pruned += pruned

    def _make_private_folder(self) -> None:
        # A folder that was already there, under another name, is the user's to manage.
        ignore = self._folder / ".gitignore"
        if not self._folder.exists() or (self._folder.name == ".runspan" and not ignore.exists()):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            ignore.write_text("*\n")


def check_format(connection: sqlite3.Connection) -> None:
    """Refuse a file that is not a store of this format, before anything is written to it."""
    (application,) = connection.execute("PRAGMA application_id").fetchone()
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if application != APPLICATION_ID:
        raise RunspanError("the file is a SQLite database, but not a span store")
    if version > FORMAT_VERSION:
        raise RunspanError(
            f"the span store has format {version} and this runspan knows {FORMAT_VERSION}: upgrade"
        )


def _set_up(pruner: Pruner, connection: sqlite3.Connection) -> None:
    any_table = "SELECT 1 FROM sqlite_master"
    if not connection.execute(any_table).fetchall():
        connection.execute("BEGIN IMMEDIATE")
        if not connection.execute(any_table).fetchall():  # another process may have been first
            for statement in _SCHEMA:
                connection.execute(statement)
        connection.execute("COMMIT")
    check_format(connection)
    pruner.set_up(connection)
    for statement in _STAGING:
        connection.execute(statement)


def _stage(connection: sqlite3.Connection, **tables: Sequence[Sequence[Any]]) -> None:
    connection.execute("BEGIN")
    for table, rows in tables.items():
        connection.execute(f"DELETE FROM {table}")
        places = ", ".join("?" * len(rows[0]))
        connection.executemany(f"INSERT INTO {table} VALUES ({places})", rows)
    connection.execute("COMMIT")


def _tree_of(span: Span) -> str:
    return str(span.attributes.get(names.ROOT_RUN_ID) or span.run_id or span.trace_id)


def _row(span: Span) -> tuple[Any, ...]:
    events = orjson.dumps([tuple(event) for event in span.events]).decode() if span.events else None
    return (
        *(_tree_of(span), span.name, span.trace_id, span.span_id, span.parent_id),
        *(span.start_ns, span.end_ns, orjson.dumps(_stored_attributes(span)).decode(), events),
        *(span.error, span.kind, span.trace_state, span.service),
    )


def _stored_attributes(span: Span) -> Attributes:
    """The fields that have no column go among the attributes."""
    if not (span.scope or span.links or span.marked_ok):
        return span.attributes
    rest = {"scope": span.scope and [*span.scope], "links": [[*link] for link in span.links]}
    return span.attributes | {_REST: rest | {"marked_ok": span.marked_ok}}


def span_from_row(row: Sequence[Any]) -> Span:
    """The span that `SELECT {SPAN_COLUMNS}` describes."""
    span = Span(*row[:-1], resource=resource_of(row[-1]))  # type: ignore[misc]
    span.attributes = orjson.loads(row[6])
    if (rest := span.attributes.pop(_REST, None)) is not None:
        span.scope, span.marked_ok = rest["scope"] and Scope(*rest["scope"]), rest["marked_ok"]
        span.links = tuple(SpanLink(*link) for link in rest["links"])
    span.events = tuple(SpanEvent(*event) for event in orjson.loads(row[7])) if row[7] else ()
    return span


def _run_rows(spans: list[Span]) -> list[list[Any]]:
    rows: dict[str, list[Any]] = {}
    for span in spans:
        run_id = span.run_id or span.trace_id
        row = rows.setdefault(run_id, [run_id, _tree_of(span), span.start_ns, 0, None, None])
        row[2:4] = min(row[2], span.start_ns), max(row[3], span.end_ns)
        if span.is_run:
            row[4:] = span.attributes.get(names.AGENT_NAME), span.status
    return list(rows.values())
