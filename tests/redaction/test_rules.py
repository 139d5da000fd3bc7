import json
import uuid
from pathlib import Path

import pytest

import runspan
from tests.conftest import Backend
from tests.support.secret_formats import PLACES, leaks, secrets
from tests.support.secrets import AWS_KEY_ID, JWT, OPENAI_KEY, PASSWORD, PEM, noise

FORMATS = secrets()


def recorded(value, **options):
    tracer = runspan.Tracer(**options)
    tracer.emit({"type": "note", "value": value})
    return tracer.events[0]["value"]


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_leaks_from_any_place(name):
    secret, backend = FORMATS[name], Backend()
    tracer = runspan.Tracer(tracer_provider=backend.provider, max_value_len=2000)
    for place in PLACES.values():
        text = place(secret.text)
        with pytest.raises(ValueError), tracer.run("support", query=text):
            raise ValueError(text)
        with backend.tracer.start_as_current_span(text, attributes={"note": text}) as span:
            span.record_exception(ValueError(text))

    assert len(backend.spans) == 2 * len(PLACES)
    for span in backend.spans:
        events = [dict(event.attributes) for event in span.events]
        kept = [span.name, span.attributes.get("note"), span.status.description, events]
        assert not leaks(secret, repr([*kept, span.attributes.get("runspan.run.query")]))
    assert not leaks(secret, repr([event["message"] for event in tracer.events]))


@pytest.mark.parametrize("name", FORMATS)
def test_no_part_is_kept_of_a_secret_that_straddles_the_cut(name):
    secret = FORMATS[name]
    start = secret.text.index(secret.core)
    for inside in (6, len(secret.core) - 1):
        text = f"Tried {secret.text} and {'then more ' * 40}"
        assert not leaks(secret, recorded(text, max_value_len=len("Tried ") + start + inside))


def test_at_most_one_in_a_hundred_lines_of_real_tool_output_is_masked():
    lines = (Path(__file__).parent / "innocent.txt").read_text().splitlines()
    lines = [line for line in lines if not line.startswith("#")]
    masked = [line for line in lines if recorded(line) != line]
    assert len(lines) > 500
    assert len(masked) <= len(lines) / 100, masked


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"postgres://app:{PASSWORD}@db/x", "postgres://app:***@db/x"),
        ("amqp://app:p/w#r@d@mq/vhost", "amqp://app:***@mq/vhost"),
        (f"id {AWS_KEY_ID}.", "id ***."),
        (f"{'x' * 30}{OPENAI_KEY}", "***"),
        ("Incorrect API key provided: sk-abc12***wxyz.", "Incorrect API key provided: ***"),
        (f"got {JWT} back", "got *** back"),
        (f"a\n{PEM}\nb", "a\n***\nb"),
        ("Basic dXNlcjpwYXNz", "Basic ***"),
        ("/v1?api_key=abc&page=2", "/v1?api_key=***&page=2"),
        ("/cb?state=ok&code=4a9Xb27Qk1", "/cb?state=ok&code=***"),
        ('{"password": "x"}', '{"password": "***"}'),
        (r'{"password": "a\"b", "n": 1}', '{"password": "***", "n": 1}'),
        ('{"password": 1234, "secrets": {"a": ["b"]}}', '{"password": "***", "secrets": "***"}'),
        ('[{"name": "DB_PASSWORD", "value": "x"}]', '[{"name": "DB_PASSWORD", "value": "***"}]'),
        ("[('X-Api-Key', 'abc')]", "[('X-Api-Key', '***')]"),
        ("user=bob password=a,b;c&d host=db", "user=bob password=*** host=db"),
        ("db:\n  password: two words\n  port: 1", "db:\n  password: ***\n  port: 1"),
        ("password: two words", "password: ***"),
        ("password: |\n  a\n  b\nport: 1", "password: |\n  ***\nport: 1"),
        ("password:\n  abc\nport: 1", "password:\n  ***\nport: 1"),
        ("- name: DB_PASSWORD\n  value: abc\n", "- name: DB_PASSWORD\n  value: ***\n"),
        ('{"Key": "token", "Value": "abc"}', '{"Key": "token", "Value": "***"}'),
        ("Command ['psql', '--password', 'abc']", "Command ['psql', '--password', '***']"),
        ("mysql -u root -pabc shop", "mysql -u root -p*** shop"),
        ("ALTER USER a IDENTIFIED BY 'b''c';", "ALTER USER a IDENTIFIED BY '***';"),
        ("UID=sa;PWD=abc;Encrypt=yes", "UID=sa;PWD=***;Encrypt=yes"),
        ("app:abc@tcp(db:3306)/shop", "app:***@tcp(db:3306)/shop"),
        ('api_key: str = "abc"', 'api_key: str = "***"'),
        ('secret = """a\nb"""', 'secret = """***"""'),
        ('<add key="ApiKey" value="abc"/>', '<add key="ApiKey" value="***"/>'),
        ('<s:Password Type="t">abc</s:Password>', '<s:Password Type="t">***</s:Password>'),
        ("Your **password:** abc now", "Your **password:** *** now"),
        ("\x1b[34mtoken\x1b[0m=abc", "\x1b[34mtoken\x1b[0m=***"),
        ("redis-cli -h db -a abc ping", "redis-cli -h db -a *** ping"),
        ("curl -b 'sid=abc; n=1' http://x", "curl -b 'sid=***' http://x"),
        ('user.setPassword("abc");', 'user.setPassword("***");'),
        ("machine db login app password ab1", "machine db login app password ***"),
        ("ENV DB_PASSWORD abc", "ENV DB_PASSWORD ***"),
        ("{&quot;token&quot;: &quot;abc&quot;}", "{&quot;token&quot;: &quot;***&quot;}"),
        ('{"seed_phrase": "a b c"}', '{"seed_phrase": "***"}'),
        ("the password is hunter2pass", "the password is ***"),
        ("İİİİ TOKEN=abc é", "İİİİ TOKEN=*** é"),
        (f"unlabelled {noise(40)} here", "unlabelled *** here"),
        ("/home/ada/app.py", "/home/***/app.py"),
        ('File "/Users/ada/app.py"', 'File "/Users/***/app.py"'),
        (r"C:\Users\Ada L\app.py", r"C:\Users\***\app.py"),
        (r'"C:\\Users\\ada\\app.py"', r'"C:\\Users\\***\\app.py"'),
    ],
)
def test_only_the_secret_is_masked(text, expected):
    assert recorded(text) == expected


@pytest.mark.parametrize(
    "key",
    ["password", "X-Api-Key", "Cookie", "Set-Cookie", "authorization", "accessToken", "DB_PASS"],
)
def test_a_value_under_a_secret_name_is_masked_whatever_it_is(key):
    assert recorded([{key: "x"}, {key: 1234}, {key: {"a": "b"}}]) == [{key: "***"}] * 3
    assert recorded([(key, "x")]) == [[key, "***"]]
    assert recorded([[key, "x"]]) == [[key, "***"]]
    assert recorded({"name": key, "value": "x"})["value"] == "***"
    assert recorded({"Name": key, "Value": "x"})["Value"] == "***"
    assert recorded({f"{key}_value": "x"}) == {f"{key}_value": "***"}


def test_a_list_of_arguments_is_masked_in_any_span_and_a_route_is_not(backend):
    runspan.init()
    command = ("psql", "--password", PASSWORD, "--token", "--host", "db")
    expected = ("psql", "--password", "***", "--token", "--host", "db")
    attributes = {"process.command_args": command, "http.route": "/home/feed"}
    backend.tracer.start_span("GET /home/feed", attributes=attributes).end()
    masked = backend.span("GET /home/feed").attributes
    assert masked == attributes | {"process.command_args": expected}
    assert recorded(list(command)) == list(expected)


def test_a_secret_used_as_a_key_is_masked_and_no_entry_is_lost():
    assert recorded({OPENAI_KEY: 1, AWS_KEY_ID: 2}) == {"***": 1, "***#1": 2}


@pytest.mark.parametrize(
    "value",
    [
        {"max_tokens": 64, "total_tokens": 120, "author": "ada", "token_type": "access"},
        {"key": "reports/2024.csv", "next_page_token": noise(40), "has_password": True},
        {"id": noise(40), "sha256": noise(64, "0123456789abcdef"), "secretary": "ada"},
        "task-management-dashboard and sk-learn-for-beginners",
        str(uuid.UUID(int=2**120 // 7)),
        "Llama-4-Maverick-17B-128E-Instruct-FP8",
        f"chatcmpl-{noise(29)} call_{noise(28)} toolu_{noise(28)} resp_{noise(48)}",
        f"commit {noise(40, '0123456789abcdef')}",
        "The bearer of bad news has basic training, and the password is required.",
        "https://example.com:8443/home/feed?user=ada@example.com",
        "max_tokens=64, total_tokens: 120",
        {"doc_ids": [noise(40)], "PWD": "/srv/app", "columns": ["password", "email"]},
        "PWD=/srv/app mysql -p shop; secrets.py:14:import os; basic DevTools",
        "auth:\n  user: ada\nif token:\n    refresh()",
    ],
)
def test_innocent_values_are_intact(value):
    assert recorded(value) == value


def test_extra_keys_and_patterns_apply_but_spare_ids_models_and_counts():
    tracer = runspan.Tracer(
        extra_secret_keys=["SSN", "id", "token"], extra_secret_patterns=[r"\d{4}"]
    )
    event = {"model": "gpt-4o-2024-08-06", "run_id": "run-2024", "usage": {"total_tokens": 1234}}
    tracer.emit({"type": "llm_call", "user_ssn": "a", "note": 'pin 1234 {"ssn": "b"}'} | event)
    assert tracer.events[0].items() >= event.items()
    assert tracer.events[0]["user_ssn"] == "***"
    assert tracer.events[0]["note"] == 'pin *** {"ssn": "***"}'


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"extra_secret_keys": ["ok", " "]}, "non-blank"),
        ({"extra_secret_keys": "ssn"}, "a list"),
        ({"extra_secret_patterns": ["ok", "("]}, r"patterns\[1\] is not a valid regex"),
        ({"extra_secret_patterns": ["x*"]}, "empty string"),
    ],
)
@pytest.mark.parametrize("build", [runspan.Tracer, runspan.RedactingSpanProcessor])
def test_bad_rules_are_refused_at_construction(build, options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        build(**options)


def test_values_are_cut_even_without_redaction():
    assert recorded(f"password={PASSWORD}", redact=False, max_value_len=12) == "password=hun…(+8)"


def test_a_secret_argument_is_masked_where_it_is_echoed_without_a_label(tracer):
    @runspan.tool
    def login(password):
        raise PermissionError(f"{password} was refused")

    with pytest.raises(PermissionError), runspan.run("support") as run:
        with runspan.step("attempt") as attempt:
            try:
                login(PASSWORD)
            except PermissionError as error:
                attempt.set(reason=str(error))
                raise
    assert PASSWORD not in repr(run.spans)
    assert run.events[-1]["message"] == "*** was refused"


@pytest.mark.parametrize(
    "options",
    [
        {"metadata": {"before": PASSWORD, "password": PASSWORD}},
        {"metadata": {"Authorization": f"Bearer {PASSWORD}"}, "query": PASSWORD},
        {"scope": {"credentials": {"user": "ada", "password": PASSWORD}}},
        {"query": {"api_keys": [PASSWORD]}},
    ],
)
def test_a_secret_given_to_a_run_is_masked_where_it_is_echoed(tracer, options):
    with runspan.run("outer", **options) as outer, runspan.run("inner", query=PASSWORD) as inner:
        pass
    assert PASSWORD not in repr(outer.spans + inner.spans)
    assert inner.spans[0].attributes["runspan.run.query"] == "***"


def test_masked_json_inside_json_still_parses():
    inner = json.dumps({"password": 'a"b\\', "token": 5, "next": "kept"})
    outer = json.loads(recorded(json.dumps({"body": inner})))
    assert json.loads(outer["body"]) == {"password": "***", "token": "***", "next": "kept"}


def test_every_secret_of_a_long_listing_is_masked_where_it_is_echoed(tracer):
    settings = {f"db{number}_password": f"hunter{number}zz" for number in range(200)}
    with runspan.run("support") as run:
        run.record("settings", values=settings)
        run.record("log", lines=[f"tried {value}" for value in settings.values()])
    assert run.events[1]["lines"] == ["tried ***"] * 200
