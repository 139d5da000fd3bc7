"""Each peer is really at work without runspan, so the other tests compare with something."""

import pytest

from tests.peers.outcomes import names
from tests.peers.setups import PEERS

each_peer = pytest.mark.parametrize("case", [(peer,) for peer in PEERS], ids="+".join)


@each_peer
def test_the_peer_exports_its_spans_and_usage(peer, alone):
    assert {"request", "thread job", "pool job", *PEERS[peer].shows} <= set(names(alone.peer_spans))
    assert [span.tokens for span in alone.peer_spans if span.tokens] == [120] * PEERS[peer].sees
    assert not any(span.is_ours for span in alone.spans)
    assert not alone.complaints


@pytest.mark.parametrize("case", [("nobody",), ("threading",), ("sentry",)], ids="+".join)
def test_a_threading_integration_carries_the_trace(peer, alone):
    carried = {"thread job", "pool job"} & set(names(alone.in_trace_of("request")))
    assert len(carried) == (0 if peer == "nobody" else 2)


@pytest.mark.parametrize("case", [("logging",), ("opentelemetry-instrument",)], ids="+".join)
def test_the_logging_instrumentor_marks_records(alone):
    assert alone.report["logged_trace_id"] == alone.span("request").trace_id
