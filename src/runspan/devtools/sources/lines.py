"""Files of JSON lines, indexed by run so that only the run in hand is in memory."""

import json
import re
import threading
from array import array
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import partial
from itertools import accumulate
from tempfile import SpooledTemporaryFile
from typing import IO, Any, NamedTuple

import orjson

from runspan.devtools.masking import mask_value
from runspan.devtools.sources.base import Filter, Progress, Source, TraceError
from runspan.redaction.text import cut
from runspan.redaction.values import MAX_NAME_LEN
from runspan.usage.tokens import as_dict

MAX_FILE_BYTES = 2 * 2**30
MAX_DOCUMENT_BYTES = 64 * 2**20
"""Of one line, or of a file that is a single JSON document."""
MAX_VALUES = 4_000_000
"""Commas and opening brackets in the same. Parsed, each takes up to 200 bytes."""
MAX_DEPTH = 1024
PART_BYTES = 4 * 2**20
BOM = b"\xef\xbb\xbf"
DAMAGED = b"?\n"
_BLOCK_BYTES = 2**16
_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]{1,20})?")
_NUMBERS = {"latency_ms", "step_index", "hits", "cost_usd", "retries", "http_status"}
_NUMBERS |= {"prompt_tokens", "completion_tokens", "total_tokens"}
_LINES_BETWEEN_REPORTS = 2**14
_MARKS = (b",", b"[", b"{")


def parse(text: bytes) -> Any:
    """Raises ValueError, with a reason that quotes none of the text."""
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError as error:
        if "depth" in error.msg or "recursion" in error.msg:
            raise ValueError(f"nested more than {MAX_DEPTH} deep") from None
    try:
        # Python's own writer lets NaN and lone surrogates through, which orjson refuses.
        return json.loads(text.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ValueError("not UTF-8 text") from None
    except (ValueError, RecursionError):
        raise ValueError("not valid JSON") from None


def as_id(value: object) -> str | None:
    if type(value) is str and len(value) <= MAX_NAME_LEN and value.isascii():
        return value or None
    return cut(str(value), MAX_NAME_LEN) if type(value) in (str, int) else None


def time_of(event: dict[str, Any]) -> datetime | None:
    """Its ISO 8601 `timestamp`, which is in UTC unless it has a zone."""
    try:
        moment = datetime.fromisoformat(event["timestamp"])
    except (KeyError, TypeError, ValueError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def restore_numbers(fields: dict[str, Any]) -> None:
    """Some log pipelines write every number as text."""
    for holder in (fields, as_dict(fields.get("usage"))):
        for key in holder.keys() & _NUMBERS:
            if type(text := holder[key]) is str and _NUMBER.fullmatch(text):
                holder[key] = float(text) if "." in text else int(text)


def lines_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.readline, MAX_DOCUMENT_BYTES + 1), b"")


def spool(lines: Iterable[bytes] = ()) -> IO[bytes]:
    """A nameless file of these lines, which goes to disk once it is large."""
    file = SpooledTemporaryFile(8 * 2**20)  # noqa: SIM115
    for line in lines:
        file.write(line)
    return file


def as_line(record: object) -> bytes:
    """What JSON cannot hold becomes a damaged line, so that it is reported by its number."""
    try:
        return json.dumps(record, default=mask_value, skipkeys=True).encode() + b"\n"
    except (ValueError, RecursionError):
        return DAMAGED


class Lines(NamedTuple):
    name: str
    file: IO[bytes]
    unit: str = "line"
    """What the user would call each line, where they were made from rows or a list."""
    progress: Progress | None = None


class LineSource(Source):
    """Owns its file. A group's lines lie in stretches, and each stretch knows the one before it."""

    def __init__(self, lines: Lines) -> None:
        super().__init__(lines.name)
        self._file, self._unit, self._lock = lines.file, lines.unit, threading.Lock()
        self._block = 0, b""
        self._last_stretch: dict[str, int] = {}
        self._starts, self._ends, self._earlier = array("q"), array("q"), array("q")
        self._outer: dict[str, str] = {}
        """The run that each nested run is in."""
        self._nested: dict[str, list[str]] = {}

    def close(self) -> None:
        self._file.close()

    def _scan(self, lines: Lines) -> Iterator[tuple[int, int, int, Any]]:
        """The number, start, end and value of each line that is JSON."""
        file, progress = lines.file, lines.progress
        size = file.seek(0, 2)
        end = file.seek(0)
        loads = orjson.loads
        for number, line in enumerate(lines_of(file), 1):
            start = end
            end += len(line)
            if end - start > MAX_VALUES:
                check_size(line, f"line {number} of {self.name}")
            if not number % _LINES_BETWEEN_REPORTS and progress is not None:
                progress(end, size)
            try:
                value = loads(line)
            except ValueError:
                if not line.removeprefix(BOM).strip():
                    continue
                try:
                    value = parse(line)
                except ValueError as error:
                    self._skip_line(number, str(error))
                    continue
            yield number, start, end, value

    def _skip_line(self, number: int, reason: str) -> None:
        self.skip(f"{self._unit} {number}", reason)

    def _sort(self, started: dict[str, Any]) -> None:
        self._last_stretch = dict(sorted(self._last_stretch.items(), key=lambda s: started[s[0]]))

    def _add(self, key: str, start: int, end: int) -> None:
        last = self._last_stretch.get(key, -1)
        if last >= 0 and self._ends[last] == start:
            self._ends[last] = end
        else:
            self._last_stretch[key] = len(self._starts)
            self._starts.append(start)
            self._ends.append(end)
            self._earlier.append(last)

    def _copy(self, line: bytes) -> tuple[int, int]:
        """For a source whose file is its own copy: add a line, and give its start and end."""
        start = self._file.tell()
        return start, start + self._file.write(line)

    def _nest(self) -> None:
        """Once all is read: point each nested run at the outermost one that the file has."""
        stated, self._outer = self._outer, {}
        tops: dict[str, str] = {}
        for key in stated:
            passed, top = {key: None}, key
            while top not in tops and (outer := stated.get(top)) in self._last_stretch:
                if outer in passed:  # a cycle, which only a damaged file has
                    break
                passed[top := outer] = None
            top = tops.get(top, top)
            tops |= dict.fromkeys(passed, top)
            if top != key:
                self._outer[key] = top
                self._nested.setdefault(top, []).append(key)

    def _parts(self, key: str) -> Iterator[list[Any]]:
        """The key's records, in one list unless they are more than PART_BYTES."""
        stretch, stretches = self._last_stretch[key], []
        start, end = self._starts[stretch], self._ends[stretch]
        if self._earlier[stretch] < 0 and end - start <= PART_BYTES:
            yield self._parsed(self._bytes(start, end).rstrip().split(b"\n"))
            return
        while stretch >= 0:
            stretches.append(stretch)
            stretch = self._earlier[stretch]
        lines: list[bytes] = []
        room = PART_BYTES
        for stretch in reversed(stretches):
            start, end = self._starts[stretch], self._ends[stretch]
            while start < end:
                with self._lock:
                    self._file.seek(start)
                    block = self._file.read(min(end - start, room))
                    if start + len(block) < end and not block.endswith(b"\n"):
                        block += self._file.readline()
                lines += block.rstrip().split(b"\n")
                start, room = start + len(block), room - len(block)
                if room <= 0 or not block:
                    yield self._parsed(lines)
                    lines, room = [], PART_BYTES
        if lines:
            yield self._parsed(lines)

    def _bytes(self, start: int, end: int) -> bytes:
        """Runs are listed newest first, so this reads ahead toward the file's start."""
        first, block = self._block
        if start < first or end > first + len(block):
            with self._lock:
                first = self._file.seek(max(0, min(start, end - _BLOCK_BYTES)))
                block = self._file.read(end - first)
            self._block = first, block
        return block[start - first : end - first]

    def _parsed(self, lines: list[bytes]) -> list[Any]:
        try:
            return list(map(orjson.loads, lines))
        except ValueError:
            try:
                return list(map(parse, lines))
            except ValueError:
                raise TraceError(f"{self.name} changed while it was being read") from None

    def _members(self, group: str) -> list[str]:
        return [group, *self._nested.get(group, ())]

    def _groups(self, wanted: Filter) -> Iterable[str]:
        return (key for key in reversed(self._last_stretch) if key not in self._outer)

    def _groups_with(self, prefix: str) -> Iterable[str]:
        keys = [prefix] if prefix in self._last_stretch else self._last_stretch
        return dict.fromkeys(self._outer.get(key, key) for key in keys if key.startswith(prefix))


def check_size(text: bytes, name: str) -> None:
    """Refuse a line or a document before it is parsed, which takes many times its size."""
    if len(text) > MAX_DOCUMENT_BYTES:
        raise TraceError(f"{name} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MB")
    if len(text) > MAX_VALUES and sum(map(text.count, _MARKS)) > MAX_VALUES:
        if any(count > MAX_VALUES for count in accumulate(_marks_outside_strings(text))):
            raise TraceError(f"{name} is over the limit of {MAX_VALUES:,} JSON values")


def _marks_outside_strings(text: bytes) -> Iterator[int]:
    text, in_string = text.replace(b"\\\\", b"").replace(b'\\"', b""), 0
    for start in range(0, len(text), _BLOCK_BYTES):
        pieces = text[start : start + _BLOCK_BYTES].split(b'"')
        yield sum(map(b"".join(pieces[in_string::2]).count, _MARKS))
        in_string ^= (len(pieces) - 1) % 2
