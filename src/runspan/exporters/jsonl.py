"""Appends events to a file, one JSON object a line."""

import errno
import os
import re
import time
from contextlib import suppress
from io import FileIO
from pathlib import Path

import orjson

from runspan.events.flat import Event
from runspan.exporters.base import TraceExporter

# Legal inside a JSON string, but str.splitlines() and many editors break the line there.
_LINE_BREAKS = re.compile(b"\xc2\x85|\xe2\x80[\xa8\xa9]")


class LineFile:
    """A file that many threads and processes append to, and that may be rotated under them.

    Each line is one unbuffered write in append mode, so there is no lock and nothing to flush.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        self._opened: tuple[_Appender, int] | None = None
        with suppress(OSError):  # the first write tries again, and reports it
            self._open()

    def _append(self, record: object) -> None:
        line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
        if not line.isascii():
            line = _LINE_BREAKS.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), line)
        opened = self._opened
        try:
            current = opened is not None and os.stat(self.path).st_ino == opened[1]
        except FileNotFoundError:
            current = False
        file = opened[0] if opened and current else self._open()
        try:
            if file.write(line) != len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            self._opened = None  # opening looks for a torn line, ours or another writer's
            raise

    def _open(self) -> FileIO:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        file = _Appender(self.path, "a", opener=lambda path, flags: os.open(path, flags, 0o600))
        status = os.fstat(file.fileno())
        if status.st_size and self._is_torn_at(status.st_size):
            file.write(b"\n")
        self._opened = file, status.st_ino
        return file

    def _is_torn_at(self, size: int) -> bool:
        """Whether a writer died mid-line. A living one may also be seen there, but not for long."""
        with suppress(PermissionError), self.path.open("rb", buffering=0) as file:
            file.seek(size - 1)
            if file.read(1) != b"\n":
                time.sleep(0.02)
                return not file.read(1)
        return False

    def close(self) -> None:
        self._opened = None


class _Appender(FileIO):
    """Closes when the last thread that is writing to it lets go."""

    def __del__(self) -> None:
        self.close()


class JsonlExporter(LineFile, TraceExporter):
    """Writes each event as it ends, so a killed process loses none."""

    def export(self, event: Event) -> None:
        self._append(event)
