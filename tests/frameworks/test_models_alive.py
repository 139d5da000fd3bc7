"""Every model that a default, the manual or an example names is still served, and has a price."""

import ast
import re
import warnings
from datetime import date, timedelta
from pathlib import Path

import litellm
import pytest

from runspan.agent.client import _PRESETS
from runspan.usage.prices import CATALOGUE

ROOT = Path(__file__).parents[2]
NOTICE = timedelta(days=90)
MODEL = re.compile(
    r"(?<![\w.-])(?:(?:gpt|claude|gemini|deepseek|grok|mistral|text-embedding)-[\w.-]*\w"
    r"|o\d(?:-[a-z]+)?\b)"
)


def strings_in(module):
    nodes = ast.walk(ast.parse(module.read_text()))
    return "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))


def named_models():
    """Each model, and a file that names it. The core names models only to price them."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/**/*.py")]
    texts = {page: page.read_text() for page in pages}
    for package in ("agent", "cli", "devtools", "testing"):
        texts |= {each: strings_in(each) for each in ROOT.glob(f"src/runspan/{package}/**/*.py")}
    del texts[ROOT / "src/runspan/agent/settings.py"]  # patterns of names
    return {model: path for path, text in texts.items() for model in MODEL.findall(text)}


def check_alive(model, today):
    makers = ("", "gemini/", "deepseek/", "xai/", "mistral/")
    entries = [entry for maker in makers if (entry := litellm.model_cost.get(maker + model))]
    assert entries, f"{model} is not in litellm's catalogue"
    if ends := [day for entry in entries if (day := entry.get("deprecation_date"))]:
        end = date.fromisoformat(min(ends))
        assert today < end, f"{model} was retired on {end}"
        if end - today <= NOTICE:
            warnings.warn(f"{model} retires on {end}: move to its successor", stacklevel=1)


@pytest.mark.parametrize("model", sorted(named_models()))
def test_the_model_is_alive_and_priced(model):
    check_alive(model, date.today())
    assert CATALOGUE.find(None, model) is not None


def test_every_default_is_found():
    assert {preset.model for preset in _PRESETS.values()} - {None} <= named_models().keys()


@pytest.mark.filterwarnings("error")
def test_a_retirement_warns_and_then_fails(monkeypatch):
    end = date(2030, 6, 1)
    with pytest.raises(AssertionError, match="not in litellm's catalogue"):
        check_alive("gpt-old", end)
    monkeypatch.setitem(litellm.model_cost, "gpt-old", {"deprecation_date": str(end)})
    check_alive("gpt-old", end - timedelta(days=91))
    with pytest.warns(UserWarning, match="retires on 2030-06-01"):
        check_alive("gpt-old", end - timedelta(days=90))
    with pytest.raises(AssertionError, match="was retired"):
        check_alive("gpt-old", end)
