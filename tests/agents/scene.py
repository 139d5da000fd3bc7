"""What the suite asks of each framework: a few small agents, written as its users write them."""

from typing import ClassVar

from tests.support.agent_scene import calls, says

MODEL = "gpt-4o-mini"
QUESTION = "What is the weather in Oslo?"
INSTRUCTIONS = "Answer as a lighthouse keeper would."
ANSWER = "Sunny all day"
SESSION = "session-7"


class Scene:
    """A subclass is named `Agents`, in a module of `scenes` that is named for its framework.

    Each method builds its agents anew on the model `MODEL` at `self.url`, with `INSTRUCTIONS`, asks
    `QUESTION`, and returns the answer's text. `tools` are plain functions with docstrings.
    """

    ways: ClassVar = ("sync", "async", "streamed")
    """Those that the framework has. A scene may add its own, such as "streamed async"."""
    has_sessions = True
    names_agents = True
    """False where an agent cannot be given a name."""
    own_tools: ClassVar = ()
    """Those that the framework adds and calls by itself, such as one for the final answer."""

    def __init__(self, url):
        self.url = url

    def calls(self, tool, arguments):
        """The model's reply that asks for a tool."""
        return calls(tool, arguments)

    def answers(self, text):
        """The model's replies that end an agent's work."""
        return [says(text)]

    def for_example(self):
        """The replies for the framework's file in examples/frameworks, which prints `ANSWER`."""
        return [self.calls("weather", {"city": "Oslo"}), *self.answers(ANSWER)]

    def ask(self, way, tools):
        """Of the agent "forecaster", in the session `SESSION`."""
        raise NotImplementedError

    teams: ClassVar = {}
    """By name, each a function of the scene and the tools, for a team, a workflow or a sub-agent.

    It gives the model's replies and a function that runs "manager", within which "forecaster"
    calls `weather` for Oslo once and answers.
    """
    whole_result = None
    """A method that asks an agent, and returns a result that holds the whole conversation."""
    retrieve = None
    """A method that finds two documents for `QUESTION`, where the framework has retrievers."""
    own_tracing = None
    """A method that switches on the framework's own spans and prompts, for the global provider."""
    openinference = None
    """A method that switches on OpenInference's instrumentor for it, likewise."""
