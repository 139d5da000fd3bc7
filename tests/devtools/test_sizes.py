import json
import tracemalloc
from pathlib import Path

import pytest

from runspan import conventions as names
from runspan.cli.main import main
from runspan.devtools import TraceError, open_source, open_text
from runspan.devtools.sources.lines import MAX_VALUES

TOOL = {"type": "tool_call", "tool": "read", "run_id": "r"}
JAEGER_SPAN = {"traceID": "a", "spanID": "b", "startTime": 1, "duration": 1}
OPERATION = {"key": "gen_ai.operation.name", "value": "execute_tool"}
DEEP_TAG = {"key": "k", "value": "DEEP"}
TIME = {"timestamp": "2027-01-01T00:00:00"}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", ["%s", lines([TOOL]) + "%s", "[\n%s\n]"])
def test_too_many_values_are_refused_before_they_are_parsed(shape):
    record = '{"type": "tool_call", "result": [' + "[]," * (MAX_VALUES // 2) + "[]]}"
    text = (shape % record).encode()

    def refusal():
        with pytest.raises(TraceError, match="over the limit of 4,000,000 JSON values"):
            open_text(text)

    assert peak_of(refusal)[1] < 5 * len(text)


def test_punctuation_within_text_is_not_counted_as_values():
    with open_text(lines([TOOL | {"a": "\\", "result": '"[,{' * (MAX_VALUES // 2)}])) as source:
        assert source.load().tool_calls == 1


@pytest.mark.parametrize("runs", [1, 40])
def test_many_long_lines_are_not_held_at_once(runs):
    failed = TOOL | {"status": "error", "result": "word " * 400_000}
    text = lines(failed | {"run_id": f"r{number % runs}"} for number in range(40))
    Path("trace.jsonl").write_text(text)
    with open_source("trace.jsonl") as source:
        (listed, run), peak = peak_of(lambda: (list(source.runs()), source.load()))
    assert sum(len(each.findings) for each in listed) == 40 and run.tool_calls == 40 // runs
    assert peak < len(text)


def test_a_chain_of_runs_with_the_innermost_first_is_one_tree():
    chain = (TOOL | {"run_id": f"r{n}", "root_run_id": f"r{n + 1}"} for n in range(3000))
    with open_text(lines(chain)) as source:
        (run,) = source.trees()
    assert (run.run_id, run.tool_calls) == ("r2999", 3000)


def test_one_line_may_hold_many_runs():
    events = [{"type": "run_start", "trace_id": f"r{n}", "data": {}} | TIME for n in range(3000)]
    with open_text(lines([{"events": events, "metadata": {"team": "a"}}])) as source:
        assert len(list(source.runs())) == 3000
        assert source.load("r7").root.span.attributes[names.RUN_METADATA] == '{"team":"a"}'


@pytest.mark.parametrize("text", ["[\n{0},\n]", "[\n{0} {0}]", "[\n{0}", "[\n{0},"])
def test_a_broken_array_is_refused(text):
    with pytest.raises(TraceError, match="not valid JSON: see line"):
        open_text(text.format(json.dumps(TOOL, indent=1)))


def test_json_that_is_written_in_pieces_is_the_whole_run(capsys):
    Path("trace.jsonl").write_text(lines([TOOL] * 600))
    assert main(["show", "--json", "trace.jsonl"]) == 0
    with open_source("trace.jsonl") as source:
        assert capsys.readouterr().out == json.dumps(source.load().to_dict(), indent=2) + "\n"


@pytest.mark.parametrize("depth", [200, 900, 970, 1000, 1020, 100_000])
@pytest.mark.parametrize(
    "record",
    [
        TOOL | {"status": "error", "params": "DEEP", "result": "DEEP"},
        {"type": "tool_call", "trace_id": "r", "data": {"arguments": "DEEP"}} | TIME,
        {"events": [{"type": "run_start", "trace_id": "r", "data": {}} | TIME], "metadata": "DEEP"},
        {
            "traceID": "a",
            "spans": [JAEGER_SPAN | {"tags": [OPERATION, DEEP_TAG]}],
        },
    ],
    ids=["flat", "lifecycle", "exported", "jaeger"],
)
def test_a_deep_value_costs_at_most_its_line(record, depth):
    line = lines([record])
    deep = line.replace('"DEEP"', '{"a":' * depth + "1" + "}" * depth)
    Path("trace.jsonl").write_text(line + deep)
    for command in ("ls", "stats", "show", "show --json", "show --html run.html", "diagnose"):
        assert main([*command.split(), "trace.jsonl"]) == 0
