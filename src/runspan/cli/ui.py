"""`runspan ui`. It is defined a layer down, where `python -m runspan.devtools` can reach it too."""

from runspan.devtools.web.command import configure, main

__all__ = ["configure", "main"]
