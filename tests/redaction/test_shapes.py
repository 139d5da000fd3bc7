import json
import os
import subprocess
import sys

import pydantic
import pytest

import runspan
from tests.support.secret_shapes import HARMLESS, shapes
from tests.support.secrets import PASSWORD, noise

SECRET = "NqVwYS81" + "VP7Hb17q"
CASES = [(kind, index) for kind, cases in shapes("").items() for index in range(len(cases))]


def run_of(outcome, **options):
    """A run whose one tool returns, raises or yields `outcome`."""

    def plain():
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def chunks():
        yield from outcome

    with runspan.Tracer(strict=True, **options).run("support") as run:
        try:
            list(runspan.tool(chunks)()) if hasattr(outcome, "__next__") else runspan.tool(plain)()
        except Exception as error:
            assert error is outcome
    return run


def result_of(outcome, **options):
    return run_of(outcome, **options).events[0]["result"]


@pytest.mark.parametrize("secret", [SECRET, "Tr0ub4dor!x3"])
@pytest.mark.parametrize(("kind", "index"), CASES)
def test_no_shape_keeps_its_secret(kind, index, secret):
    kept = repr(run_of(shapes(secret)[kind][index]).spans)
    assert secret[:6] not in kept and secret[-5:] not in kept


@pytest.mark.parametrize("value", HARMLESS)
def test_what_only_resembles_a_secret_is_intact(value):
    assert result_of(value) == value


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name,password,role\napp,sunshine,admin", "name,password,role\napp,***,admin"),
        ("ran --password sunshine and it failed", "ran --password *** and it failed"),
        ("set password: sunshine and it failed", "set password: *** and it failed"),
        ("the password was set to Amber-kettle-71 today", "the password was set to *** today"),
        ("wifi_password | Quiet_82_meadow", "wifi_password | ***"),
        ('{"value": "a \\"b\\"", "name": "password"}', '{"value": "***", "name": "password"}'),
        (
            '<input type="password" name="j" value="sun">',
            '<input type="password" name="j" value="***">',
        ),
        ("<dt>Passphrase</dt>\n<dd>sunshine</dd>", "<dt>Passphrase</dt>\n<dd>***</dd>"),
        (
            "<tr><th>a</th><th>password</th></tr><tr><td>b</td><td>sunshine</td></tr>",
            "<tr><th>a</th><th>password</th></tr><tr><td>b</td><td>***</td></tr>",
        ),
        ("run --password PASSWORD1", "run --password ***"),
        ("my password is sunshine.", "my password is ***."),
        ('password = "old" -> "new" # x', 'password = "***" -> "***" # x'),
        ("\x1b[1m密码\x1b[0m: abc", "\x1b[1m密码\x1b[0m: ***"),
        (f"PGPASSWORD={PASSWORD} psql -h db", "PGPASSWORD=*** psql -h db"),
        (
            f"https://docs.google.com/document/d/{noise(44)}/edit",
            "https://docs.google.com/document/d/***/edit",
        ),
        ("pay 4111 1111 1111 1111 12/29", "pay *** 12/29"),
        ("amex 3782-822463-10005.", "amex ***."),
        ('{"card": 5555555555554444}', '{"card": "***"}'),
        ({"card": 5555555555554444}, {"card": "***"}),
        ("to DE89 3704 0044 0532 0130 00 EUR 5", "to *** EUR 5"),
        ("GB82WEST12345698765432, GB83WEST12345698765432", "***, GB83WEST12345698765432"),
        (["curl", "-u", "app:abc", "http://x"], ["curl", "-u", "app:***", "http://x"]),
        (iter(["pass", "word=ab", "c; ok"]), ["pass", "word=***", "***; ok"]),
        (iter(["word " * 2000]), ["word " * 40 + "…(+9800)"]),
    ],
)
def test_the_least_that_covers_the_secret_is_masked(text, expected):
    assert result_of(text) == expected


def test_real_errors_that_quote_their_input_lose_the_secret():
    class Login(pydantic.BaseModel):
        host: str
        password: str = pydantic.Field(min_length=40)

    with pytest.raises(pydantic.ValidationError) as raised:
        Login(user="a rather long name for a user", password=SECRET)
    assert str(raised.value).count(SECRET[-8:]) == 2
    assert SECRET[-8:] not in repr(run_of(raised.value).spans)
    assert SECRET[-8:] not in repr(run_of(raised.value.errors()).spans)


def test_a_secret_in_json_text_is_masked_where_it_is_echoed(tracer):
    with runspan.run("support") as run:
        run.record("read", text=json.dumps({"password": 'sun"shine'}))
        run.record("failed", message='login with sun"shine refused')
    assert run.events[1]["message"] == "login with *** refused"


def test_secrets_of_the_environment_are_masked_everywhere(monkeypatch, backend):
    runspan.init()
    harmless = {"A_TOKEN": "true", "B_SECRET": "/run/secrets/db1", "C_PASSWORD": "production"}
    given = {"ACME_TOKEN": SECRET, "DB_URL": f"postgres://a:{PASSWORD}@db/x"}
    for name, value in (given | harmless).items():
        monkeypatch.setenv(name, value)
    text = " ".join(harmless.values())
    with runspan.run("support", query=f"{SECRET} {PASSWORD} {text}") as run:
        backend.tracer.start_span("query", attributes={"note": f"saw {SECRET}"}).end()
    assert run.spans[-1].attributes["runspan.run.query"] == f"*** *** {text}"
    assert backend.span("query").attributes["note"] == "saw ***"


def test_a_code_that_starts_like_a_key_is_kept_on_the_applications_span(backend):
    runspan.init()
    backend.tracer.start_span("buy", attributes={"a": "sk-88-red", "b": f"sk-{noise(40)}"}).end()
    assert dict(backend.span("buy").attributes) == {"a": "sk-88-red", "b": "***"}


def test_a_runs_own_id_is_kept_in_an_error(tracer):
    with pytest.raises(ValueError), runspan.run("support") as run:
        raise ValueError(f"gave up on {run.run_id}")
    assert run.spans[-1].error == f"gave up on {run.run_id}"


@pytest.mark.parametrize("lines", [1000, 100_000])
def test_an_error_is_kept_from_both_ends_and_its_flat_event_is_short(lines):
    message = "Build failed\n" + "compiling\n" * lines + "password=abc\ncause: disk full"
    run = run_of(ValueError(message))
    error, length = run.spans[0].error, len(message)
    assert error.startswith("Build failed") and error.endswith("password=***\ncause: disk full")
    assert f"…(+{length - 4096})…" in error
    assert run.events[0]["message"] == f"{message[:200]}…(+{length - 200})"


def test_with_content_a_span_keeps_long_values_and_its_flat_event_does_not():
    text, tracer = "word " * 4000, runspan.Tracer(capture_content=True)
    with tracer.run("support", query=text) as run:
        runspan.tool(lambda given: given)(text)
    kept, (tool, whole) = f"{text[:16_384]}…(+3616)", run.spans
    assert tool.attributes["gen_ai.tool.call.result"] == kept
    assert json.loads(tool.attributes["gen_ai.tool.call.arguments"]) == {"given": kept}
    assert whole.attributes["runspan.run.query"] == kept
    short = f"{text[:200]}…(+19800)"
    assert (tracer.events[0]["params"], tracer.events[0]["result"]) == ({"given": short}, short)


@pytest.fixture
def state(monkeypatch, tmp_path):
    monkeypatch.delenv("RUNSPAN_PERSONAL_KEY", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state/runspan/personal.key"


@pytest.mark.parametrize(
    ("kind", "first", "second"),
    [
        ("email", "ada@example.com", "Ada@Example.com"),
        ("phone", "+44 20 7946 0958", "+442079460958"),
        ("phone", "(415) 555-0132", "415-555-0132"),
        ("id", "078-05-1120", {"ssn": "078051120"}),
        ("id", "AB 12 34 56 C", "AB123456C"),
    ],
)
def test_personal_data_becomes_one_token_however_it_is_written(state, kind, first, second):
    token = result_of(first, redact_personal=True)
    assert token.startswith(f"<{kind}:")
    assert result_of(second, redact_personal=True) in (token, {"ssn": token})
    assert result_of(f"ask {first}.", redact_personal=True) == f"ask {token}."
    assert result_of(first) == first


@pytest.mark.parametrize(
    ("form", "address"),
    [("请联系{}谢谢", "ada@example.com"), ("/find?to={}&n=1", "ada%40example.com")],
)
def test_an_address_keeps_its_token_in_a_link_and_in_text_without_spaces(state, form, address):
    token = result_of("ada@example.com", redact_personal=True)
    assert result_of(form.format(address), redact_personal=True) == form.format(token)


def test_dates_amounts_and_versions_are_not_personal(state):
    text = (
        "2026-01-02 03:04:05 +0100, 1700000000, 10.0.0.12, 1 234 567.89, pkg@1.2.3, 01-02-2026 10"
    )
    assert result_of(text, redact_personal=True) == text


def test_a_users_token_outlasts_the_process_and_depends_on_the_key(state, monkeypatch):
    program = """import runspan
with runspan.Tracer(redact_personal=True).run("a", user_id="ada@example.com") as run: pass
print(run.spans[0].attributes["user.id"])"""

    def token():
        return subprocess.check_output([sys.executable, "-c", program], text=True).strip()

    first = token()
    assert first == token() == result_of("ada@example.com", redact_personal=True)
    assert os.name == "nt" or state.stat().st_mode & 0o077 == 0
    monkeypatch.setenv("RUNSPAN_PERSONAL_KEY", noise(32))
    assert result_of("ada@example.com", redact_personal=True) != first
    monkeypatch.setenv("RUNSPAN_PERSONAL_KEY", "short")
    with pytest.raises(ValueError, match="16 characters"):
        runspan.Tracer(redact_personal=True)


def test_a_users_mask_gets_text_without_secrets_and_may_fail(caplog):
    seen = []

    def mask(text):
        seen.append(text)
        if "odd" in text:
            raise ValueError(text)
        return text.replace("Ada Lovelace", "<PERSON>")

    given = ["Ada Lovelace has password=abc", "odd Ada", "x" * 195 + "Ada Lovelace"]
    first, second, third = result_of(given, mask=mask)
    assert (first, second) == ("<PERSON> has password=***", "<withheld>")
    assert "Ada" not in third and "abc" not in repr(seen)
    assert "mask= failed" in caplog.text and "Ada" not in caplog.text


def test_a_mask_that_is_traced_does_not_call_itself_for_ever():
    run = run_of("ada", mask=runspan.tool(lambda text: text.upper()))
    assert [event["result"] for event in run.events] == ["<withheld>", "ADA"]


@pytest.mark.parametrize("options", [{"mask": "***"}, {"redact": False, "redact_personal": True}])
def test_options_that_could_not_work_are_refused(options):
    with pytest.raises((TypeError, ValueError), match="mask"):
        runspan.Tracer(**options)


def test_in_a_file_a_secret_is_masked_in_the_spans_before_the_one_that_names_it(tmp_path):
    store = runspan.SpanStore(tmp_path / "spans.db")
    tracer = runspan.Tracer(exporters=[store], redact=False)
    with tracer.run("support", query=f"try {SECRET}") as run:
        run.record("failed", message=f"{SECRET} was refused")
        run.record("read", text=json.dumps({"password": SECRET}))
    tracer.close()
    command = [sys.executable, "-m", "runspan", "show", str(tmp_path / "spans.db")]
    shown = subprocess.check_output(command, text=True, env=os.environ | {"COLUMNS": "200"})
    assert "try ***" in shown and SECRET not in shown


@pytest.mark.parametrize("cut_at", [3, 9, 14, 20])
@pytest.mark.parametrize(
    "chunk",
    [lambda text: {"text": text}, lambda text: {"choices": [{"delta": {"content": text}}]}],
)
def test_a_secret_split_over_the_text_fields_of_chunks_is_masked(tracer, chunk, cut_at):
    text = f"password={SECRET}"
    pieces = ["Use ", text[:cut_at], text[cut_at:], " today"]
    kept = str(result_of(map(chunk, pieces)))
    assert SECRET[:4] not in kept and SECRET[-4:] not in kept
    assert "Use " in kept and " today" in kept
