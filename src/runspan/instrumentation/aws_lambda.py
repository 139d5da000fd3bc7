"""AWS Lambda, which freezes the process when its runtime asks for the next invocation."""

import functools
import math
import time
from contextlib import suppress
from typing import Any

from runspan import process
from runspan.instrumentation.patching import Integration, Patch

_CLIENT = "awslambdaric.lambda_runtime_client"
_SPARE_SECONDS = 0.2

_times_out_at = math.inf


def _wrap_wait(wait: Any) -> Any:
    @functools.wraps(wait)
    def flush_and_wait(*args: Any, **kwargs: Any) -> Any:
        global _times_out_at
        # The caller has its reply by now, but the function's timeout still runs.
        process.flush(min(process.FLUSH_SECONDS, _times_out_at - time.time() - _SPARE_SECONDS))
        invocation, _times_out_at = wait(*args, **kwargs), math.inf
        with suppress(AttributeError, TypeError, ValueError):
            _times_out_at = int(invocation.deadline_time_in_ms) / 1000
        return invocation

    return flush_and_wait


PATCHES = [Patch(_CLIENT, "LambdaRuntimeClient.wait_next_invocation", _wrap_wait)]
RUNTIME = Integration("awslambdaric", _CLIENT, __name__)
