"""The three places to which `init()` sends spans, each with a queue that only an ending empties."""

from contextlib import contextmanager
from typing import NamedTuple

from tests.support.programs import OWN_PROVIDER, stored_names
from tests.support.receivers import HttpReceiver

DESTINATIONS = ["otlp", "store", "own provider"]
NO_TIMER = {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
_INIT = """
    import os, signal, sys, time, runspan, runspan.exporters.store
    runspan.exporters.store.WRITE_DELAY_SECONDS = 600
    tracer = runspan.init()
    def job(n):
        with runspan.run(str(n)):
            pass
"""


class Destination(NamedTuple):
    program: str
    """Calls `init()`, and defines `job(n)`, which is one run."""
    variables: dict
    names: object

    def jobs(self):
        return sorted(int(name.split()[-1]) for name in self.names() if name[-1].isdigit())


@contextmanager
def destination_named(name, **answers):
    with HttpReceiver(**answers) as receiver:
        if name == "store":
            yield Destination(_INIT, {}, stored_names)
        else:
            program = OWN_PROVIDER * (name == "own provider") + _INIT
            yield Destination(program, receiver.environment | NO_TIMER, lambda: receiver.names)
