import asyncio
from functools import partial
from types import SimpleNamespace

import pytest

import runspan
from runspan import Agent, ApprovalDecision, Hook, HookBlocked, HookDecision
from runspan.testing import ScriptedLLM
from tests.support.secrets import PASSWORD


@pytest.fixture
def paid():
    return []


@pytest.fixture
def cashier(paid):
    def pay(amount: int):
        paid.append(amount)
        return "receipt"

    def build(*hooks, reviewer=None):
        llm = ScriptedLLM([ScriptedLLM.tool_call("pay", {"amount": 100}), "All done, then."])
        marked = runspan.tool(pay, requires_confirmation=reviewer is not None)
        return Agent("cashier", llm, tools=[marked], hooks=hooks, reviewer=reviewer)

    return build


def types(agent):
    return " ".join(event["type"] for event in agent.export_trace())


def data(agent, kind):
    return next(event["data"] for event in agent.export_trace() if event["type"] == kind)


def told(agent):
    return agent.llm.requests[-1]["messages"][-1]["content"]


def hook(**methods):
    return SimpleNamespace(**methods)


def test_a_hook_sees_the_whole_run(cashier):
    seen = []

    class Watcher(Hook):
        def on_run_start(self, run):
            seen.append("start")

        def before_model(self, messages):
            seen.append(len(messages))

        async def after_model(self, response):
            await asyncio.sleep(0)
            seen.append(response.finish_reason)

        def before_tool(self, name, parameters):
            seen.append((name, parameters))

        def after_tool(self, name, parameters, result):
            seen.append(result)

        def on_run_end(self, run):
            seen.append("end")

    cashier(Watcher()).run("pay")
    assert seen == ["start", 1, "tool_calls", ("pay", {"amount": 100}), "receipt", 3, "stop", "end"]


def test_a_hook_sees_an_error_and_the_finished_trace():
    seen, error = [], ConnectionError("down")
    watcher = hook(
        on_error=lambda run, error: seen.append(error),
        on_run_end=lambda run: seen.append(run.export_trace()[-1]["type"]),
    )
    with pytest.raises(ConnectionError):
        Agent("a", ScriptedLLM([error]), hooks=[watcher]).run("go", trace=True)
    assert seen == [error, "run_end"]


def test_each_payload_can_be_replaced(cashier, paid):
    note = {"role": "system", "content": "Be kind."}
    agent = cashier(
        hook(
            before_model=lambda messages: HookDecision.replace([note, *messages]),
            after_model=lambda response: HookDecision.replace(response.content.upper()),
            before_tool=lambda name, parameters: HookDecision.replace({"amount": 5}),
            after_tool=lambda name, parameters, result: HookDecision.replace("hidden"),
        ),
        hook(before_tool=lambda _, given: HookDecision.replace({"amount": given["amount"] + 1})),
    )
    assert agent.run("pay", trace=True) == "ALL DONE, THEN."
    assert (paid, told(agent)) == ([6], "hidden")
    assert agent.llm.requests[1]["messages"].count(note) == 1
    assert data(agent, "tool_call")["arguments"] == '{"amount":6}'
    assert "receipt" not in str(agent.export_trace())


@pytest.mark.parametrize("answer", [HookDecision.block("too much"), False])
def test_a_blocked_tool_never_runs_and_the_model_is_told(cashier, paid, answer):
    agent = cashier(hook(before_tool=lambda *_: answer))
    agent.run("pay", trace=True)
    assert paid == []
    assert told(agent).startswith("Error: blocked by SimpleNamespace: ")
    assert "model_request tool_call hook_decision hook_block error model_request" in types(agent)
    assert data(agent, "hook_block")["phase"] == "before_tool_call"
    assert agent.last_run.events[-2]["status"] == "denied"


def test_a_blocked_result_reaches_neither_the_model_nor_the_trace(cashier):
    agent = cashier(hook(after_tool=lambda *_: HookDecision.block("private")))
    agent.run("pay", trace=True)
    assert "receipt" not in told(agent) + str(agent.export_trace())
    assert agent.last_run.events[-2]["status"] == "withheld"


@pytest.mark.parametrize(("method", "calls"), [("before_model", 0), ("after_model", 1)])
def test_a_blocked_model_call_ends_the_run_and_streams_nothing(method, calls):
    blocker = hook(**{method: lambda _: HookDecision.block("off topic")})
    agent = Agent("a", ScriptedLLM(["A forbidden reply"]), hooks=[blocker])
    with pytest.raises(HookBlocked, match="off topic"):
        next(agent.run("go", stream=True, trace=True))
    assert agent.llm.calls == calls
    assert types(agent).endswith("hook_decision hook_block error run_end")
    assert data(agent, "run_end")["stage"] == "hook"


@pytest.mark.contains_errors
def test_a_failing_hook_changes_nothing_and_later_hooks_run(cashier, paid, caplog):
    def spoil(*arguments):
        if isinstance(arguments[-1], list | dict):
            arguments[-1].clear()
        raise RuntimeError("broken")

    methods = [name for name in vars(Hook) if not name.startswith("_")]
    seen = []
    agent = cashier(hook(**dict.fromkeys(methods, spoil)), hook(before_model=seen.append))
    assert agent.run("pay", trace=True) == "All done, then."
    assert (paid, list(map(len, seen))) == ([100], [1, 3])
    assert data(agent, "hook_decision")["action"] == "error"
    assert "before_tool failed" in caplog.text


def test_a_replacement_of_the_wrong_kind_does_not_let_the_original_through(cashier, paid):
    with pytest.raises(TypeError, match="must be a dict"):
        cashier(hook(before_tool=lambda *_: HookDecision.replace("5"))).run("pay")
    assert paid == []


@pytest.mark.parametrize(
    "given", [print, Hook, hook(before_tool_call=print), hook(on_run_end=asyncio.sleep)]
)
def test_a_hook_that_would_never_be_called_is_refused(cashier, given):
    with pytest.raises(TypeError, match=r"is no hook|cannot be async"):
        cashier(given)


@pytest.mark.parametrize(
    ("answer", "amounts", "events"),
    [
        (True, [100], "approval_approve tool_result"),
        (ApprovalDecision.approve(), [100], "approval_approve tool_result"),
        (ApprovalDecision.edit({"amount": 10}), [10], "approval_edit tool_result"),
        (ApprovalDecision.edit({"amount": "lots"}), [], "approval_edit error"),
        (ApprovalDecision.reject("no"), [], "approval_reject error"),
        (False, [], "approval_reject error"),
        (None, [], "approval_reject error"),
        ("no", [], "approval_reject error"),
    ],
)
def test_a_marked_tool_runs_only_on_a_clear_yes(cashier, paid, answer, amounts, events):
    agent = cashier(reviewer=lambda request: answer)
    agent.run("pay", trace=True)
    assert paid == amounts
    assert f"tool_call approval_required {events} model_request" in types(agent)


def test_an_async_reviewer_gets_the_request_and_is_named_in_the_trace(cashier, paid):
    asked = []

    async def reviewer(request):
        asked.append(request)
        return ApprovalDecision.reject("over budget", reviewer_id="finance")

    agent = cashier(reviewer=reviewer)
    asyncio.run(agent.arun("pay", trace=True))
    (request,) = asked
    assert (request.tool_name, request.arguments) == ("pay", {"amount": 100})
    assert data(agent, "approval_reject") == {
        "request_id": request.request_id,
        "phase": "before_tool_call",
        "tool_name": "pay",
        "tool_call_id": "call_1",
        "reason": "over budget",
        "reviewer_id": "finance",
    }
    assert told(agent) == "Error: rejected by the reviewer: over budget"
    assert agent.last_run.events[-2]["status"] == "rejected"


@pytest.mark.contains_errors
def test_a_failing_reviewer_rejects(cashier, paid):
    assert cashier(reviewer=lambda request: 1 / 0).run("pay") == "All done, then."
    assert paid == []


@pytest.mark.parametrize("wrap", [lambda function: function, partial, runspan.tool])
def test_a_marked_tool_needs_a_reviewer_however_it_is_wrapped(wrap):
    @runspan.tool(requires_confirmation=True)
    def erase(): ...

    with pytest.raises(ValueError, match="'erase' requires confirmation"):
        Agent("a", ScriptedLLM(), tools=[wrap(erase)])


@pytest.mark.parametrize("by_hook", [False, True])
def test_a_reason_that_quotes_a_secret_argument_is_masked(by_hook):
    @runspan.tool(requires_confirmation=True)
    def log_in(password: str): ...

    def reviewer(request):
        return ApprovalDecision.reject(f"{request.arguments['password']} is too weak")

    llm = ScriptedLLM([ScriptedLLM.tool_call("log_in", {"password": PASSWORD}), "Sorry"])
    strict = hook(
        before_tool=lambda _, given: HookDecision.block(f"{given['password']} is too weak")
    )
    agent = Agent("a", llm, tools=[log_in], reviewer=reviewer, hooks=[strict] * by_hook)
    agent.run("go", trace=True)
    assert "is too weak" in str(agent.export_trace())
    assert PASSWORD not in str(agent.export_trace())
