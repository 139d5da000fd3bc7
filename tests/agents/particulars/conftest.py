import pytest

import runspan
from tests.support.agent_scene import Spans


@pytest.fixture
def spans():
    runspan.init(exporters=[sink := Spans()])
    return sink
