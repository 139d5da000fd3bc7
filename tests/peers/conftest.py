import contextlib
import fcntl
import os
import pickle

import pytest

from tests.peers.outcomes import run_application
from tests.peers.setups import PEERS

# A developer's own keys would send these spans to a real account.
for variable in [n for n in os.environ if n.startswith(("LANGFUSE_", "LOGFIRE_", "SENTRY_"))]:
    del os.environ[variable]


@pytest.fixture(scope="session")
def outcomes(tmp_path_factory):
    """`outcomes(peer, *steps)` runs the application once, for all tests and xdist workers."""
    base = tmp_path_factory.getbasetemp()
    base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base

    def outcomes(peer, *steps):
        folder = base / "+".join([peer, *steps])
        folder.mkdir(exist_ok=True)
        kept = folder / "outcomes.pickle"
        with contextlib.chdir(folder), open("lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not kept.exists():
                try:
                    result = run_application(peer, steps)
                except AssertionError as failure:
                    result = f"The application failed: {failure}"
                kept.write_bytes(pickle.dumps(result))
        result = pickle.loads(kept.read_bytes())
        if isinstance(result, str):
            pytest.fail(result, pytrace=False)
        return result

    return outcomes


@pytest.fixture
def peer(case):
    return case[0]


@pytest.fixture
def alone(outcomes, peer):
    """The application with the peer, and without runspan."""
    return outcomes(peer, *PEERS[peer].steps, "work")[0]


@pytest.fixture
def together(outcomes, case):
    """The application after the steps of the test's `case`, which is (peer, *steps)."""
    return outcomes(*case, "work")[0]
