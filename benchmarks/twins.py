"""Measures what tracing adds to a call, in a way that holds still on a noisy machine.

The process forks before tracing is switched on. The bare and the traced twin then run short
batches in turn, with the flush inside the timing, and low quantiles of CPU time are compared.
"""

import os
import statistics
import struct
import time
import traceback


class _Twin:
    def __init__(self, make_call, switch_on):
        orders, self._orders = os.pipe()
        self._results, results = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                _serve(make_call, switch_on, orders, results)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(0)
        os.close(orders)
        os.close(results)

    def batch(self, calls):
        os.write(self._orders, struct.pack("i", calls))
        return struct.unpack("d", os.read(self._results, 8))[0]

    def stop(self):
        os.write(self._orders, struct.pack("i", 0))
        os.waitpid(self._pid, 0)


def _serve(make_call, switch_on, orders, results):
    flush = switch_on()
    call = make_call()
    while calls := struct.unpack("i", os.read(orders, 4))[0]:
        started = time.process_time()
        for _ in range(calls):
            call()
        flush()
        os.write(results, struct.pack("d", (time.process_time() - started) / calls * 1e6))


def compare(make_call, switch_on, *, calls, batches):
    """CPU microseconds of the bare call and added to it, and how many traced calls were made."""
    twins = [_Twin(make_call, lambda: lambda: None), _Twin(make_call, switch_on)]
    rounds = [[twin.batch(calls) for twin in twins] for _ in range(batches + 2)][2:]
    for twin in twins:
        twin.stop()
    bare, traced = (low_quantile(times) for times in zip(*rounds, strict=True))
    return {"bare": bare, "added": traced - bare, "calls": calls * (batches + 2)}


def low_quantile(times):
    return statistics.quantiles(times, n=5, method="inclusive")[0]
