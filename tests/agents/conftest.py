"""The same checks for every agent framework. `RUNSPAN_FRAMEWORKS` names the installed ones."""

import itertools
import os
from importlib import import_module

import pytest

# Each of these calls home by default.
os.environ.update(
    AGNO_TELEMETRY="false",
    ANONYMIZED_TELEMETRY="False",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    DO_NOT_TRACK="1",
    HAYSTACK_TELEMETRY_ENABLED="false",
    HF_HUB_OFFLINE="1",
    LANGSMITH_TRACING_V2="false",
    NO_GCE_CHECK="true",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)
OPTIONAL = ("retrieve", "whole_result")
SCENES = {
    name: import_module(f"tests.agents.scenes.{name}").Agents
    for name in os.environ["RUNSPAN_FRAMEWORKS"].split()
}


def pytest_generate_tests(metafunc):
    """A test gets each scene, with each of its ways, teams or tracers if it asks for one."""
    choices = {
        "way": lambda scene: scene.ways,
        "team": lambda scene: scene.teams,
        **{name: lambda scene, name=name: [name] * bool(getattr(scene, name)) for name in OPTIONAL},
        "tracing": lambda scene: [
            name for name in ("own_tracing", "openinference") if getattr(scene, name)
        ],
    }
    if "scene" not in metafunc.fixturenames:
        return
    asked = [name for name in choices if name in metafunc.fixturenames]
    cases = [
        (name, *chosen)
        for name, scene in SCENES.items()
        for chosen in itertools.product(*[choices[each](scene) for each in asked])
    ]
    metafunc.parametrize(["scene", *asked], cases, indirect=["scene"])


def pytest_collection_modifyitems(items):
    """Leave out a test for which no scene has a case."""
    items[:] = [item for item in items if "NOTSET" not in item.name]


@pytest.fixture
def scene(request, model_server):
    return SCENES[request.param](f"{model_server.url}/v1")
