"""Draws runs in a terminal. Trace text is never read as markup."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from runspan import conventions as names
from runspan.devtools import wording
from runspan.devtools.outcomes import Finding
from runspan.devtools.rules import ERROR
from runspan.devtools.tree import Node, TraceRun
from runspan.devtools.wording import inert

Piece = tuple[str, str]
"""Text and its style."""

MAX_FINDINGS = 8
OUTCOME_STYLES = {
    "ok": "green",
    "error": "bold red",
    "interrupted": "yellow",
    "unfinished": "yellow",
    "partial": "yellow",
}
_KIND_STYLES = {"model": "blue", "tool": "green", "retrieval": "cyan"}
_KIND_WORDS = {"run": "agent ", "model": "model ", "tool": "tool "}
_OUTCOME_WORDS = {
    "fatal": "sank the run",
    "recovered": "the run recovered",
    "unresolved": "the run ended on it",
    None: "warning",
}
_MAX_INDENT = 8
_SEGMENTS_AT_ONCE = 4096


def new_console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_lines(console: Console, lines: Iterable[Iterable[Piece]]) -> None:
    """Far faster than a table, which counts on a run of thousands of steps."""
    segments = []
    for line in lines:
        if console.color_system is None:
            segments.append(Segment("".join([text for text, _ in line])))
        else:
            segments += [Segment(text, Style.parse(style)) for text, style in line if text]
        segments.append(Segment.line())
        if len(segments) > _SEGMENTS_AT_ONCE:
            console.print(Segments(segments), crop=False, end="")
            segments = []
    console.print(Segments(segments), crop=False, end="")


def fit(pieces: Iterable[Piece], width: int, *, pad: bool = True) -> Iterator[Piece]:
    """Cut to `width` columns, and filled up to it."""
    for text, style in pieces:
        text = inert(text)
        if cell_len(text) > width:
            yield set_cell_size(text[: width - 1], width - 1) + "…" if width > 0 else "", style
            return
        width -= cell_len(text)
        yield text, style
    yield " " * width * pad, ""


def print_table(
    console: Console, heads: Sequence[str], rows: Sequence[Sequence[Piece]], *, elastic: int = 0
) -> None:
    """A head that starts with `>` is of a number. The `elastic` column gives way for space."""
    lines = [[(head.lstrip(">"), "dim") for head in heads]]
    lines += [[(inert(text), style) for text, style in row] for row in rows]
    widths = [max(cell_len(line[column][0]) for line in lines) for column in range(len(heads))]
    excess = sum(widths) + 2 * (len(heads) - 1) - console.width
    if excess > 0:
        widths[elastic] = max(min(12, widths[elastic]), widths[elastic] - excess)

    def cells(line: Sequence[Piece]) -> Iterator[Piece]:
        for column, (text, style) in enumerate(line):
            yield "  " * (column > 0), ""
            text = text.rjust(widths[column]) if heads[column].startswith(">") else text
            yield from fit([(text, style)], widths[column], pad=column < len(heads) - 1)

    print_lines(console, map(cells, lines))


def print_labelled(console: Console, parts: Iterable[tuple[str, str]], *, indent: int = 0) -> None:
    labelled = [(" " * indent + label, Text(inert(text))) for label, text in parts]
    size = max((cell_len(label) for label, _ in labelled), default=0) + 2
    lines = [
        [(set_cell_size("" if number else label, size), "dim"), (line.plain.rstrip(), "")]
        for label, text in labelled
        for number, line in enumerate(text.wrap(console, max(12, console.width - size)))
    ]
    print_lines(console, lines)


def mark(finding: Finding) -> Piece:
    return ("✗", "bold red") if finding.severity == ERROR else ("!", "bold yellow")


def print_heading(console: Console, run: TraceRun) -> None:
    outcome = wording.outcome(run)
    name = [(inert(run.root.label), "bold"), (f"  {outcome}", OUTCOME_STYLES[outcome])]
    console.print(Text.assemble(*name, (f"  {inert(run.run_id)}", "dim")))
    facts = [
        wording.started(run),
        wording.counted(run.llm_calls, "model call"),
        wording.counted(run.tool_calls, "tool call"),
        "earlier steps were dropped from the store" if run.state == "partial" else "",
        f"in run {inert(run.parent_run_id[:8])}" if run.parent_run_id else "",
        f"under {inert(run.root.request)}" if run.root.request else "",
    ]
    console.print(Text(" · ".join(filter(None, facts)), "dim"))
    if run.query:
        print_lines(console, [fit([(f"“{run.query}”", "italic")], console.width, pad=False)])


def print_run(console: Console, run: TraceRun) -> None:
    print_heading(console, run)
    console.print()
    print_lines(console, _tree(run, console.width))
    print_findings(console, run)


def print_findings(console: Console, run: TraceRun) -> None:
    """The first bad step's finding comes first. Findings that are alike share an entry."""
    first = run.first_bad
    alike: dict[tuple[str, str | None], list[Finding]] = {}
    for finding in sorted(run.findings, key=lambda each: (each is not first, each.severity)):
        if first and finding is not first and finding.code == "run_exception":
            if finding.evidence in first.evidence:  # the same error, on its way out
                continue
        alike.setdefault((finding.title, finding.outcome), []).append(finding)
    if not alike:
        console.print(Text("\nNo findings.", "green"))
    for finding, *others in list(alike.values())[:MAX_FINDINGS]:
        place = f"step {finding.step_index}"
        if finding.run_id != run.run_id:
            place += f" of nested run {inert(finding.run_id)[:8]}"
        notes = [place + (f" and {len(others):,} more" if others else "")]
        notes += [_OUTCOME_WORDS[finding.outcome]] + ["first bad step"] * (finding is first)
        title = (f" {inert(finding.title)}", "bold")
        console.print(Text.assemble("\n", mark(finding), title, (f"  {' · '.join(notes)}", "dim")))
        print_labelled(console, [("Evidence", finding.evidence), ("Fix", finding.fix)], indent=2)
    if len(alike) > MAX_FINDINGS:
        console.print(
            Text(f"\n{len(alike) - MAX_FINDINGS} more kinds; --json has them all.", "dim")
        )


def _rows(root: Node) -> Iterator[tuple[Node, int, bool]]:
    """Each node to draw, its depth, and whether it is the last of its siblings.

    Another library's span of an agent or tool that has a row already gives way to its children.
    """
    waiting = [(root, 0, True)]
    while waiting:
        yield (row := waiting.pop())
        children, is_last = list(row[0].children), True
        while children:
            get = (child := children.pop()).span.attributes.get
            is_step = get(names.OPERATION) in (names.INVOKE_AGENT, names.EXECUTE_TOOL)
            if is_step and get(names.COUNTED_BY) and not child.findings:
                children += child.children
            else:
                waiting.append((child, row[1] + 1, is_last))
                is_last = False


def _tree(run: TraceRun, width: int) -> Iterator[list[Piece]]:
    heads = ("time", "tokens", "cost")
    rows = list(_rows(run.root))
    figures = [_figures(run, node) for node, *_ in rows]
    sizes = [max(len(row[column]) for row in (heads, *figures)) + 2 for column in range(3)]
    number_size = max(len(str(node.step_index or "#")) for node in run.nodes)
    room = width - number_size - 3 - sum(sizes) - 1
    bar_size = max(6, min(40, (room - 12) // 3))
    name_size = max(16, room - bar_size)

    def columns(texts: Sequence[str]) -> str:
        return "".join(text.rjust(size) for text, size in zip(texts, sizes, strict=True)).rstrip()

    head = f"{'#':>{number_size}}   {'step':<{name_size}} {'timeline':<{bar_size}}{columns(heads)}"
    yield [(head, "dim")]
    trunks: list[str] = []
    for (node, depth, last), numbers in zip(rows, figures, strict=True):
        branch = ""
        if depth:
            del trunks[depth - 1 :]
            branch = "".join(trunks[-_MAX_INDENT:]) + ("└ " if last else "├ ")
            trunks.append("  " if last else "│ ")
        worst = min(node.findings, key=lambda finding: finding.severity, default=None)
        # A nested run counts its steps anew, which is only worth showing beside a finding.
        number = node.step_index if worst or node.run_id == run.run_id else None
        sign, alarm = mark(worst) if worst else (" ", "")
        colour = alarm or _KIND_STYLES.get(node.kind, "default")
        note = (node.span.error or worst.title, alarm.removeprefix("bold ")) if worst else None
        text, style = note or (node.detail if node.depth else "", "dim")
        is_nameless_run = node.kind == "run" and not _is_named(node)
        name = [
            (branch, "dim"),
            ("" if is_nameless_run else _KIND_WORDS.get(node.kind, ""), colour),
            (node.label, "bold" if node.kind == "run" else ""),
            (f"  {text}" if text else "", style),
        ]
        yield [
            (f"{number or '':>{number_size}} ", "dim"),
            (f"{sign} ", alarm),
            *fit(name, name_size),
            (f" {_bar(run.root, node, bar_size)}", colour),
            (columns(numbers), "" if node.depth else "bold"),
        ]


def _is_named(run: Node) -> bool:
    return run.span.attributes.get(names.AGENT_NAME) not in (None, "agent")


def _figures(run: TraceRun, node: Node) -> tuple[str, str, str]:
    time = wording.duration(node.span.duration_ms)
    if node is run.root:
        total = wording.tokens(run.total_tokens, run.usage_partial)
        return time, total, wording.dollars(run.cost_usd, run.cost_partial)
    tokens, cost = node.spent
    if node.kind != "model" or (tokens is None and node.span.error is not None):
        return time, "", ""
    return time, wording.tokens(tokens), wording.dollars(cost)


def _bar(root: Node, node: Node, size: int) -> str:
    """In half columns. A step that outlives its run stops at the edge."""
    origin, whole = root.span.start_ns, max(1, root.span.end_ns - root.span.start_ns)
    start = min(max(0, round((node.span.start_ns - origin) * 2 * size / whole)), 2 * size - 1)
    end = min(max(start + 1, round((node.span.end_ns - origin) * 2 * size / whole)), 2 * size)
    bar = "╺" * (start % 2) + "━" * (end // 2 - (start + 1) // 2) + "╸" * (end % 2)
    return (" " * (start // 2) + bar).ljust(size)
