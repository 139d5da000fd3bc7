"""Reads the span store, which others may be writing meanwhile."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from runspan.devtools.sources.base import Filter, Source, TraceError
from runspan.devtools.summary import RunSummary
from runspan.exporters.store import SPAN_COLUMNS, span_from_row
from runspan.spans import Span

_PAGE = 200
# Paged by key, so that no read stays open, and holds the writers' log, while a caller dawdles.
_NEWEST = f"""SELECT start_ns, run_id, tree FROM runs
    WHERE (start_ns, run_id) < (:before, :after_id) AND start_ns >= :since
    AND (:agent IS NULL OR agent = :agent)
    AND (NOT :failed OR status IS NULL OR status = 'error')
    ORDER BY start_ns DESC, run_id DESC LIMIT {_PAGE}"""
_CALLER = f"""SELECT 1 FROM spans WHERE tree IN
    (SELECT tree FROM runs WHERE start_ns <= ?1 ORDER BY start_ns DESC LIMIT {_PAGE})
    AND tree != ?2 AND span_id = ?3 LIMIT 1"""
_LAST_IN_TREE = "SELECT max(id) FROM spans WHERE tree ="
_REMEMBERED = 1024
_LAST_NS = 2**63 - 1


def connect(path: Path) -> sqlite3.Connection:
    """Read-only. Where SQLite may not create its log's index, there is no writer to mind."""
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    address = f"{path.absolute().as_uri()}?mode=ro&immutable={frozen:d}"
    return sqlite3.connect(address, timeout=2, uri=True, check_same_thread=False)


class StoreSource(Source):
    """A store that does not exist yet has no runs."""

    format = "store"

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self._path = path.absolute()
        self._connection: sqlite3.Connection | None = None
        self._inode, self._lock = 0, threading.RLock()
        # A page that follows the store lists it again and again, and few trees have changed.
        summarize = super()._summarize
        self._summarize_once = lru_cache(_REMEMBERED)(lambda tree, revision: summarize(tree))

    def revision(self, run_id: str | None = None) -> int:
        if run_id is None:
            return self._last_id("SELECT max(id) FROM spans")
        return self._last_id(f"{_LAST_IN_TREE} (SELECT tree FROM runs WHERE run_id = ?)", run_id)

    def _last_id(self, query: str, *values: str) -> int:
        return sum(last or 0 for (last,) in self._query(query, values))

    def _summarize(self, group: str) -> list[RunSummary]:
        return self._summarize_once(group, self._last_id(f"{_LAST_IN_TREE} ?", group))

    def _query(self, query: str, values: Sequence[Any] | dict[str, Any] = ()) -> list[Any]:
        try:
            with self._lock:
                # Connecting costs more than most queries, but the file may have been replaced.
                if (inode := self._path.stat().st_ino) != self._inode:
                    self.close()
                self._connection, self._inode = self._connection or connect(self._path), inode
                return self._connection.execute(query, values).fetchall()
        except FileNotFoundError:
            return []
        except sqlite3.Error as error:
            self.close()
            if "no such table" in str(error):  # its first writer has only just created it
                return []
            raise TraceError(f"cannot read {self.name}: {error}") from None

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()
            self._connection = None

    def _groups(self, wanted: Filter) -> Iterator[str]:
        values = {
            "before": _LAST_NS if wanted.until_ns is None else min(wanted.until_ns, _LAST_NS),
            "after_id": "",
            "since": min(max(wanted.since_ns or 0, 0), _LAST_NS),
            "agent": wanted.agent,
            "failed": wanted.status == "error",
        }
        seen = set()
        while rows := self._query(_NEWEST, values):
            for values["before"], values["after_id"], tree in rows:
                if tree not in seen:
                    seen.add(tree)
                    yield tree

    def _groups_with(self, prefix: str) -> Iterable[str]:
        query = "SELECT tree FROM runs WHERE run_id >= ? AND run_id < ? ORDER BY run_id LIMIT 50"
        prefix = prefix.encode(errors="replace").decode()
        return dict.fromkeys(
            tree for (tree,) in self._query(query, (prefix, f"{prefix}\U0010ffff"))
        )

    def _spans(self, group: str) -> list[Span]:
        """What a tool's server did for a run is the run's, though stored under the trace's id."""
        spans = list(self._tree(group))
        if not spans:
            return spans
        if (trace_id := spans[0].trace_id) != group:
            return spans + _beneath({span.span_id for span in spans}, self._tree(trace_id))
        callers = {
            span.parent_id
            for span in spans
            if span.kind == "SERVER"
            and self._query(_CALLER, (span.start_ns, group, span.parent_id))
        }
        served = {span.span_id for span in _beneath(callers, spans)}
        return [span for span in spans if span.span_id not in served]

    def _tree(self, group: str) -> Iterator[Span]:
        query = f"SELECT id, {SPAN_COLUMNS} FROM spans WHERE tree = ? ORDER BY id"
        for number, *row in self._query(query, (group,)):
            try:
                yield span_from_row(row)
            except (ValueError, TypeError):
                self.skip(f"row {number}", "not a span")


def _beneath(parents: Iterable[str | None], spans: Iterable[Span]) -> list[Span]:
    children: dict[str | None, list[Span]] = {}
    for span in spans:
        children.setdefault(span.parent_id, []).append(span)
    found = [span for parent in parents for span in children.pop(parent, ())]
    for span in found:
        found += children.pop(span.span_id, ())
    return found
