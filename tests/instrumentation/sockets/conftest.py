from contextlib import ExitStack

import pytest

import runspan
from tests.support.socket_server import SocketServer


@pytest.fixture
def serve():
    """Starts a `SocketServer` that lasts as long as the test."""
    with ExitStack() as servers:
        yield lambda *args, **options: servers.enter_context(SocketServer(*args, **options))


@pytest.fixture
def capturing():
    return runspan.init(exporters=[runspan.MemoryExporter()], capture_content=True)
