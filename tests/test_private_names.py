"""The private names of other packages that runspan leans on."""

import ast
import re
from pathlib import Path

import runspan
from tests.support import programs

PAGE = Path(__file__).parents[1] / "docs/private-names.md"
PRIVATE = re.compile(r"(?:^|\.)(_(?!runspan)[a-zA-Z{][\w{}]*)")
NAMED_TUPLES = {"_make", "_replace", "_asdict", "_fields"}


def names_in(tree, is_integration):
    """Attributes that are read, and names in look-ups. Any text of an integration may be a name."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            yield node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr"):
            yield from names_in(ast.List(node.args), True)
        elif is_integration and isinstance(node, ast.Constant) and " " not in str(node.value):
            yield str(node.value)


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Name) or ast.unparse(node).startswith("self."):
                yield ast.unparse(node).rpartition(".")[2]


def test_the_manual_lists_each_one():
    used = set()
    for path in Path(runspan.__file__).parent.rglob("*.py"):
        tree = ast.parse(path.read_text())
        texts = names_in(tree, "instrumentation" in path.parts)
        used |= {name for text in texts for name in PRIVATE.findall(text)} - set(defined_in(tree))
    listed = set(re.findall(r"\b_[\w{}]+", PAGE.read_text()))
    assert used - NAMED_TUPLES - listed == set()


def test_an_sdk_that_no_longer_lets_spans_be_masked_is_named_in_a_warning():
    program = """
        import runspan
        from opentelemetry import trace
        from opentelemetry.sdk.trace import SynchronousMultiSpanProcessor, TracerProvider
        SynchronousMultiSpanProcessor._on_ending = lambda *_: None
        trace.set_tracer_provider(TracerProvider())
        with runspan.init().run("support"):
            pass
    """
    assert programs.run(program).stderr.count("neither masked nor counted") == 1


def test_an_api_that_lacks_what_we_patch_is_named_in_a_warning():
    program = """
        import runspan
        from opentelemetry import context, trace
        del trace._set_tracer_provider, context._SUPPRESS_INSTRUMENTATION_KEY
        runspan.init()
        with runspan.run("support", limits=runspan.RunLimits(max_tool_calls=0)):
            runspan.tool(print)()
    """
    errors = programs.run(program, status=1).stderr
    assert "has no _set_tracer_provider" in errors and "RunLimitExceeded" in errors
