"""What every source can do: list its runs, and load one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import Self, TypeVar

from runspan.devtools.linking import link
from runspan.devtools.masking import mask_name, mask_spans
from runspan.devtools.summary import RunSummary
from runspan.devtools.tree import Node, TraceRun
from runspan.guard import RunspanError
from runspan.spans import Span

Item = TypeVar("Item")
Progress = Callable[[int, int], None]
"""Told how much of a long read is done, and how much there is in all."""

MAX_REPORTED = 20


class TraceError(RunspanError, ValueError):
    """The source is no trace, is past a limit, or lacks the run that was asked for."""


@dataclass(frozen=True, slots=True)
class Filter:
    status: str | None = None
    agent: str | None = None
    since_ns: int | None = None
    until_ns: int | None = None

    def accepts(self, run: RunSummary) -> bool:
        if self.status not in (None, run.status) or self.agent not in (None, run.agent):
            return False
        if self.since_ns is not None and (run.start_ns is None or run.start_ns < self.since_ns):
            return False
        return self.until_ns is None or (run.start_ns is not None and run.start_ns < self.until_ns)


class Source:
    """Spans come in groups: a run with those nested in it, or a trace. Safe across threads."""

    format = ""
    _spans_are_masked = False
    """True where spans are built from events, and masked on the way."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.skipped = 0
        """How many damaged lines or rows were left out."""
        self.problems: list[str] = []
        """The first of them, by number."""

    def runs(
        self,
        *,
        status: str | None = None,
        agent: str | None = None,
        since_ns: int | None = None,
        until_ns: int | None = None,
        limit: int | None = None,
    ) -> Iterator[RunSummary]:
        """Newest first, nested runs included. Each is read only when the iterator reaches it."""
        wanted = Filter(status, agent, since_ns, until_ns)
        runs = chain.from_iterable(map(self._summarize, self._groups(wanted)))
        return islice(runs if wanted == Filter() else filter(wanted.accepts, runs), limit)

    def load(self, run_id: str | None = None) -> TraceRun:
        """The run with this id or unique prefix, else the latest outermost one, masked."""
        if run_id is None:
            if latest := next(self.trees(), None):
                return latest
            raise TraceError(f"{self.name} holds no runs")
        groups = list(islice(self._groups_with(run_id), MAX_REPORTED))
        runs = [run for group in groups for run in link(self._masked(group))]
        matches = (
            [run for run in runs if run.run_id == run_id]
            or [run for run in runs if (run.run_id or "").startswith(run_id)]
            or [run for run in runs if run.parent is None and run.span.trace_id.startswith(run_id)]
        )
        if not matches:
            raise TraceError(
                f"{self.name} has no run {mask_name(run_id)!r}; `runspan ls` lists them"
            )
        if len(matches) > 1:
            some = ", ".join(repr(run.run_id) for run in matches[:3])
            raise TraceError(f"{mask_name(run_id)!r} fits several runs, such as {some}")
        return TraceRun.of(matches[0])

    def trees(self, *, since_ns: int | None = None, masked: bool = True) -> Iterator[TraceRun]:
        """Every outermost run, newest first. Unmasked is faster, and only fit for counting."""
        wanted = Filter(since_ns=since_ns)
        for group in self._groups(wanted):
            roots = _outermost(self._masked(group) if masked else self._spans(group))
            yield from filter(wanted.accepts, map(TraceRun.of, roots))

    def damage_report(self) -> str | None:
        """One line on what was left out, if anything was."""
        if not self.skipped:
            return None
        report = f"skipped in {self.name}: {'; '.join(self.problems)}"
        more = self.skipped - len(self.problems)
        return f"{report}; and {more} more" if more else report

    def is_empty(self) -> bool:
        return not any(True for _ in self._groups(Filter()))

    def revision(self, run_id: str | None = None) -> int:
        """Changes when there is something new, in all or in that run. Only a store is followed."""
        return 0

    def close(self) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def skip(self, place: str, reason: str) -> None:
        problem = f"{place}: {reason}"
        if problem not in self.problems:
            self.skipped += 1
            if len(self.problems) < MAX_REPORTED:
                self.problems.append(problem)

    def _summarize(self, group: str) -> list[RunSummary]:
        """Each run comes before those nested in it."""
        roots = _outermost(self._spans(group))
        return [TraceRun.of(node).summary() for root in roots for node in root.runs()]

    def _masked(self, group: str) -> Iterable[Span]:
        spans = self._spans(group)
        return spans if self._spans_are_masked else mask_spans(spans)

    def _groups(self, wanted: Filter) -> Iterable[str]:
        """Newest first. It may pass over groups that hold no wanted run."""
        raise NotImplementedError

    def _groups_with(self, prefix: str) -> Iterable[str]:
        """The groups with a run or trace whose id starts so, an exact match first."""
        raise NotImplementedError

    def _spans(self, group: str) -> Iterable[Span]:
        raise NotImplementedError


def _outermost(spans: Iterable[Span]) -> list[Node]:
    """Newest first."""
    return [run for run in reversed(link(spans)) if run.parent is None]


def drained(items: list[Item]) -> Iterator[Item]:
    """Empties the list as it goes, so that each item is freed once its reader is done with it."""
    items.reverse()
    while items:
        yield items.pop()


def sharing_text(span: Span) -> Span:
    """The spans of a run repeat most of their short texts, which are then held once."""
    span.name, span.trace_id, span.kind = map(_shared, (span.name, span.trace_id, span.kind))
    span.parent_id = span.parent_id and _shared(span.parent_id)
    for key, value in span.attributes.items():
        if type(value) is str and len(value) < 64:
            span.attributes[key] = _shared(value)
    return span


@lru_cache(maxsize=1024)
def _shared(text: str) -> str:
    return text


class SpanList(Source):
    """Spans that are in memory already, such as a live run's."""

    format = "spans"

    def __init__(self, spans: Iterable[Span]) -> None:
        super().__init__("the trace")
        self._all = list(spans)

    def _groups(self, wanted: Filter) -> Iterable[str]:
        return [""]

    def _groups_with(self, prefix: str) -> Iterable[str]:
        return [""]

    def _spans(self, group: str) -> Iterable[Span]:
        return self._all
