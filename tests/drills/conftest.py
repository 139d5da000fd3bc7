import pytest

from tests.support.destinations import DESTINATIONS, destination_named


@pytest.fixture(params=DESTINATIONS)
def destination(request):
    with destination_named(request.param) as destination:
        yield destination


@pytest.fixture
def otlp():
    with destination_named("otlp") as destination:
        yield destination
