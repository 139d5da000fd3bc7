"""Budgets in the local file, and what is the same in any store."""

import asyncio
import pickle
import shutil
import socket
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import runspan
from runspan import Budget, RunLimitExceeded, RunLimits
from runspan.cli.main import main
from runspan.guard import RunspanError
from tests.support import programs
from tests.support.budgets import EveryStore, under
from tests.support.forms import GPT

FORMAT_1 = Path(__file__).with_name("fixtures") / "budgets-1.db"


class TestSqlite(EveryStore):
    @pytest.fixture
    def url(self, tmp_path):
        return f"sqlite:///{tmp_path}/budgets.db"


@pytest.fixture
def ask(model_server):
    return lambda: model_server.openai().chat.completions.create(**GPT)


def test_by_default_it_lies_beside_the_span_store_and_outlasts_the_process(model_server, capsys):
    program = f"""
        import os, openai, runspan
        runspan.init(exporters=[runspan.SpanStore("data/spans.db")])
        os.chdir("/")
        budget = runspan.Budget("user", max_llm_calls=2)
        with runspan.run("request", limits=runspan.RunLimits(budgets=[budget])):
            client = openai.OpenAI(base_url="{model_server.url}/v1", api_key="x")
            client.chat.completions.create(**{GPT})
        os._exit(0)
    """
    programs.run(program), programs.run(program)
    assert "budget 'user' hit its limit" in programs.run(program, status=1).stderr
    assert main(["budgets", "data/budgets.db"]) == 0
    assert " ".join(capsys.readouterr().out.split()).endswith(
        "user ever $0.000054 240 2 of 2 never"
    )


def test_the_variable_names_the_store(monkeypatch, ask, capsys):
    monkeypatch.setenv("RUNSPAN_BUDGET_URL", "sqlite:///elsewhere.db")
    with under(Budget("user")):
        ask()
    assert (Path("elsewhere.db").exists(), main(["budgets"])) == (True, 0)
    assert "user" in capsys.readouterr().out


def test_a_file_of_format_1_opens():
    shutil.copy(FORMAT_1, "old.db")
    assert Budget("tenant:ø", url="sqlite:///old.db").used()[:4] == (5.4e-05, 240, 2, False)


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        ("PRAGMA user_version = 2", "has format 2: upgrade runspan"),
        ("PRAGMA application_id = 1", "not one of budgets"),
        ("BEGIN EXCLUSIVE", "stays locked"),
    ],
)
def test_a_file_that_cannot_be_used_refuses_the_call(model_server, ask, statements, cause):
    shutil.copy(FORMAT_1, "old.db")
    with closing(sqlite3.connect("old.db", isolation_level=None)) as other:
        other.execute(statements)
        with pytest.raises(RunLimitExceeded, match=cause) as raised:
            with under(budget := Budget("user", url="sqlite:///old.db")):
                ask()
        with pytest.raises(RunspanError):
            budget.used()
    assert (raised.value.limit, model_server.requests) == ("budgets", [])
    assert runspan.Tracer().flush()


def test_a_redis_that_is_not_there_refuses_the_call_and_keeps_its_password(model_server, ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        budget = Budget("user", url=f"redis://me:hunter2pass@127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(
            RunLimitExceeded, match=r"cannot be checked.*Connection refused"
        ) as raised:
            with under(budget):
                ask()
    assert "hunter2pass" not in f"{raised.value} {budget!r}"
    assert model_server.requests == []
    assert runspan.Tracer().flush()  # nothing is owed to it


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"key": ""}, "key must be text"),
        ({"key": 7}, "key must be text"),
        ({"key": "k" * 513}, "512"),
        ({"per": "week"}, "per must be"),
        ({"max_cost_usd": -1}, "max_cost_usd must be"),
        ({"max_tokens": 1.5}, "max_tokens must be"),
        ({"url": "postgres://me:hunter2pass@db/x"}, "must start with redis://"),
        ({"url": "redis://me:hunter2pass@db:port"}, "no valid address"),
    ],
)
def test_a_bad_budget_is_refused_by_name(given, words):
    with pytest.raises(ValueError, match=words) as raised:
        Budget(**{"key": "user"} | given)
    assert "hunter2pass" not in str(raised.value)


def test_limits_take_only_a_list_of_budgets_and_can_be_sent_to_another_process():
    with pytest.raises(TypeError, match="a list of Budget"):
        RunLimits(budgets=Budget("user"))
    limits = RunLimits(budgets=[Budget("user", per="day")])
    assert pickle.loads(pickle.dumps(limits)) == limits


def test_the_command_says_that_there_is_no_file(capsys):
    assert main(["budgets"]) == 1
    assert "there is no file of budgets at .runspan/budgets.db" in capsys.readouterr().err


def test_a_locked_file_leaves_the_event_loop_free(model_server):
    shutil.copy(FORMAT_1, "old.db")
    create = model_server.openai(asynchronous=True).chat.completions.create

    async def main(other):
        other.execute("BEGIN IMMEDIATE")
        asyncio.get_running_loop().call_later(0.05, other.rollback)
        return await create(**GPT)

    with closing(sqlite3.connect("old.db", isolation_level=None)) as other:
        with under(budget := Budget("user", url="sqlite:///old.db")):
            asyncio.run(main(other))
    assert budget.used().tokens == 120


def test_the_default_file_stays_where_it_was_first_used(ask, monkeypatch):
    with under(Budget("user", max_llm_calls=1)), pytest.raises(RunLimitExceeded):
        ask()
        monkeypatch.chdir(".runspan")
        ask()
