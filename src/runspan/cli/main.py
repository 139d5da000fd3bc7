"""Picks the subcommand. Only that one's module is imported, so `--help` is instant."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

# Each has a module of its name, with `configure(parser)` and `main(arguments) -> int`.
COMMANDS = {
    "demo": "record a scripted run and show it; needs no key or network",
    "ls": "list runs",
    "show": "draw one run as a tree",
    "diagnose": "say what went wrong in a run, and how to fix it",
    "stats": "tokens, cost, latency and failures by model, tool and agent",
    "budgets": "list what each budget has used",
    "diff": "find the first step where two runs part",
    "ui": "read runs in a local web page",
    "exec": "run a Python program with tracing on, without changing it",
    "send": "replay stored runs to an OTLP endpoint, or write them as OTLP/JSON",
    "status": "find out why nothing is showing up",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="runspan", description="Tracing for LLM agents.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary, description=summary)
    if not words or words[0] not in COMMANDS:
        if parser.parse_args(words).version:
            print("runspan", import_module("importlib.metadata").version("runspan"))
        else:
            parser.print_help()
        return 0

    name, *rest = words
    command, module = commands.choices[name], import_module(f"runspan.cli.{name}")
    module.configure(command)
    # Options may stand anywhere, but those after the program that `exec` runs are the program's.
    arguments = command.parse_args(rest) if name == "exec" else command.parse_intermixed_args(rest)

    from runspan.guard import RunspanError

    try:
        status: int = module.main(arguments)
        sys.stdout.flush()
    except RunspanError as error:
        from runspan.devtools.wording import inert  # an error may quote a file or a server

        print(f"runspan: {inert(error)}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under `| head`; this keeps the flush at exit quiet too
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        return 130
    return status
