"""Python imports this as it starts, since `runspan exec` puts this folder first on PYTHONPATH.

Any Python that the program starts reads it too, so it assumes no version and no package.
"""

import os
import sys


def _run_the_one_that_this_hides() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != here]
    this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", this)  # the import under way looks for it


def _start_tracing() -> None:
    try:
        from runspan.bootstrap import Instrumentor

        Instrumentor().instrument()
    except Exception as error:
        reason = error if isinstance(error, ImportError) else type(error).__name__
        print(f"runspan: {sys.executable} runs untraced: {reason}", file=sys.stderr)


if __name__ == "sitecustomize":
    try:
        _run_the_one_that_this_hides()  # first, since it may set up a tracer provider
    finally:
        _start_tracing()
