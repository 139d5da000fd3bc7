"""A model server that bills, and the checks that every store of budgets must pass."""

import asyncio
import json
import threading
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import runspan
from runspan import Budget, RunLimitExceeded, RunLimits
from runspan.budget import books, shared
from runspan.budget.orders import Account, Balance, Read, Reserve, Settle
from runspan.cli.main import main
from tests.support.forms import GPT
from tests.support.model_server import Reply, chat_completion, chat_stream

CALL_COST = 0.000027  # the fake's 100 tokens in and 20 out
_accounts = iter(range(10**9))


def under(*budgets, **limits):
    return runspan.run("request", limits=RunLimits(budgets=budgets, **limits))


class Slow:
    """A reply that takes a while. `most_at_once` is how many requests it has held together."""

    def __init__(self, seconds=0.05):
        self.seconds, self._lock, self._now, self.most_at_once = seconds, threading.Lock(), 0, 0

    def __call__(self, _request):
        with self._lock:
            self._now += 1
            self.most_at_once = max(self.most_at_once, self._now)
        time.sleep(self.seconds)
        with self._lock:
            self._now -= 1
        return chat_completion()


class EveryStore:
    """A subclass has the fixture `url`, for a store that is empty."""

    @pytest.fixture
    def ask(self, model_server):
        client = model_server.openai()
        return lambda **options: client.chat.completions.create(**GPT | options)

    @pytest.mark.parametrize(
        ("limit", "allowed", "used"),
        [("max_llm_calls", 3, 3), ("max_tokens", 300, 360), ("max_cost_usd", 6e-05, 8.1e-05)],
    )
    def test_runs_share_it_until_it_refuses(self, url, model_server, ask, limit, allowed, used):
        with pytest.raises(RunLimitExceeded) as raised:
            for _ in range(9):
                with under(daily := Budget("user:7", per="day", url=url, **{limit: allowed})):
                    ask()

        refusal, use = raised.value, daily.used()
        assert (refusal.limit, refusal.allowed, refusal.used) == (limit, allowed, used)
        assert (refusal.budget, refusal.resets_at) == ("user:7", use.resets_at)
        assert f"budget 'user:7' hit its limit {limit}=" in str(refusal)
        assert f"resets at {use.resets_at:%Y-%m-%d} 00:00 UTC" in str(refusal)
        assert (use[:4], len(model_server.requests)) == ((8.1e-05, 360, 3, False), 3)

    def test_a_call_counts_in_all_of_its_budgets_or_in_none(self, url, ask, tmp_path):
        user, tenant = Budget("user", url=url), Budget("tenant", max_llm_calls=1, url=url)
        elsewhere = Budget("service", url=f"sqlite:///{tmp_path}/other.db")
        with pytest.raises(RunLimitExceeded, match=r"'tenant' .* never resets"):
            with under(tenant, user), under(elsewhere, user):
                ask()
                ask()
        assert [each.used()[:4] for each in (user, tenant, elsewhere)] == [
            (CALL_COST, 120, 1, False)
        ] * 3

    @pytest.mark.parametrize(
        ("per", "resets"),
        [("hour", (2040, 2, 29, 23)), ("day", (2040, 3, 1)), ("month", (2040, 3, 1))],
    )
    def test_it_starts_afresh_in_each_period(self, url, ask, monkeypatch, per, resets):
        now = datetime(2040, 2, 29, 22, 59, 59, tzinfo=UTC).timestamp()
        monkeypatch.setattr(shared, "time", type("Clock", (), {"time": lambda: now}))
        with under(budget := Budget("user", max_llm_calls=1, per=per, url=url)):
            ask()
            assert budget.used().resets_at == datetime(*resets, tzinfo=UTC)
            now = budget.used().resets_at.timestamp() - 1
            with pytest.raises(RunLimitExceeded):
                ask()
            now += 1
            ask()

    def test_a_key_is_only_text(self, url, ask, capsys):
        keys = ["a'; DROP TABLE accounts;--", "*", "{a}\r\nFLUSHALL", "a/b", "ø😀\0", "\ud800"]
        keys += ["\\ud800", "\x1b[2J", "A", "a"]
        for key in keys:
            with under(Budget(key, max_llm_calls=1, url=url)):
                ask()
        assert [Budget(key, url=url).used().llm_calls for key in keys] == [1] * len(keys)
        assert main(["budgets", url]) == 0
        assert "\x1b[2J" not in (printed := capsys.readouterr().out) and "DROP TABLE" in printed

    def test_the_command_lists_them(self, url, ask, capsys):
        with under(Budget("user:7", max_cost_usd=5, per="month", url=url), Budget("all", url=url)):
            ask()
        assert main(["budgets", url, "--json"]) == 0
        rows = {row.pop("key"): row for row in json.loads(capsys.readouterr().out)}
        assert rows.keys() == {"user:7", "all"}
        assert [rows["user:7"][name] for name in ("cost_usd", "max_cost_usd")] == [CALL_COST, 5]
        assert (rows["all"]["llm_calls"], rows["all"]["resets_at"]) == (1, None)

    def test_parallel_calls_pass_as_if_one_at_a_time(self, url, model_server):
        model_server.replies(Slow(0.01))
        budget = Budget("user", max_cost_usd=4.5 * CALL_COST, url=url)

        async def request(client):
            with under(budget):
                return await client.chat.completions.create(**GPT)

        async def burst():
            client = model_server.openai(asynchronous=True)
            return await asyncio.gather(*map(request, [client] * 30), return_exceptions=True)

        refused = [isinstance(each, RunLimitExceeded) for each in asyncio.run(burst())]
        assert (refused.count(False), len(model_server.requests)) == (5, 5)
        assert budget.used()[1:4] == (600, 5, False)

    def test_calls_that_a_runs_own_limit_refuses_never_count_here(self, url, model_server):
        budget = Budget("all", max_llm_calls=3, url=url)
        create = model_server.openai(asynchronous=True).chat.completions.create

        async def request(calls):
            with under(budget, max_llm_calls=1):
                made = [create(**GPT) for _ in range(calls)]
                return await asyncio.gather(*made, return_exceptions=True)

        async def both():
            return await asyncio.gather(request(20), request(1))

        _, (reply,) = asyncio.run(both())
        assert (reply.usage.total_tokens, budget.used().llm_calls) == (120, 2)

    def test_a_failed_call_costs_nothing_and_an_uncounted_one_is_estimated(
        self, url, model_server, ask
    ):
        model_server.replies(Reply({}, 500), chat_stream(usage=None))
        with under(budget := Budget("user", max_cost_usd=1, url=url)):
            with pytest.raises(openai.APIError):
                ask()
            assert budget.used()[:4] == (0, 0, 1, False)
            list(ask(stream=True, max_tokens=500))
        assert budget.used().partial and 500 < budget.used().tokens < 600

    def test_streams_that_are_left_open_block_nobody(self, url, model_server, ask):
        model_server.replies(chat_stream())
        with under(budget := Budget("user", max_tokens=1000, url=url)), ExitStack() as stack:
            for stream in [stack.enter_context(ask(stream=True)) for _ in range(3)]:
                list(stream)
        assert budget.used()[:4] == (8.1e-05, 360, 3, False)

    def test_an_unpriced_model_is_refused_and_an_emitted_call_counts(self, url, ask, tracer):
        with under(budget := Budget("user", max_cost_usd=1, url=url)):
            with pytest.raises(RunLimitExceeded, match=r"budget 'user' has .* no known price"):
                ask(model="unlisted")
            tracer.emit({"type": "llm_call", "cost_usd": 2, "usage": {"input_tokens": 5}})
            with pytest.raises(RunLimitExceeded):
                ask()
        assert (budget.used().cost_usd, budget.used().llm_calls) == (2, 1)

    @settings(max_examples=40, suppress_health_check=list(HealthCheck))
    @given(
        st.integers(0, 200),
        st.lists(st.tuples(st.booleans(), st.integers(0, 60), st.integers(0, 60)), max_size=30),
    )
    def test_reserving_and_settling_in_any_order(self, url, cap, moves):
        """Whatever the order, the same calls pass as one at a time, and the books add up."""
        store, accounts = books.books_at(url), [Account(f"ever/{next(_accounts)}", None, None, cap)]
        in_flight, admitted = {}, []
        for number, (starts, spends, spare) in enumerate(moves):
            if not starts and in_flight:
                hold = list(in_flight)[spare % len(in_flight)]
                once = f"{accounts[0].name} {hold}"
                store.ask(Settle(hold, accounts, Balance(tokens=in_flight.pop(hold)[0]), once))
                continue
            denial = store.ask(Reserve(str(number), accounts, spends + spare, 0, True))
            spent = sum(admitted) - sum(spends for spends, _ in in_flight.values())
            most = spent + sum(map(sum, in_flight.values()))
            verdict = "pass" if denial is None else "refuse" if denial.is_final else "wait"
            assert verdict == ("refuse" if spent >= cap else "wait" if most >= cap else "pass")
            if denial is None:
                assert sum(admitted) < cap
                in_flight[str(number)] = spends, spare
                admitted.append(spends)
        ((_, balance),) = store.ask(Read(accounts[0]))
        settled = sum(admitted) - sum(spends for spends, _ in in_flight.values())
        assert balance == Balance(len(admitted), settled, 0, len(in_flight))
