"""`runspan exec python app.py`: become that program, with tracing on from its first line."""

import argparse
import os
import shutil
import signal
import sys

from runspan.guard import RunspanError

_STARTUP = os.path.join(os.path.dirname(os.path.abspath(__file__)), "startup")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--service-name", metavar="NAME", help="sets OTEL_SERVICE_NAME")
    parser.add_argument(
        "--capture-content", action="store_true", help="record prompts and replies, redacted"
    )
    parser.add_argument(
        "program", nargs=argparse.REMAINDER, help="the command to run, as in: python app.py"
    )


def main(arguments: argparse.Namespace) -> int:
    command = arguments.program[1:] if arguments.program[:1] == ["--"] else arguments.program
    if not command:
        raise RunspanError("exec needs a command, as in: runspan exec python app.py")
    if shutil.which(command[0]) is None:
        hint = f"; try: runspan exec python {command[0]}" if command[0].endswith(".py") else ""
        raise RunspanError(f"{command[0]} is not a program that can be run{hint}")

    environment = dict(os.environ)
    search_path = [_STARTUP, environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    if arguments.service_name:
        environment["OTEL_SERVICE_NAME"] = arguments.service_name
    if arguments.capture_content:
        environment["OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"] = "SPAN_ONLY"

    if sys.platform == "win32":  # where exec starts a new process, and loses its exit code
        import subprocess

        return subprocess.call(command, env=environment)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise RunspanError(f"cannot run {command[0]}: {error.strerror}") from None
