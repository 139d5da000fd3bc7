import pytest

from tests.e2e import servers


@pytest.fixture(scope="session")
def jaeger():
    with servers.jaeger() as server:
        yield server
