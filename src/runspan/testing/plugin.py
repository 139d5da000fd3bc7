"""The `runspan_tracer` fixture. Until a test uses it, nothing is imported and no hook is added."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from runspan.testing.tracer import AssertingTracer


@pytest.fixture
def runspan_tracer_options() -> dict[str, Any]:
    """Override this to give `runspan_tracer` your prices or redaction rules."""
    return {}


@pytest.fixture
def runspan_tracer(
    request: pytest.FixtureRequest, runspan_tracer_options: dict[str, Any]
) -> Iterator[AssertingTracer]:
    """The default tracer for one test. It has assertions, and shows its runs if the test fails."""
    from runspan.testing.tracer import AssertingTracer

    with AssertingTracer(**runspan_tracer_options) as tracer:
        request.config.pluginmanager.register(reporter := _TreeOnFailure(tracer))
        yield tracer
        request.config.pluginmanager.unregister(reporter)


class _TreeOnFailure:
    def __init__(self, tracer: AssertingTracer) -> None:
        self._tracer = tracer

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if not report.failed:
            return
        try:
            tree = self._tracer.tree()
        except Exception as error:  # raising here would abort the whole session
            tree = f"(the tree could not be drawn: {type(error).__name__})"
        report.sections.append(("runspan", tree))
