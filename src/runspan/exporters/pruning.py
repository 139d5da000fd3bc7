"""Keeps the span store's file and its log within their size, by dropping the oldest trees."""

import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from runspan.batching import TryAgain
from runspan.exporters.database import PATIENCE_SECONDS

# A row says that the tree has lost spans, so whatever comes later is not all of it. `through` is
# the last span to delete, while that is under way. Format 1 does not require the table.
_SCHEMA = "CREATE TABLE IF NOT EXISTS pruned(tree TEXT NOT NULL UNIQUE, through INTEGER)"
_FILL = 0.8
_MAX_LOG_BYTES = 16 * 2**20
_PARKED_SECONDS = 1.0
_QUIET_NS = 3600 * 10**9
_BYTES_FOR_EACH_MARK = 4096
_USED = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_OLDEST = """SELECT * FROM (SELECT tree FROM spans ORDER BY id LIMIT 1) UNION ALL
    SELECT * FROM (SELECT DISTINCT tree FROM runs ORDER BY start_ns LIMIT 128)"""
_STATE = "SELECT max(run_id = tree AND status NOT NULL), max(end_ns) FROM runs WHERE tree = ?"
_EXTENT = "SELECT count(*), min(id), max(id) FROM spans WHERE tree = ?"
_DELETE = """DELETE FROM spans WHERE id IN
    (SELECT id FROM spans WHERE tree = ? AND id <= ? ORDER BY id LIMIT ?)"""
_FORGET = """DELETE FROM pruned WHERE rowid <= (SELECT max(rowid) FROM pruned) - ?
    AND NOT EXISTS (SELECT 1 FROM spans WHERE tree = pruned.tree)"""


class Pruner:
    def __init__(self, path: Path, max_bytes: int) -> None:
        self.pruned = 0
        self.capacity = max_bytes * _FILL
        self._max_bytes, self._log = max_bytes, f"{path}-wal"
        self._log_bytes = min(max_bytes / 8, _MAX_LOG_BYTES)
        self._held_at, self._held_since = -1, 0.0

    def set_up(self, connection: sqlite3.Connection) -> None:
        connection.execute(_SCHEMA)
        # Changed pages that are still in the cache do not show in the log's size.
        connection.execute(f"PRAGMA cache_size = -{int(min(self._log_bytes / 2048, 2000))}")

    def begin(self, connection: sqlite3.Connection, size: int) -> int:
        """Begin a transaction with room for `size` bytes. Returns how many spans it deletes."""
        while True:
            log_limit = self._begin_on_short_log(connection) + self._log_bytes
            deleted = 0
            for count in self._deletions(connection, size):
                deleted += count
                if self._log_size() > log_limit:
                    break
            else:
                if not deleted or not self._is_full(connection, size):
                    return deleted
            connection.execute("COMMIT")
            self.pruned += deleted

    def mark(self, connection: sqlite3.Connection, tree: str, through: int | None = None) -> None:
        connection.execute("REPLACE INTO pruned VALUES (?, ?)", (tree, through))

    def _is_full(self, connection: sqlite3.Connection, size: int) -> bool:
        return bool(connection.execute(_USED).fetchone()[0] + size > self.capacity)

    def _log_size(self) -> int:
        try:
            return os.stat(self._log).st_size
        except FileNotFoundError:
            return 0

    def _begin_on_short_log(self, connection: sqlite3.Connection) -> int:
        """Returns the log's size. SQLite restarts it only in a lull, and a busy store has none."""
        deadline = time.monotonic() + 2 * PATIENCE_SECONDS
        while True:
            connection.execute("BEGIN IMMEDIATE")
            if (size := self._log_size()) <= self._log_bytes:
                return size
            connection.execute("ROLLBACK")
            if self._has_parked_reader(connection):
                connection.execute("BEGIN IMMEDIATE")
                return self._log_size()
            if not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                self._held_at = -1
            elif time.monotonic() > deadline:
                raise TryAgain("the database is locked")
            else:
                time.sleep(0.005)

    def _has_parked_reader(self, connection: sqlite3.Connection) -> bool:
        """Another program may keep a read open for good. A long log is better than lost spans."""
        busy, frames, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if not busy and copied != self._held_at:
            self._held_at, self._held_since = copied, time.monotonic()
        if not busy and copied < frames and self._log_size() > self._max_bytes / 2:
            return True  # other writers have waited for it already
        return not busy and time.monotonic() - self._held_since > _PARKED_SECONDS

    def _deletions(self, connection: sqlite3.Connection, size: int) -> Iterator[int]:
        """Deletes in steps, and gives each one's count. Any writer can take up where this stops."""
        begun = "SELECT tree, through FROM pruned ORDER BY rowid DESC LIMIT 1"
        for tree, through in connection.execute(begun).fetchall():
            if through is not None:
                yield from self._delete(connection, tree, through)
                self.mark(connection, tree)
        trees = _in_order_of_dropping(connection)
        while self._is_full(connection, size):
            if (tree := next(trees, None)) is None:
                return
            has_ended = connection.execute(_STATE, (tree,)).fetchone()[0]
            through = connection.execute(_EXTENT, (tree,)).fetchone()[2]
            connection.execute("DELETE FROM runs WHERE tree = ?", (tree,))
            self.mark(connection, tree, through)
            yield from self._delete(connection, tree, through)
            if has_ended:
                connection.execute("DELETE FROM pruned WHERE tree = ?", (tree,))
            else:
                self.mark(connection, tree)
                connection.execute(_FORGET, (self._max_bytes // _BYTES_FOR_EACH_MARK,))

    def _delete(self, connection: sqlite3.Connection, tree: str, through: int) -> Iterator[int]:
        step = max(1, int(self._log_bytes) >> 16)
        while deleted := connection.execute(_DELETE, (tree, through, step)).rowcount:
            yield deleted


def _in_order_of_dropping(connection: sqlite3.Connection) -> Iterator[str]:
    """The oldest trees. Those still being written go last, while they hold under half the spans."""
    (newest,) = connection.execute("SELECT max(id) FROM spans").fetchone()
    spared, spared_spans, has_others = [], 0, False
    for (tree,) in dict.fromkeys(connection.execute(_OLDEST).fetchall()):
        has_ended, last_ns = connection.execute(_STATE, (tree,)).fetchone()
        count, first, _ = connection.execute(_EXTENT, (tree,)).fetchone()
        if not has_ended and (last_ns or 0) > time.time_ns() - _QUIET_NS:
            spared.append(tree)
            spared_spans += count
        elif count and spared_spans > newest - first + 1:
            break
        else:
            has_others = True
            yield tree
    if not has_others:
        yield from spared
