"""Either side may take its patches off first, whichever was put on first."""

import pytest

from tests.peers.outcomes import names
from tests.peers.setups import PEERS, in_both_orders

pytestmark = pytest.mark.parametrize(
    "case",
    [case for name, peer in PEERS.items() if peer.undoes for case in in_both_orders(name)],
    ids="+".join,
)


@pytest.fixture
def undone(outcomes, peer):
    """The application without runspan, once the peer has been undone."""
    return outcomes(peer, *PEERS[peer].steps, "undo-peer", "work")[0]


def our_calls(outcome):
    return [span for span in outcome.spans if span.is_ours and span.name.startswith("chat")]


def assert_both_are_gone(outcome, undone):
    assert not our_calls(outcome)
    assert outcome.report["refusal"] is None
    assert set(names(outcome.peer_spans)) == set(names(undone.peer_spans))
    assert outcome.complaints <= undone.complaints


def test_runspan_works_on_when_the_peer_is_undone(outcomes, case, undone):
    left, neither = outcomes(*case, "undo-peer", "work", "undo-runspan", "work")
    assert left.report["results"] == undone.report["results"]
    assert left.report["refusal"] == "RunLimitExceeded"
    assert [span.tokens for span in our_calls(left)] == [120] * 7
    answer = left.report["runs"]["answer"]
    assert (answer["tokens"], answer["spans"].count("execute_tool job")) == (480, 2)
    assert names(left.peer_spans) == names(undone.peer_spans)
    assert_both_are_gone(neither, undone)


def test_the_peer_works_on_when_runspan_is_undone(outcomes, case, alone, undone):
    left, neither = outcomes(*case, "undo-runspan", "work", "undo-peer", "work")
    assert left.report["results"][0][0] == alone.report["results"][0][0]
    assert not our_calls(left)
    assert not names(alone.in_trace_of("request")) - names(left.in_trace_of("request"))
    assert bool(left.report["logged_trace_id"]) == bool(alone.report["logged_trace_id"])
    counted = [span for span in left.in_trace_of("chores") if span.tokens]
    assert names(counted) == names(span for span in alone.in_trace_of("chores") if span.tokens)
    assert_both_are_gone(neither, undone)
