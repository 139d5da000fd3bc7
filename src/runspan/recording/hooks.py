"""Code of the user's that is told how a run goes."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runspan.recording.runs import Run


class Hook:
    """Override what you need. A hook that raises is logged, and the run goes on."""

    def on_run_start(self, run: Run) -> None:
        pass

    def on_error(self, run: Run, error: BaseException) -> None:
        """The run raised `error`. Its span has ended, and `on_run_end` follows."""

    def on_run_end(self, run: Run) -> None:
        """The run's span has ended, whatever the outcome."""
