"""Reads the span store, which others may be writing meanwhile."""

import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runspan.devtools.sources.base import Filter, Source, TraceError, drained, sharing_text
from runspan.devtools.summary import RunSummary
from runspan.devtools.tree import PRUNED
from runspan.exporters.store import SPAN_COLUMNS, span_from_row
from runspan.spans import Span

_PAGE = 64
# Paged by key, so that no read stays open for long: writers wait for it to restart their log.
_TREE = f"SELECT id, {SPAN_COLUMNS} FROM spans WHERE tree = ? AND id > ? ORDER BY id LIMIT {_PAGE}"
_IS_STILL_THERE = """SELECT 1 FROM spans WHERE id = ?2 AND tree = ?1
    AND EXISTS (SELECT 1 FROM runs WHERE tree = ?1)"""
_NEWEST = f"""SELECT start_ns, run_id, tree FROM runs
    WHERE (start_ns, run_id) < (:before, :after_id) AND start_ns >= :since
    AND (:agent IS NULL OR agent = :agent)
    AND (NOT :failed OR status IS NULL OR status = 'error')
    ORDER BY start_ns DESC, run_id DESC LIMIT {_PAGE}"""
_CALLER = """SELECT 1 FROM spans WHERE tree IN
    (SELECT tree FROM runs WHERE start_ns <= ?1 ORDER BY start_ns DESC LIMIT 200)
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
        self._summaries: dict[str, tuple[int, list[RunSummary]]] = {}

    def revision(self, run_id: str | None = None) -> int:
        if run_id is None:
            return self._last_id("SELECT max(id) FROM spans")
        return self._last_id(f"{_LAST_IN_TREE} (SELECT tree FROM runs WHERE run_id = ?)", run_id)

    def _last_id(self, query: str, *values: str) -> int:
        return sum(last or 0 for (last,) in self._query(query, values))

    def _summarize(self, group: str) -> list[RunSummary]:
        revision = self._last_id(f"{_LAST_IN_TREE} ?", group)
        known = self._summaries.get(group)
        if known is None or known[0] != revision:
            known = revision, super()._summarize(group)
        with self._lock:
            self._summaries.pop(group, None)
            self._summaries[group] = known
            if len(self._summaries) > _REMEMBERED:
                del self._summaries[next(iter(self._summaries))]
        return known[1]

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
            if "no such table" in str(error):  # the store is brand new, or has no `pruned`
                return []
            self.close()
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

    def _spans(self, group: str) -> Iterator[Span]:
        return drained(self._with_served(group))

    def _with_served(self, group: str) -> list[Span]:
        """What a tool's server did for a run is the run's, though stored under the trace's id."""
        spans = self._tree(group)
        if not spans:
            return spans
        if (trace_id := spans[0].trace_id) != group:
            return spans + _beneath({span.span_id for span in spans}, self._tree(trace_id))
        own = {span.span_id for span in spans}
        served_at = {s.parent_id: s.start_ns for s in spans if s.kind == "SERVER"}
        callers = [
            caller
            for caller, start_ns in served_at.items()
            if caller and caller not in own and self._query(_CALLER, (start_ns, group, caller))
        ]
        served = {span.span_id for span in _beneath(callers, spans)}
        return [span for span in spans if span.span_id not in served]

    def _tree(self, group: str) -> list[Span]:
        """None of it, if it is dropped while it is being read."""
        spans: list[Span] = []
        first = last = 0
        while rows := self._query(_TREE, (group, last)):
            first, last = first or rows[0][0], rows[-1][0]
            for number, *row in rows:
                try:
                    span = span_from_row(row)
                    spans.append(span if len(spans) < _PAGE else sharing_text(span))
                except (ValueError, TypeError):
                    self.skip(f"row {number}", "not a span")
            if len(rows) < _PAGE:
                break
        if spans and self._query("SELECT 1 FROM pruned WHERE tree = ?", (group,)):
            for span in spans:
                span.attributes[PRUNED] = True
        return spans if spans and self._query(_IS_STILL_THERE, (group, first)) else []


def _beneath(parents: Iterable[str | None], spans: Iterable[Span]) -> list[Span]:
    children: dict[str | None, list[Span]] = {}
    for span in spans:
        children.setdefault(span.parent_id, []).append(span)
    found = [span for parent in parents for span in children.pop(parent, ())]
    for span in found:
        found += children.pop(span.span_id, ())
    return found
