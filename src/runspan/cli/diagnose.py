"""`runspan diagnose`: says what went wrong in a run, and how to fix it."""

import argparse

from runspan.cli import reading
from runspan.devtools import wording
from runspan.devtools.clients import KEY_VARIABLES, client_from_environment, diagnosed_by
from runspan.devtools.diagnosis import DiagnosisError, diagnose


def configure(parser: argparse.ArgumentParser) -> None:
    reading.add_run_and_source(parser)
    parser.add_argument("--provider", help="send the masked run to this provider's model")
    parser.add_argument("--model", help="the model to ask (default: the provider's own default)")
    parser.add_argument(
        "--no-llm", action="store_true", help="use the findings alone (the default)"
    )


def main(arguments: argparse.Namespace) -> int:
    given, runs = reading.split_targets([arguments.run, arguments.source])
    with reading.opened(given) as source:
        run = source.load(*runs)
    llm, status = None, 0
    try:
        if (arguments.provider or arguments.model) and not arguments.no_llm:
            llm = client_from_environment(arguments.provider, arguments.model)
            if llm is None:
                raise DiagnosisError(f"pass --provider, or set one of {', '.join(KEY_VARIABLES)}")
        verdict = diagnose(run, llm)
    except DiagnosisError as error:
        reading.note(str(error).replace("pass model=", "pass --model"))
        llm, status, verdict = None, 1, diagnose(run)
    if arguments.json:
        findings = [finding.to_dict() for finding in run.findings]
        about = {"run_id": run.run_id, "status": run.status, "model": llm and llm.model}
        reading.print_json(about | verdict.to_dict() | {"findings": findings})
        return status
    from runspan.devtools import terminal

    console = terminal.new_console()
    terminal.print_heading(console, run)
    console.print()
    terminal.print_labelled(
        console, [*wording.verdict_parts(verdict), ("Diagnosed", diagnosed_by(llm))]
    )
    # The findings' own verdict has already told of the first one, and of the run's exception.
    if llm is not None or sum(each.code != "run_exception" for each in run.findings) > 1:
        terminal.print_findings(console, run)
    return status
