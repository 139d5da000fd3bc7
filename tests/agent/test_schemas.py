import enum
import threading
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import pytest
from pydantic import Field

import runspan
from runspan import Agent
from runspan.testing import ScriptedLLM


def offer(function, **arguments):
    """The tool as the model is shown it, and what the model hears after calling it."""
    name = getattr(function, "tool_name", None) or getattr(function, "func", function).__name__
    llm = ScriptedLLM([ScriptedLLM.tool_call(name, arguments), "Done"])
    Agent("a", llm, tools=[function]).run("go")
    return llm.requests[0]["tools"][0]["function"], llm.requests[1]["messages"][-1]["content"]


def test_a_schema_comes_from_the_signature_and_docstring():
    def forecast(
        city: "str", days: Annotated[int, "How far ahead"] = 1, unit: Literal["C", "F"] = "C"
    ):
        """Look up the weather.

        Args:
            city (str): Its name,
                note: in English.
            unit: Of temperature.

        Returns:
            city: As the service spells it.
        """

    assert offer(forecast)[0] == {
        "name": "forecast",
        "description": "Look up the weather.",
        "parameters": {
            "type": "object",
            "additionalProperties": False,
            "required": ["city"],
            "properties": {
                "city": {"type": "string", "description": "Its name, note: in English."},
                "days": {"type": "integer", "default": 1, "description": "How far ahead"},
                "unit": {
                    "type": "string",
                    "enum": ["C", "F"],
                    "default": "C",
                    "description": "Of temperature.",
                },
            },
        },
    }


def test_sphinx_docstrings_are_read():
    def find(query):
        """Search.

        :param str query: What to
            look for.
        :returns: Hits.
        """

    shown = offer(find)[0]
    assert shown["description"] == "Search."
    assert shown["parameters"]["properties"] == {"query": {"description": "What to look for."}}


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Point:
    x: int


def test_arguments_become_the_annotated_types_whatever_their_names():
    def draw(json: Point, /, model_config: Colour, _size: int | None = None, **rest):
        return [json, model_config.name, _size, rest]

    heard = offer(draw, json={"x": "1"}, model_config="red", _size=2, more=3)[1]
    assert heard == '[{"x":1},"RED",2,{"more":3}]'


@pytest.mark.parametrize("wrap", [lambda function: function, runspan.tool])
def test_what_a_partial_fixes_is_not_the_models_to_set(wrap):
    def orders(user: str, **filters):
        """List orders."""
        return user

    mine = wrap(partial(orders, user="me"))
    shown, heard = offer(mine)
    assert (shown["description"], shown["parameters"]["properties"]) == ("List orders.", {})
    assert heard == "me"
    assert offer(mine, user="other")[1] == "Error: user: Extra inputs are not permitted"


def test_a_default_given_by_a_field_reaches_the_tool_as_its_value():
    def search(limit: int = Field(3, gt=0), seen: list = Field(default_factory=list)):  # noqa: B008
        return [limit, seen]

    assert offer(search)[1] == "[3,[]]"


def test_the_decorator_may_name_and_describe():
    shown, heard = offer(runspan.tool(lambda n: -n, name="negate", description="Flips."), n=1)
    assert (shown["name"], shown["description"], heard) == ("negate", "Flips.", "-1")


def takes_a_thread(thread: threading.Thread): ...
def takes_a_stranger(thing: "Unknown"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (takes_a_thread, "'takes_a_thread' has no JSON schema.*Thread"),
        (takes_a_stranger, "'Unknown' is not defined"),
        (lambda: None, "cannot call a tool named '<lambda>'"),
        ("search", "a tool is a function"),
    ],
)
def test_a_tool_that_cannot_be_offered_is_refused_at_once(function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Agent("a", ScriptedLLM(), tools=[function])
