"""`python -m runspan.devtools` is `runspan ui`."""

import argparse

from runspan.devtools.sources.opening import open_source
from runspan.devtools.web import command
from runspan.devtools.wording import inert
from runspan.guard import RunspanError

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m runspan.devtools", description="Read runs in a local web page."
    )
    command.configure(parser)
    arguments = parser.parse_args()
    try:
        with open_source(arguments.source) as source:
            command.serve(source, arguments)
    except RunspanError as error:
        parser.exit(1, f"runspan: {inert(str(error))}\n")
