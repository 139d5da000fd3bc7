"""The tracers that runspan is measured against, each from PyPI in a venv of its own."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).parents[1]

PACKAGES = {
    "official": [
        "opentelemetry-instrumentation-genai-openai==1.3b0",
        "opentelemetry-instrumentation-genai-anthropic==1.3b0",
    ],
    "openinference": [
        "openinference-instrumentation-openai==0.1.81",
        "openinference-instrumentation-anthropic==3.1.0",
    ],
    "openllmetry": [
        "opentelemetry-instrumentation-openai==0.62.4",
        "opentelemetry-instrumentation-anthropic==0.62.4",
    ],
    "logfire": ["logfire==6.3.0"],
    "agentmaker": ["agentmaker==0.2.0"],
    "runspan": ["-e", f"{ROOT}[otel]"],
}
INSTRUMENTORS = ("official", "openinference", "openllmetry", "logfire")


def python_of(name, folder):
    """Install `name` if it is not there yet. All get this Python, and this one's provider SDKs."""
    venv = Path(folder) / name
    python = venv / "bin/python"
    if not (venv / "ready").exists():
        shared = [f"{sdk}=={metadata.version(sdk)}" for sdk in ("openai", "anthropic")]
        shared += ["opentelemetry-sdk", "opentelemetry-exporter-otlp-proto-http"]
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, venv], check=True)
        install = [*uv, "pip", "install", "--compile-bytecode", "-p", python]
        subprocess.run([*install, *shared, *PACKAGES[name]], check=True)
        (venv / "ready").touch()
    return python
