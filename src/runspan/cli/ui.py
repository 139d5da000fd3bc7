"""`runspan ui`: serves the web page until Ctrl-C."""

import argparse
import sys
from contextlib import suppress

from runspan.cli import reading
from runspan.devtools.clients import client_from_environment
from runspan.devtools.diagnosis import DiagnosisError
from runspan.devtools.sources.base import Source
from runspan.devtools.web.access import lasting_token, new_token
from runspan.devtools.web.api import Api, Doctor
from runspan.devtools.web.server import PageServer
from runspan.devtools.wording import inert
from runspan.guard import RunspanError


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_source(parser)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="the address to listen on (default: %(default)s)")
    add("--port", type=int, default=8765, help="0 takes any free port (default: %(default)s)")
    add(
        "--provider",
        default="deepseek",
        help="whose model the Diagnose button asks (default: %(default)s)",
    )
    add("--model", help="the model to ask (default: the provider's own)")
    add("--no-llm", action="store_true", help="never ask a model: diagnose from the findings")


def main(arguments: argparse.Namespace) -> int:
    with reading.opened(arguments.source, may_be_empty=True) as source:
        _serve(source, _doctor(arguments), arguments.host, arguments.port)
    return 0


def _serve(source: Source, doctor: Doctor, host: str, port: int) -> None:
    with PageServer(Api(source, doctor), host, port, _token()) as server:
        print(f"Reading {inert(source.name)} at {server.url} (Ctrl-C stops)")
        if doctor.llm:
            print(f"Diagnose asks {doctor.label}, and sends nothing until you press it.")
        else:
            print(f"Diagnose answers from the findings: {doctor.label}.")
        sys.stdout.flush()
        if not server.is_private:
            print("The token and the traces cross the network unencrypted.", file=sys.stderr)
        with suppress(KeyboardInterrupt):
            server.serve_forever()


def _token() -> str:
    try:
        return lasting_token()
    except (OSError, RuntimeError) as error:  # the latter for a user with no home
        reading.note(f"the token cannot be kept, so it lasts only until this stops: {error}")
        return new_token()


def _doctor(arguments: argparse.Namespace) -> Doctor:
    if arguments.no_llm:
        return Doctor(None, "--no-llm was given")
    try:
        llm = client_from_environment(arguments.provider, arguments.model)
    except DiagnosisError as error:
        reason = str(error).replace("model=", "--model")
        if not reason.startswith(("no API key", "asking a model needs")):
            raise RunspanError(reason) from None
        return Doctor(None, reason.replace(": set", "; set"))
    if llm is None:
        raise RunspanError("--provider needs a name")
    return Doctor(llm, f"{llm.provider}/{llm.model}")
