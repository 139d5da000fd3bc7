"""Random ids, from a generator that is not the application's."""

import random

from runspan import process

# Seeded from the OS. The shared generator repeats after random.seed(0), and is the user's.
entropy = random.Random()
process.around_fork(child=entropy.seed)


def new_trace_id() -> int:
    return entropy.getrandbits(128) or 1


def new_span_id() -> int:
    return entropy.getrandbits(64) or 1
