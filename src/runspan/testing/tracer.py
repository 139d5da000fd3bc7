"""A tracer for one test, with assertions on what it recorded."""

import io
from collections.abc import Iterator
from typing import Any, Self

import orjson

from runspan import bootstrap, process
from runspan import conventions as names
from runspan.events.flat import event_type
from runspan.events.lifecycle import REFUSALS
from runspan.exporters.base import SpanSink
from runspan.exporters.memory import MemoryExporter
from runspan.instrumentation import registry
from runspan.instrumentation.patching import is_installed
from runspan.pipeline.delivery import Pipeline
from runspan.recording import context
from runspan.recording.handle import Run
from runspan.spans import Span
from runspan.tracer import Tracer
from runspan.usage.tokens import Usage

__tracebackhide__ = True  # pytest shows the test's line, and not ours with a secret as an argument

_TELLING_PART = 16  # this much of a secret counts as a leak, since values are cut
_TREE_WIDTH = 120


class _Keeper(SpanSink):
    def __init__(self) -> None:
        self.spans: list[Span] = []

    def export_span(self, span: Span) -> None:
        self.spans.append(span)


class AssertingTracer(Tracer):
    """Takes a `Tracer`'s options. Inside `with`, it is the default tracer and clients are patched.

    Each assertion is on all that was recorded, or with `run=` on one run and those nested in it.
    None passes if nothing was recorded.
    """

    def __init__(self, **options: Any) -> None:
        self._keeper = _Keeper()
        sinks = [MemoryExporter(), self._keeper, *(options.pop("exporters", None) or ())]
        super().__init__(exporters=sinks, **options)
        self._before: tuple[Pipeline | None, bool] | None = None

    def __enter__(self) -> Self:
        self._before = context.default_tracer, is_installed()
        bootstrap.make_default(self)
        registry.instrument()
        return self

    def __exit__(self, *_: object) -> None:
        assert self._before is not None
        (context.default_tracer, was_patched), self._before = self._before, None
        self.is_default = False
        if not was_patched:
            registry.uninstrument()
        self.close()

    def clear(self) -> None:
        super().clear()
        self._keeper.spans.clear()

    def assert_tools_called(self, *tools: str, run: Run | None = None, exact: bool = True) -> None:
        """These tools ran, in this order, and no others unless `exact` is False."""
        called = [
            span.attributes.get(names.TOOL_NAME)
            for span in self._recorded(run)
            if event_type(span) == names.TOOL_CALL and span.status not in REFUSALS
        ]
        remaining = iter(called)
        if not (called == list(tools) if exact else all(tool in remaining for tool in tools)):
            among = "" if exact else " in this order among others"
            raise AssertionError(f"expected tools {list(tools)}{among}, but these ran: {called}")

    def assert_within_budget(
        self,
        *,
        max_tokens: int | None = None,
        max_cost_usd: float | None = None,
        run: Run | None = None,
    ) -> None:
        """A call whose tokens or cost are unknown fails the budget that needs them."""
        if max_tokens is None and max_cost_usd is None:
            raise TypeError("give max_tokens, max_cost_usd or both")
        calls = [span for span in self._recorded(run) if event_type(span) == names.LLM_CALL]
        tokens, cost = 0, 0.0
        for call in calls:
            counted = Usage.from_attributes(call.attributes).total_tokens
            if counted is None and call.error is not None:
                continue
            priced = call.attributes.get(names.COST_USD)
            if counted is None and (max_tokens is not None or priced is None):
                raise AssertionError(
                    f"{call.name!r} reported no usage, so its budget cannot be checked; "
                    "a ScriptedLLM takes usage="
                )
            if priced is None and max_cost_usd is not None:
                raise AssertionError(
                    f"{call.name!r} has no price, so its cost cannot be checked; "
                    "return prices from the runspan_tracer_options fixture"
                )
            tokens, cost = tokens + (counted or 0), round(cost + (priced or 0), 12)
        if max_tokens is not None and tokens > max_tokens:
            raise AssertionError(f"{tokens} tokens were used, over the budget of {max_tokens}")
        if max_cost_usd is not None and cost > max_cost_usd:
            raise AssertionError(f"${cost:f} was spent, over the budget of ${max_cost_usd:f}")

    def assert_no_failed_step(self, *, run: Run | None = None) -> None:
        """No model call, tool, step or run failed, even if the agent recovered."""
        steps = [span for span in self._recorded(run) if event_type(span) is not None]
        if failed := [span for span in steps if span.error is not None]:
            listed = "; ".join(f"{span.name}: {span.error!r}" for span in failed)
            raise AssertionError(f"{len(failed)} failed: {listed}")

    def assert_not_leaked(self, secret: str, *, run: Run | None = None) -> None:
        """Neither `secret` nor any 16 characters of it in a row are anywhere in a span."""
        if not isinstance(secret, str) or not secret:
            raise ValueError("the secret must be text, and not empty")
        width = min(len(secret), _TELLING_PART)
        parts = {secret[start : start + width] for start in range(len(secret) - width + 1)}
        parts |= {orjson.dumps(part).decode()[1:-1] for part in parts}
        for span in self._recorded(run):
            for place, text in _texts(span):
                if any(part in text for part in parts):
                    raise AssertionError(
                        f"the secret is in {place} of a {event_type(span) or 'run'}"
                    )

    def tree(self) -> str:
        """Every run so far, with its findings, as `runspan show` draws it."""
        from rich.console import Console

        from runspan.devtools.sources.base import SpanList
        from runspan.devtools.terminal import print_run

        process.run_deferred()
        text = io.StringIO()
        console = Console(file=text, width=_TREE_WIDTH, color_system=None, force_jupyter=False)
        for run in reversed(list(SpanList(self._keeper.spans).trees(masked=False))):
            print_run(console, run)
            console.print()
        lines = text.getvalue().rstrip().splitlines()
        return "\n".join(line.rstrip() for line in lines) or "(nothing was recorded)"

    def _recorded(self, run: Run | None) -> list[Span]:
        """In the order that they started."""
        process.run_deferred()
        if self._before is not None and context.default_tracer is not self:
            raise AssertionError("runspan.init() replaced this tracer, so it missed later steps")
        if run is not None and not isinstance(run, Run):
            raise TypeError(f"run must be a Run, such as agent.last_run, not {type(run).__name__}")
        spans = sorted(self._keeper.spans, key=lambda span: (span.start_ns, not span.is_run))
        if run is not None:
            wanted: set[str | None] = {run.run_id}
            for span in spans:
                if span.attributes.get(names.PARENT_RUN_ID) in wanted:
                    wanted.add(span.run_id)
            spans = [span for span in spans if span.run_id in wanted]
        if not spans:
            raise AssertionError("nothing was recorded: did the agent run, with no other tracer?")
        return spans


def _texts(span: Span) -> Iterator[tuple[str, str]]:
    holders = [{"the name": span.name, "the error": span.error or ""}, span.attributes]
    for holder in (*holders, *[event.attributes for event in span.events]):
        for place, value in holder.items():
            for each in value if isinstance(value, tuple | list) else (value,):
                yield place, str(each)
