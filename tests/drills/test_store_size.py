"""Eight processes fill one small store while it is being read."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from urllib.request import urlopen

import pytest

from runspan.devtools import open_source
from tests.support.browser import serving

MAX_BYTES = 4 * 2**20
WRITER = f"""
import runspan
tracer = runspan.init(exporters=[runspan.SpanStore(max_bytes={MAX_BYTES})])
look = runspan.tool(lambda question: "passage of text " * 12)
for _ in range(400):
    with runspan.run("a"):
        for number in range(9):
            look(number)
assert tracer.flush(120) and not tracer.summary()["dropped"]
"""


def bytes_on_disk():
    with suppress(FileNotFoundError):
        return sum(file.stat().st_size for file in os.scandir(".runspan"))
    return 0


@pytest.mark.parametrize("reader", ["ls", "stats", "page"])
def test_it_stays_within_its_size_and_loses_nothing(reader):
    def is_writing():
        return any(writer.poll() is None for writer in writers)

    def read():
        while is_writing():
            if reader == "page":
                urlopen(url.replace("/?", "/api/runs?")).close()
            else:
                subprocess.run([sys.executable, "-m", "runspan", reader], capture_output=True)

    with serving(None) as url:
        writers = [subprocess.Popen([sys.executable, "-c", WRITER]) for _ in range(8)]
        (reading := threading.Thread(target=read)).start()
        peak = 0
        while is_writing():
            peak = max(peak, bytes_on_disk())
            time.sleep(0.002)
        reading.join()
    assert [writer.returncode for writer in writers] == [0] * 8
    assert MAX_BYTES / 2 < peak <= 1.5 * MAX_BYTES
    with open_source() as source:
        assert {(run.state, run.tool_calls) for run in source.runs()} == {("ended", 9)}
