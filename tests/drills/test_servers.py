"""Real servers with several workers, under load and then stopped: spans received equal made."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.otlp_receiver import attributes_of
from tests.support.programs import OWN_PROVIDER, eventually, started, stored_names, write
from tests.support.receivers import GrpcReceiver, HttpReceiver

APP = """
    import asyncio, os, pathlib, time, runspan
    tracer = runspan.init()
    tracer.emit({"type": "loaded"})
    tracer.flush(20)  # so that a preloading parent has a connection when it forks

    @runspan.tool
    def lookup(path):
        if path == "/slow":
            pathlib.Path("slow").touch()
            time.sleep(1)

    def wsgi(environ, start_response):
        with runspan.run("web", trace_carrier=environ):
            lookup(environ["PATH_INFO"])
        start_response("200 OK", [])
        return [str(os.getpid()).encode()]

    async def asgi(scope, receive, send):
        if scope["type"] == "http":
            async with runspan.run("web", trace_carrier=scope["headers"]):
                await asyncio.to_thread(lookup, scope["path"])
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": str(os.getpid()).encode()})
"""
GUNICORN = "-m gunicorn --no-control-socket --preload --workers 3 --bind 127.0.0.1:{port}"
UVICORN = "-m uvicorn app:asgi --no-access-log --host 127.0.0.1 --port {port}"
SERVERS = {
    "gunicorn": f"{GUNICORN} app:wsgi",
    "gunicorn threads": f"{GUNICORN} --threads 2 app:wsgi",
    "gunicorn gevent": f"{GUNICORN} -k gevent app:wsgi",
    "gunicorn with uvicorn": f"{GUNICORN} -k uvicorn.workers.UvicornWorker app:asgi",
    "uvicorn": UVICORN,
    "uvicorn workers": f"{UVICORN} --workers 3",
}


def serve_then_stop(server, variables, stop=signal.SIGTERM):
    """How many requests were answered, and by which processes."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def get(path="/"):
        connection = HTTPConnection("127.0.0.1", port, timeout=20)
        try:
            connection.request("GET", path)
            return int(connection.getresponse().read())
        except ConnectionRefusedError:
            return None
        finally:
            connection.close()

    # Nothing is sent on a timer, so all of it depends on the stop.
    variables = variables | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}
    with started(*SERVERS[server].format(port=port).split(), variables=variables) as process:
        eventually(get, 60)
        with ThreadPoolExecutor(8) as pool:
            workers = list(pool.map(get, ["/"] * 300))
            in_flight = pool.submit(get, "/slow")
            eventually(Path("slow").exists)
            process.send_signal(stop)
            workers.append(in_flight.result())
        log = process.communicate(timeout=60)[1]
    assert all(workers)
    assert "runspan:" not in log
    return 1 + len(workers), set(workers)


def assert_all_arrived(names, requests):
    assert names.count("invoke_agent web") == names.count("execute_tool lookup") == requests


@pytest.mark.parametrize(
    ("server", "kind"),
    [*[(server, HttpReceiver) for server in SERVERS], ("gunicorn", GrpcReceiver)],
)
def test_a_graceful_stop_delivers_over_otlp(server, kind):
    write(APP, name="app.py")
    with kind() as receiver:
        detect = {"OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "process"}
        requests, workers = serve_then_stop(server, receiver.environment | detect)
    assert_all_arrived(receiver.names, requests)
    assert workers <= {attributes_of(group.resource)["process.pid"] for group in receiver.groups}
    if server.startswith("gunicorn"):
        assert receiver.names.count("loaded") == 1


@pytest.mark.parametrize(
    ("server", "stop"),
    [("gunicorn", signal.SIGTERM), ("uvicorn", signal.SIGINT), ("uvicorn workers", signal.SIGTERM)],
)
def test_a_graceful_stop_fills_the_store(server, stop):
    write(APP, name="app.py")
    requests, _ = serve_then_stop(server, {}, stop)
    assert_all_arrived(stored_names(), requests)


def test_uvicorn_skips_atexit_so_the_applications_provider_is_flushed_for_it():
    write(OWN_PROVIDER, APP, name="app.py")
    with HttpReceiver() as receiver:
        requests, _ = serve_then_stop("uvicorn", receiver.environment)
    assert_all_arrived(receiver.names, requests)
