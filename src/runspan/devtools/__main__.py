"""`python -m runspan.devtools` is `python -m runspan ui`."""

import runpy
import sys

if __name__ == "__main__":
    sys.argv.insert(1, "ui")
    runpy.run_module("runspan", run_name="__main__")
