import os
import signal
import subprocess
import sys
from importlib.metadata import entry_points
from pathlib import Path

import pytest

from runspan.recording import context
from tests.support import provider_replies as replies
from tests.support.provider_forms import FORMS

EXEC = [sys.executable, "-m", "runspan", "exec"]


def run(*command, **environment):
    return subprocess.run(
        [*EXEC, *command], capture_output=True, text=True, env=os.environ | environment
    )


def test_an_unchanged_program_is_traced_and_keeps_its_arguments_and_exit_code(model_server):
    model_server.replies(replies.ollama())
    Path("app.py").write_text(
        "import sys\nfrom ollama import chat\n"
        "reply = chat('llama3.2', [{'role': 'user', 'content': 'Hi'}])\n"
        "print(reply.message.content, sys.argv[1:])\n"
        "sys.exit(7)"
    )
    arguments = ["--help", "two words", "--", "", "--capture-content"]
    done = run(
        "--capture-content", sys.executable, "app.py", *arguments, OLLAMA_HOST=model_server.url
    )

    assert (done.returncode, done.stdout, done.stderr) == (7, f"Hello {arguments}\n", "")
    stored = b"".join(path.read_bytes() for path in Path(".runspan").iterdir())
    assert b"chat llama3.2" in stored and b"gen_ai.input.messages" in stored


def test_an_existing_sitecustomize_still_runs_and_is_the_one_that_is_imported():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("MARK = 'mine'")
    program = (
        "import sys, sitecustomize; from runspan.recording import context;"
        "print(sitecustomize.MARK, bool(context.default_tracer), 'startup' in str(sys.path))"
    )
    done = run("--", sys.executable, "-c", program, PYTHONPATH=str(Path("own").resolve()))
    assert (done.stdout, done.stderr) == ("mine True False\n", "")


def test_signals_reach_the_program_itself():
    program = "import os, sys; print(os.getpid(), flush=True); sys.stdin.read()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*EXEC, sys.executable, "-c", program], **pipes) as process:
        assert int(process.stdout.readline()) == process.pid
        process.terminate()
        assert process.wait(10) == -signal.SIGTERM


def test_a_pipeline_ends_quietly_as_it_would_in_the_shell():
    done = run("sh", "-c", "yes | head -n 1")
    assert (done.stdout, done.stderr) == ("y\n", "")


@pytest.mark.parametrize(
    ("command", "message"),
    [([], "needs a command"), (["app.py"], "try: runspan exec python app.py")],
)
def test_a_wrong_command_is_explained(command, message):
    done = run(*command)
    assert (done.returncode, message in done.stderr) == (1, True)


def test_the_instrumentor_entry_point_records_into_the_applications_provider(model_server, backend):
    (entry,) = entry_points(group="opentelemetry_instrumentor", name="runspan")
    entry.load()().instrument(skip_dep_check=True)
    first = context.default_tracer
    entry.load()().instrument()
    FORMS["OpenAI chat.completions create"].call(model_server.url)

    assert context.default_tracer is first
    assert backend.span("chat gpt-4o-mini").attributes["gen_ai.usage.input_tokens"] == 100
