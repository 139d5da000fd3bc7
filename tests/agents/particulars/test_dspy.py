import pytest

pytest.importorskip("dspy")

import dspy

import runspan
from tests.agents.scene import ANSWER, QUESTION
from tests.agents.scenes.dspy import Agents
from tests.support import programs
from tests.support.agent_scene import limited

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def agents(model_server):
    agents = Agents(f"{model_server.url}/v1")
    with dspy.context(lm=agents.model(), adapter=dspy.ChatAdapter()):
        model_server.replies(agents.writes(reasoning="So", plan="So", answer=ANSWER))
        yield agents


class Rag(dspy.Module):
    def __init__(self):
        self.search = dspy.Retrieve(k=1)
        self.respond = dspy.ChainOfThought("context, question -> answer")

    def forward(self, question):
        with dspy.context(rm=lambda query, k: [dspy.Example(long_text="A private note")]):
            return self.respond(context=self.search(question).passages[0], question=question)


def test_a_program_is_one_run_and_its_documents_stay_out(agents, spans):
    Rag().deepcopy()(QUESTION)
    assert spans.outline() == ["invoke_agent Rag", "  retrieval", "  chat gpt-4o-mini"]
    get = spans.all[-1].attributes.get
    assert (get("runspan.run.query"), get("runspan.run.reply")) == (QUESTION, ANSWER)
    assert "private note" not in repr(spans.all)


def test_a_lone_predictor_is_a_run_whose_query_is_its_question(agents, spans):
    dspy.ChainOfThought("context, question -> answer")(context="A note", question=QUESTION)
    assert spans.outline() == ["invoke_agent ChainOfThought", "  chat gpt-4o-mini"]
    assert spans.all[-1].attributes["runspan.run.query"] == QUESTION


def test_a_limit_stops_an_evaluation(agents, spans, model_server):
    examples = [dspy.Example(question=QUESTION).with_inputs("question")] * 4
    evaluate = dspy.Evaluate(devset=examples, metric=lambda *_: 1, num_threads=2)
    with limited(max_llm_calls=2), pytest.raises(runspan.RunLimitExceeded):
        evaluate(Rag())
    assert len(model_server.requests) == 2
    assert evaluate(Rag()).score == 100


def test_giving_the_answer_is_no_tool_call(model_server, spans):
    agents = Agents(f"{model_server.url}/v1")
    model_server.replies(*agents.answers(ANSWER))
    with limited(max_tool_calls=0):
        assert agents.ask("sync", []) == ANSWER


def test_a_saved_program_loads_and_is_traced(agents, spans):
    Rag().save("saved", save_program=True)
    assert dspy.load("saved", allow_pickle=True)(QUESTION).answer == ANSWER
    assert spans.outline()[0] == "invoke_agent Rag"


def test_no_more_of_dspy_is_loaded_and_nothing_is_warned_of():
    program = """
        import sys
        {}
        import dspy
        dspy.Predict, dspy.LM
        print(sorted(name for name in sys.modules if name.startswith("dspy")))
    """
    traced = programs.run(program.format("import runspan; runspan.init()"))
    assert traced.stdout == programs.run(program.format("")).stdout
    assert "runspan" not in traced.stderr
