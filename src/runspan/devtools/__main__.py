"""`python -m runspan.devtools` is `runspan ui`."""

import argparse

from runspan.devtools.web import command
from runspan.guard import RunspanError

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="python -m runspan.devtools", description="Read runs in a local web page."
    )
    command.configure(parser)
    try:
        command.main(parser.parse_args())
    except RunspanError as error:
        parser.exit(1, f"runspan: {error}\n")
