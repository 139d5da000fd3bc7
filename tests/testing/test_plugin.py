import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

import runspan
from runspan import Agent
from runspan.testing import AssertingTracer, ScriptedLLM
from tests.support.model_server import USAGE
from tests.support.secrets import OPENAI_KEY


def search(query: str = ""):
    return query


def book():
    raise OSError("sold out")


def act(*tools, model="gpt-4o-mini", usage=USAGE, **arguments):
    script = [*[ScriptedLLM.tool_call(tool, arguments) for tool in tools], "Done"]
    agent = Agent("a", ScriptedLLM(script, model=model, usage=usage), tools=[search, book])
    return agent.run("go", result_format="object").run


def test_tools_and_their_order(runspan_tracer):
    act("search", "no_such_tool", "search", "book")
    runspan_tracer.assert_tools_called("search", "search", "book")
    runspan_tracer.assert_tools_called("search", "book", exact=False)
    with pytest.raises(AssertionError, match=r"these ran: \['search', 'search', 'book'\]"):
        runspan_tracer.assert_tools_called("search", "book")
    with pytest.raises(AssertionError):
        runspan_tracer.assert_tools_called("book", "search", exact=False)


def test_an_assertion_on_one_run_includes_its_nested_runs_alone(runspan_tracer):
    act("book")
    with runspan.run("outer") as run, runspan.run("middle"):
        act("search")
    runspan_tracer.assert_tools_called("search", run=run)
    runspan_tracer.assert_no_failed_step(run=run)
    with pytest.raises(AssertionError, match="1 failed: execute_tool book: 'sold out'"):
        runspan_tracer.assert_no_failed_step()


def test_budgets_cover_plain_sdk_calls(runspan_tracer, model_server):
    act()
    model_server.openai().chat.completions.create(model="gpt-4o-mini", messages=[])
    runspan_tracer.assert_within_budget(max_tokens=240, max_cost_usd=0.000054)
    with pytest.raises(AssertionError, match="240 tokens were used, over the budget of 239"):
        runspan_tracer.assert_within_budget(max_tokens=239)
    with pytest.raises(AssertionError, match=r"\$0.000054 was spent"):
        runspan_tracer.assert_within_budget(max_cost_usd=0.00005)


@pytest.mark.parametrize(
    ("options", "message"), [({"usage": None}, "no usage"), ({"model": "ours"}, "no price")]
)
def test_an_unknown_figure_fails_a_budget(runspan_tracer, options, message):
    act(**options)
    with pytest.raises(AssertionError, match=message):
        runspan_tracer.assert_within_budget(max_cost_usd=1)


@pytest.mark.parametrize("secret", ["open sesame", 'say "when"', "a phrase that is long " * 20])
def test_a_leak_is_found_even_escaped_or_cut_and_never_repeated(runspan_tracer, secret):
    act("search", query=OPENAI_KEY)
    runspan_tracer.assert_not_leaked(OPENAI_KEY)
    runspan_tracer.assert_not_leaked(secret)
    with runspan.step("note", text=secret):
        pass
    with pytest.raises(AssertionError, match=r"^the secret is in runspan\.fields of a note$"):
        runspan_tracer.assert_not_leaked(secret)


def test_no_assertion_passes_for_want_of_records(runspan_tracer):
    act()
    runspan_tracer.clear()
    with pytest.raises(AssertionError, match="nothing was recorded"):
        runspan_tracer.assert_no_failed_step()
    runspan.init(exporters=[])
    with pytest.raises(AssertionError, match="replaced this tracer"):
        runspan_tracer.assert_not_leaked("anything")


def test_the_applications_tracer_comes_back(tracer):
    with AssertingTracer() as inner:
        act()
    act("search")
    assert (len(inner.events), len(tracer.events)) == (1, 3)


def test_a_script_that_runs_out_says_so():
    with pytest.raises(AssertionError, match="no reply for call 1: its script holds 0"):
        asyncio.run(ScriptedLLM([]).chat([]))


SUITE = """
import sys, threading
import pytest

START = threading.Thread.start

def test_before():
    assert "opentelemetry" not in sys.modules

@pytest.fixture
def runspan_tracer_options():
    return {"extra_secret_keys": ["city"]}

@pytest.mark.parametrize("expected", ["passes", "fails"])
def test_agent(runspan_tracer, expected):
    import runspan
    with runspan.run(expected):
        runspan.tool(lambda city: "\\x1b[2Jsunny", name="weather")("Os" + "lo")
    assert expected == "passes"

def test_after():
    assert threading.Thread.start is START
"""


def test_in_a_users_suite_only_a_failing_test_shows_its_tree():
    Path("test_theirs.py").write_text(SUITE)
    # Loading by entry point is shown by the tests above; other plugins would only slow this one.
    command = [sys.executable, "-m", "pytest", "-q", "-rA", "-p", "runspan.testing.plugin"]
    environment = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONUTF8": "1"}
    output = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in output
    assert "agent fails" in output and "No findings." in output
    assert "tool weather" in output and "city=***" in output
    assert "agent passes" not in output and "\x1b" not in output
