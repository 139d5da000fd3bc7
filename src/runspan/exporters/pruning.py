"""Keeps the span store's file and its log within their size, by dropping the oldest trees.

Each statement and row gives up the GIL, and a busy application is slow to hand it back. So the work
that is done under the write lock is in few statements.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import orjson

from runspan.batching import TryAgain
from runspan.exporters.database import PATIENCE_SECONDS, is_locked

# A row says that the tree has lost spans, so whatever comes later is not all of it. `through` is
# the last span to delete, while that is under way. Format 1 does not require the table.
_SCHEMA = "CREATE TABLE IF NOT EXISTS pruned(tree TEXT NOT NULL UNIQUE, through INTEGER)"
_FILL = 0.8
_MAX_LOG_BYTES = 16 * 2**20
_HELD_SECONDS = 1.0
_POLL_SECONDS = 0.004
_QUIET_NS = 3600 * 10**9
_BYTES_FOR_EACH_MARK = 4096
_USED = """SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size"""
_OLDEST = """SELECT json_group_array(json_array(
        old, (SELECT count(*) FROM spans WHERE tree = old),
        (SELECT min(id) FROM spans WHERE tree = old), (SELECT max(id) FROM spans WHERE tree = old),
        (SELECT max(run_id = tree AND status NOT NULL) FROM runs WHERE tree = old),
        (SELECT max(end_ns) FROM runs WHERE tree = old))), (SELECT max(id) FROM spans)
    FROM (SELECT * FROM (SELECT tree AS old FROM spans ORDER BY id LIMIT 1) UNION
        SELECT * FROM (SELECT DISTINCT tree FROM runs ORDER BY start_ns LIMIT 128))"""
_LISTED = "tree IN (SELECT value FROM json_each(?))"
_DELETE = """DELETE FROM spans WHERE id IN
    (SELECT id FROM spans WHERE tree = ? AND id <= ? ORDER BY id LIMIT ?)"""
_FORGET = """DELETE FROM pruned WHERE rowid <= (SELECT max(rowid) FROM pruned) - ?
    AND NOT EXISTS (SELECT 1 FROM spans WHERE tree = pruned.tree)"""


class _Tree(NamedTuple):
    name: str
    spans: int
    first_id: int | None
    last_id: int | None
    has_ended: int | None
    end_ns: int | None


class Pruner:
    def __init__(self, path: Path, max_bytes: int) -> None:
        self.pruned = 0
        self.capacity = max_bytes * _FILL
        self._max_bytes, self._log = max_bytes, f"{path}-wal"
        self._log_bytes = min(max_bytes / 8, _MAX_LOG_BYTES)
        self._step = int(self._log_bytes) >> 13
        """How many spans to delete at once. Each may change two pages."""
        self._held_since: float | None = None

    def set_up(self, connection: sqlite3.Connection) -> None:
        connection.execute(_SCHEMA)
        connection.execute("PRAGMA secure_delete = FAST")  # or freed pages go through the log too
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
                if not deleted or self._excess(connection, size) <= 0:
                    return deleted
            connection.execute("COMMIT")
            self.pruned += deleted

    def mark(self, connection: sqlite3.Connection, *trees: str, through: int | None = None) -> None:
        marks = "REPLACE INTO pruned SELECT value, ? FROM json_each(?)"
        connection.execute(marks, (through, orjson.dumps(trees).decode()))
        connection.execute(_FORGET, (self._max_bytes // _BYTES_FOR_EACH_MARK,))

    def _excess(self, connection: sqlite3.Connection, size: int) -> float:
        return float(connection.execute(_USED).fetchone()[0] + size - self.capacity)

    def _log_size(self) -> int:
        try:
            return os.stat(self._log).st_size
        except FileNotFoundError:
            return 0

    def _begin_on_short_log(self, connection: sqlite3.Connection) -> int:
        """Returns the log's size. SQLite restarts it only in a lull, and a busy store has none."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        # SQLite's own wait tries ever more seldom, which starves whoever has waited longest.
        connection.execute("PRAGMA busy_timeout = 0")
        try:
            while (size := self._try_to_begin(connection)) is None:
                # A wait for the log is seen through: after a pause it might be a different one.
                if time.monotonic() > deadline + (self._held_since is not None) * _HELD_SECONDS:
                    raise TryAgain("the database is locked")
                time.sleep(_POLL_SECONDS)
            return size
        finally:
            connection.execute(f"PRAGMA busy_timeout = {PATIENCE_SECONDS * 1000:.0f}")

    def _try_to_begin(self, connection: sqlite3.Connection) -> int | None:
        try:
            if self._log_size() <= self._log_bytes or _restart_log(connection):
                self._held_since = None
            elif not self._has_waited_enough():
                return None
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.Error as error:
            if is_locked(error):
                return None
            raise
        if (size := self._log_size()) <= self._log_bytes or self._held_since is not None:
            return size
        connection.execute("ROLLBACK")
        return None

    def _has_waited_enough(self) -> bool:
        """A read may be left open, or the disk may stall. A long log is better than lost spans."""
        if self._held_since is None:
            self._held_since = time.monotonic()
        others_gave_up = self._log_size() > self._max_bytes / 2
        return others_gave_up or time.monotonic() - self._held_since > _HELD_SECONDS

    def _deletions(self, connection: sqlite3.Connection, size: int) -> Iterator[int]:
        """Deletes in steps, and gives each one's count. Any writer can take up where this stops."""
        begun = "SELECT tree, through FROM pruned ORDER BY rowid DESC LIMIT 1"
        for name, through in connection.execute(begun).fetchall():
            if through is not None:
                yield from self._delete_in_steps(connection, name, through)
        if (excess := self._excess(connection, size)) <= 0:
            return
        waiting, wanted = _in_order_of_dropping(connection), 0
        while waiting and excess > 0:
            trees = [waiting.pop(0)]
            count = trees[0].spans
            while waiting and count + waiting[0].spans <= wanted:
                trees.append(waiting.pop(0))
                count += trees[-1].spans
            yield from self._drop(connection, trees)
            before, excess = excess, self._excess(connection, size)
            # Spans differ in size, so what the last ones freed is trusted only so far.
            wanted = int(min(count * excess / max(before - excess, 1), 8 * count, self._step))

    def _drop(self, connection: sqlite3.Connection, trees: list[_Tree]) -> Iterator[int]:
        listed = [orjson.dumps([tree.name for tree in trees]).decode()]
        connection.execute(f"DELETE FROM runs WHERE {_LISTED}", listed)
        if (first := trees[0]).spans > self._step:
            self.mark(connection, first.name, through=first.last_id)
            yield from self._delete_in_steps(connection, first.name, first.last_id)
            return
        deleted = connection.execute(f"DELETE FROM spans WHERE {_LISTED}", listed).rowcount
        if unfinished := [tree.name for tree in trees if not tree.has_ended]:
            self.mark(connection, *unfinished)
        yield deleted

    def _delete_in_steps(
        self, connection: sqlite3.Connection, tree: str, through: int | None
    ) -> Iterator[int]:
        while deleted := connection.execute(_DELETE, (tree, through, self._step)).rowcount:
            yield deleted
        self.mark(connection, tree)


def _restart_log(connection: sqlite3.Connection) -> bool:
    # The first waits for the disk without the write lock, and leaves the second nothing to copy.
    busy, frames, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
    if busy or copied < frames:
        return False
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]


def _in_order_of_dropping(connection: sqlite3.Connection) -> list[_Tree]:
    """The oldest trees, less those still being written while they hold under half the spans."""
    listed, newest = connection.execute(_OLDEST).fetchone()
    trees = sorted(map(_Tree._make, orjson.loads(listed)), key=lambda tree: tree.first_id or 0)
    others, spared_spans = [], 0
    for tree in trees:
        if not tree.has_ended and (tree.end_ns or 0) > time.time_ns() - _QUIET_NS:
            spared_spans += tree.spans
        elif tree.first_id and spared_spans > newest - tree.first_id + 1:
            break
        else:
            others.append(tree)
    return others or trees
