"""What a new user does first: install with pip into a clean venv, and run the demo."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_demo_and_says_how_to_get_otlp(source, tmp_path, monkeypatch):
    run(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        run("venv/bin/pip", "wheel", "--no-deps", "--wheel-dir", "dist", ROOT)
        (requirement,) = tmp_path.glob("dist/runspan-*.whl")
    else:
        requirement = f"git+file://{ROOT}"
    run("venv/bin/pip", "install", requirement)

    assert "tokens" in run("venv/bin/runspan", "demo")
    run("venv/bin/runspan", "show", "--html", "run.html")
    assert "<script" in Path("run.html").read_text()
    assert list(tmp_path.glob("venv/lib/*/site-packages/runspan/py.typed"))

    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    assert "runspan[otel]" in run("venv/bin/python", "-c", "import runspan; runspan.init()")
