"""Links loose spans into trees, making up for missing runs, parents and step numbers."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from itertools import accumulate, chain

from runspan import conventions as names
from runspan.devtools.summary import NO_RUN
from runspan.devtools.tree import MAX_NESTING, Node, end_order, event_of
from runspan.pipeline.ownership import Sighting
from runspan.spans import Attributes, Span


def link(spans: Iterable[Span]) -> list[Node]:
    """The node of each run, oldest first, nested ones too. Steps outside any run share one."""
    nodes = {span.span_id: Node(span, event_of(span), span.run_id) for span in spans}
    for node in nodes.values():
        node.parent = nodes.get(node.span.parent_id or "")
    members = _by_run(_parents_first(list(nodes.values())))
    runs = {run_id: _gather(run_id, own, len(members) == 1) for run_id, own in members.items()}
    tools_of = cache(lambda run_id: _Tools(members[run_id]))
    for run_id, run in runs.items():
        get = run.span.attributes.get
        if run.parent is not None and run.parent.run_id in (None, run_id):
            run.request, run.parent = run.parent.span.name, None
        outer = get(names.PARENT_RUN_ID) or get(names.ROOT_RUN_ID)
        if run.parent is None and outer and outer != run_id and outer in runs:
            run.parent = tools_of(outer).around(run.span) or runs[outer]
    for run_id, run in runs.items():
        _number_steps(run, {run: None} | dict.fromkeys(members[run_id]))
    kept = _parents_first([*runs.values(), *chain.from_iterable(members.values())])
    for node in sorted(kept, key=lambda node: node.span.start_ns):
        if node.parent is not None:
            node.parent.children.append(node)
    return sorted(runs.values(), key=lambda run: (run.span.start_ns, run.parent is not None))


def _parents_first(nodes: Sequence[Node]) -> list[Node]:
    """Also cuts any cycle of parents, which only a damaged file has."""
    ordered: dict[Node, None] = {}
    for start in nodes:
        line: dict[Node, None] = {}
        node: Node | None = start
        while node is not None and node not in ordered:
            line[node] = None
            if node.parent in line:
                node.parent = None
            node = node.parent
        ordered |= dict.fromkeys(reversed(line))
    return list(ordered)


def _by_run(nodes: list[Node]) -> dict[str | None, list[Node]]:
    """Another tracer's run takes its span's id, as it does live, or else its trace's."""
    unnamed = [node for node in nodes if node.span.is_run and node.run_id is None]
    for node in unnamed:
        node.run_id = node.span.span_id
    first = min(unnamed, key=lambda node: node.span.start_ns, default=None)
    if first is not None and not any(node.span.run_id for node in nodes):
        first.run_id = first.span.trace_id
    foreign = {node.run_id for node in unnamed}
    members: dict[str | None, list[Node]] = {}
    for node in nodes:
        if (parent := node.parent) is not None and not node.span.is_run:
            # Its own id may be that of a run further out, if the nearer one was not known to us.
            node.run_id = (
                parent.run_id if parent.run_id in foreign else node.run_id or parent.run_id
            )
            _count_once(node)
        members.setdefault(node.run_id, []).append(node)
    loose = members.pop(None, [])
    steps = [node for node in loose if node.event is not None]
    if steps:
        # Beside a run, what else the request did is no part of the agent's work.
        members[None] = steps if members else loose
    return members


def _count_once(node: Node) -> None:
    """Of two spans of one call, the one with the better view keeps its event, as it would live."""
    if node.event is None or (inner := Sighting.of(node.span)) is None:
        return
    around, outer = node.parent, None
    for _ in range(MAX_NESTING):
        if around is None or around.span.is_run:
            return
        if around.event is not None and (outer := Sighting.of(around.span)) is not None:
            break
        around = around.parent
    if around is None or outer is None or not outer.encloses(inner):
        return
    is_ours, is_in_ours = _has_been_counted(node.span), _has_been_counted(around.span)
    if node.kind == "tool" and node.span.kind == "SERVER":  # counted in another process
        node.event = None
    elif not (is_ours and is_in_ours):
        has_usage = node.kind == "model" and node.event.get("usage")
        (around if is_ours or (has_usage and not is_in_ours) else node).event = None


def _has_been_counted(span: Span) -> bool:
    """Whether runspan saw the span as it was made, and so has applied the rule already."""
    return span.scope is None or span.scope.name == "runspan" or span.run_id is not None


def _gather(run_id: str | None, own: list[Node], alone: bool) -> Node:
    """The run's node, which becomes the parent of each step that has none within the run."""
    run = next((node for node in own if node.span.is_run), None) or _stand_in(run_id, own, alone)
    within = set(own)
    for node in own:
        if node is not run and node.parent not in within:
            node.parent = run
    return run


def _stand_in(run_id: str | None, own: list[Node], alone: bool) -> Node:
    spans = [node.span for node in own]
    attributes: Attributes = {names.OPERATION: names.INVOKE_AGENT}
    if outermost := spans[0].attributes.get(names.ROOT_RUN_ID):
        attributes[names.ROOT_RUN_ID] = outermost
    start_ns, end_ns = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    name = run_id or (spans[0].trace_id if alone else spans[0].span_id) or NO_RUN
    span = Span(
        names.INVOKE_AGENT, spans[0].trace_id, f"run {name}", None, start_ns, end_ns, attributes
    )
    if run_id:
        return Node(span, None, name, "unfinished")
    # Where no run was traced, the request around the calls says how they turned out.
    for node in own:
        if node.parent is None and node.span.error is not None:
            if node.event is None and names.OPERATION not in node.span.attributes:
                span.error = node.span.error
                attributes[names.ERROR_TYPE] = node.span.attributes.get(names.ERROR_TYPE, "_OTHER")
    return Node(span, event_of(span), name, "no_run")


class _Tools:
    """A run's tool calls, in which to look up many nested runs."""

    def __init__(self, nodes: list[Node]) -> None:
        self._tools = [node for node in reversed(nodes) if node.kind == "tool"]
        self._tools.sort(key=lambda node: node.span.start_ns)
        self._reach = list(accumulate((node.span.end_ns for node in self._tools), max))

    def around(self, span: Span) -> Node | None:
        """The last to start of those that were open throughout."""
        after = bisect_right(self._tools, span.start_ns, key=lambda node: node.span.start_ns)
        candidates = reversed(range(bisect_left(self._reach, span.end_ns), after))
        tools = map(self._tools.__getitem__, candidates)
        return next((tool for tool in tools if span.end_ns <= tool.span.end_ns), None)


def _number_steps(run: Node, own: Collection[Node]) -> None:
    for node in own:
        node.run_id = run.run_id
    events = [node.event for node in sorted(own, key=end_order) if node.event is not None]
    is_foreign = run.state == "ended" and run.span.run_id is None
    for number, event in enumerate(events, 1):
        event["run_id"] = run.run_id
        if is_foreign or type(event.get("step_index")) is not int:
            event["step_index"] = number
