"""Runs a web application in a process of its own, on a free loopback port."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
CALLER_ID = "00f067aa0ba902b7"

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serving(*arguments, log="server.log", **env):
    """Yield the URL of `python ARGUMENTS`, in which `{port}` is filled in; then press Ctrl-C."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, *(str(word).replace("{port}", str(port)) for word in arguments)]
    with open(log, "wb") as output:
        server = subprocess.Popen(
            command,
            env=os.environ | env,
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 90
        while not _listens(port):
            assert server.poll() is None and time.monotonic() < deadline, Path(log).read_text()
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
        server.send_signal(signal.SIGINT)
        server.wait(30)
    finally:
        server.kill()
        server.wait()


def uvicorn(path):
    """The arguments that serve the `app` in a file."""
    return "-m", "uvicorn", f"{path.stem}:app", "--app-dir", path.parent, "--port", "{port}"


def post(url, body=None, *, trace_id, **headers):
    """Send JSON as the span CALLER_ID of a trace would, and return the answer's text."""
    headers |= {"content-type": "application/json", "traceparent": f"00-{trace_id}-{CALLER_ID}-01"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    with _DIRECT.open(request, timeout=120) as response:
        return response.read().decode()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
