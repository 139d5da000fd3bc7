"""`runspan ui`. It is defined a layer down, where `python -m runspan.devtools` can reach it too."""

import argparse

from runspan.cli.reading import opened
from runspan.devtools.web.command import configure, serve

__all__ = ["configure", "main"]


def main(arguments: argparse.Namespace) -> int:
    with opened(arguments.source, may_be_empty=True) as source:
        serve(source, arguments)
    return 0
