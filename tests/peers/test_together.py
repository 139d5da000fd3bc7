"""runspan and a peer in one process, compared with the peer alone."""

from collections import Counter

import pytest

from runspan.devtools import open_text
from tests.peers.application import PROMPT
from tests.peers.outcomes import REPLY, SPENDING, names
from tests.peers.setups import PEERS, SQL, WITHOUT_PROVIDER, in_both_orders
from tests.support.programs import stored_names

COMMAND = "opentelemetry-instrument"
COUNTED_BY = "runspan.counted_by"

AS_SET_UP = [case for peer in PEERS if peer != COMMAND for case in in_both_orders(peer)]
AS_SET_UP += [(COMMAND, "runspan"), (COMMAND, "runspan-by-entry-point")]
STANDING_IN = [
    case
    for peer in WITHOUT_PROVIDER
    for case in in_both_orders(peer, ["peer"], "runspan-with-store")
]
"""The application sets no provider, so runspan stands in for the no-op tracer."""
ALL = AS_SET_UP + STANDING_IN


def cases(among, only=PEERS):
    return pytest.mark.parametrize("case", [c for c in among if c[0] in only], ids="+".join)


def attribute_names(spans):
    keys = [(span.name, key) for span in spans for key in span.attributes]
    return Counter(pair for pair in keys if not SPENDING.search(pair[1]))


@cases(ALL)
def test_the_application_behaves_as_without_runspan(alone, together):
    assert together.report["results"] == alone.report["results"]
    assert together.requests == alone.requests


@cases(ALL)
def test_a_limit_holds(together):
    assert together.report["refusal"] == "RunLimitExceeded"
    assert sum(path == "/chat/completions" for path, _ in together.requests) == 3 + 2 + 1


@cases(ALL)
def test_nothing_more_is_logged(alone, together):
    assert together.complaints <= alone.complaints


@cases(ALL)
def test_a_run_counts_each_call_once(together, outcomes):
    (no_peer,) = outcomes("nobody", "provider", "peer", "runspan", "work")
    for name, calls in {"answer": 4, "loop": 2}.items():
        run = together.report["runs"][name]
        assert (run["tokens"], run["partial"]) == (calls * 120, False)
        assert 0 < run["cost"] == pytest.approx(no_peer.report["runs"][name]["cost"])


@cases(ALL)
def test_the_events_hold_each_call_once(together):
    events = together.report["events"]
    calls = [event for event in events if event["type"] == "llm_call"]
    assert [(call["usage"] or {}).get("total_tokens") for call in calls] == [120] * 7
    assert sum(event["type"] == "tool_call" for event in events) == 3


@cases(ALL)
def test_the_backend_counts_each_call_once(together):
    counted = [span for span in together.spans if span.tokens]
    assert [span.tokens for span in counted] == [120] * 7, names(counted)


@cases(ALL)
def test_the_export_is_read_back_with_each_call_once(together):
    with open_text(together.otlp_json) as source:
        runs = [source.load(run["id"]) for run in together.report["runs"].values()]
        assert [(run.llm_calls, run.total_tokens) for run in runs] == [(4, 480), (2, 240)]
        assert sum(tree.total_tokens or 0 for tree in source.trees()) == 840


@cases(ALL, only=[p for p in PEERS if PEERS[p].sees and not p.startswith(("logfire", "sentry"))])
def test_a_span_that_repeats_our_call_names_ours_and_holds_no_usage(peer, alone, together):
    """Logfire suppresses instrumentation beneath its span, and Sentry's spans are not OTel's."""
    repeating = {span.name for span in alone.peer_spans if span.tokens}
    repeats = [span for span in together.peer_spans if span.name in repeating]
    assert len(repeats) == PEERS[peer].sees
    assert [key for span in repeats for key in span.attributes if SPENDING.search(key)] == []
    ours = {span.span_id for span in together.spans if span.is_ours and span.tokens}
    assert {span.attributes.get(COUNTED_BY) for span in repeats} <= ours
    named = {(span.scope, span.attributes[COUNTED_BY]) for span in repeats}
    assert len(named) == len(repeats), "two calls of one peer name the same call of ours"


@cases(AS_SET_UP)
def test_the_peers_spans_survive_in_their_trace(alone, together):
    lost = names(alone.peer_spans) - names(together.peer_spans)
    assert not lost
    moved = names(alone.in_trace_of("request")) - names(together.in_trace_of("request"))
    assert not moved


@cases(AS_SET_UP)
def test_the_peers_spans_keep_their_attributes(alone, together):
    lost = attribute_names(alone.peer_spans) - attribute_names(together.peer_spans)
    # runspan carries the trace into threads, so a job has a parent that it lacks otherwise.
    for job in ("pool job", "thread job"):
        del lost[job, "langfuse.internal.is_app_root"]
    assert not lost


@cases(AS_SET_UP, only=["sentry", "sentry-and-provider"])
def test_sentry_keeps_its_usage(together):
    assert sum(span.tokens for span in together.sentry_spans) == 6 * 120


@cases(ALL, only=[*WITHOUT_PROVIDER, COMMAND])
def test_the_peers_spans_are_among_the_runs_own(peer, together):
    # A framework's agent is a nested run, which keeps its spans itself.
    expected = {"thread job", "pool job", *PEERS[peer].shows * (peer != "pydantic-ai")}
    assert expected <= set(together.report["runs"]["answer"]["spans"])


@cases(ALL, only=["sqlalchemy", COMMAND])
def test_sql_is_beneath_its_tool(together):
    tool = together.span("execute_tool look_up")
    assert SQL in names(span for span in together.peer_spans if span.parent_id == tool.span_id)


@cases(ALL, only=["logging", COMMAND])
def test_a_log_record_has_the_runs_trace_id(together):
    trace_id = together.span("invoke_agent answer").trace_id
    assert together.report["logged_trace_id"] == trace_id
    assert together.report["runs"]["answer"]["trace_id"] == trace_id


@cases(STANDING_IN)
def test_standing_in_leaves_the_global_provider_unset(together):
    assert not together.report["has_provider"]


@cases(STANDING_IN)
def test_standing_in_records_spans_in_runs_and_genai_spans_and_no_others(alone, together):
    outside = alone.in_trace_of("chores")
    expected = names(alone.peer_spans) - names(span for span in outside if not span.is_genai)
    del expected["request"]
    assert names(together.peer_spans) == expected
    assert not expected - Counter(stored_names(together.folder / ".runspan/spans.db"))


@cases(STANDING_IN, only=[peer for peer in PEERS if PEERS[peer].sees])
def test_standing_in_records_no_prompt_or_reply(peer, together):
    assert set(PEERS[peer].shows) <= set(names(together.peer_spans))
    stored = b"".join(file.read_bytes() for file in together.folder.glob(".runspan/spans.db*"))
    for record in together.otlp_json, str(together.report["events"]), str(stored):
        assert [text for text in (PROMPT, REPLY) if text in record] == []


@pytest.mark.parametrize("name", ["openinference", "openllmetry", "pydantic-ai"])
def test_standing_in_keeps_content_when_asked_to(outcomes, name):
    """These are the peers that record content by default."""
    (together,) = outcomes(name, "runspan-with-content", "peer", "work")
    recorded = str([span.attributes for span in together.peer_spans])
    assert PROMPT in recorded and REPLY in recorded
