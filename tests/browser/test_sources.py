import json
from contextlib import suppress
from pathlib import Path

import pytest
from playwright.sync_api import expect

import runspan
from runspan.cli.main import main
from tests.support import page_runs
from tests.support.browser import serving
from tests.support.secrets import OPENAI_KEY

MARKUP = "</script><!--<img src=x onerror=alert(1)><b class=planted>&amp;\u2028é"
EVENTS = [
    {"type": "llm_call", "model": "unlisted", "latency_ms": 40, "usage": None},
    {"type": "tool_call", "tool": "send_mail", "status": "error", "result": f"bad {OPENAI_KEY}"},
]
FLAT = "".join(json.dumps(event | {"run_id": "r1"}) + "\n" for event in EVENTS)


def test_the_list_hides_nested_runs_and_can_be_filtered(page, visit, store):
    visit(store.path)
    names = page.locator("#runs strong")
    expect(names).to_have_text(["support", "order-status", "triage", "crawler"])
    page.get_by_role("radio", name="Failed").check()
    expect(names).to_have_text(["support", "triage", "crawler"])
    page.get_by_label("Filter runs").fill("open tickets")
    expect(names).to_have_text(["triage"])
    page.get_by_label("Filter runs").fill("nothing like it")
    expect(page.locator("#no-runs")).to_have_text("No run matches.")
    expect(page.get_by_role("heading", level=1)).to_have_text("support")


def test_new_runs_and_steps_arrive_without_moving_the_selection(page, visit):
    visit(None)
    expect(page.get_by_role("heading", name="No runs yet")).to_be_visible()
    tracer = runspan.init(exporters=[runspan.SpanStore()])

    @runspan.tool
    def count(number):
        return number

    with runspan.run("first"):
        count(1)
        tracer.flush(timeout=10)
        expect(page.locator("#title .badge")).to_have_text("Unfinished")
        page.get_by_role("treeitem", name="#1 count").click()
        count(2)
    expect(page.locator("#title .badge")).to_have_text("Succeeded")
    expect(page.get_by_role("treeitem")).to_have_count(3)
    with runspan.run("second"):
        count(3)
    expect(page.locator("#runs strong")).to_have_text(["second", "first"])
    expect(page.locator("#runs [aria-selected=true] strong")).to_have_text("first")
    expect(page.locator("#steps [aria-selected=true] .number")).to_have_text("#1")
    expect(page.get_by_role("tree")).to_be_focused()


def test_a_slow_answer_neither_wins_nor_stops_the_following(page, visit):
    tracer = runspan.init(exporters=[runspan.SpanStore()])

    def record(name):
        with runspan.run(name) as run:
            pass
        assert tracer.flush(timeout=10)
        return run.run_id

    record("first")
    second = record("second")
    visit(None)
    expect(page.get_by_role("heading", level=1)).to_have_text("second")
    held = []
    page.route(f"**/api/run?run={second}*", lambda route: held.append(route))
    with page.expect_request(f"**/api/run?run={second}*"):
        record("third")
    page.get_by_role("option", name="first").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("first")
    held[0].continue_()
    record("fourth")
    expect(page.locator("#runs strong").first).to_have_text("fourth")
    expect(page.get_by_role("heading", level=1)).to_have_text("first")


def test_a_pasted_trace_opens_masked_with_its_damage_reported(page, visit):
    visit(None)
    page.get_by_role("button", name="Open a trace file").click()
    page.get_by_label("Trace text").fill("not a trace")
    page.get_by_role("button", name="Open", exact=True).click()
    expect(page.get_by_role("alert")).to_contain_text("is not a trace")
    page.get_by_label("Trace text").fill(FLAT + '{"type": "torn')
    page.get_by_role("button", name="Open", exact=True).click()
    expect(page.locator("#detail h2")).to_have_text("#2 send_mail")
    expect(page.locator("#totals dd").last).to_have_text("–")
    page.get_by_text("Skipped 1 damaged record").click()
    expect(page.locator("#skipped li")).to_contain_text("line 3")
    assert OPENAI_KEY not in page.content()


@pytest.mark.parametrize("way", ["chooser", "drop", "paste"])
def test_a_file_opens_beside_the_store(page, visit, store, way):
    visit(store.path)
    expect(page.locator("#detail h2")).to_have_text("#7 issue_refund")
    if way == "chooser":
        Path("mail.jsonl").write_text(FLAT)
        page.keyboard.press("o")
        page.get_by_label("Trace file").set_input_files("mail.jsonl")
    else:
        hand_over = """([way, text]) => {
            const data = new DataTransfer();
            data.items.add(new File([text], "mail.jsonl"));
            const options = { bubbles: true, dataTransfer: data, clipboardData: data };
            const event = new (way === "drop" ? DragEvent : ClipboardEvent)(way, options);
            document.body.dispatchEvent(event);
        }"""
        page.evaluate(hand_over, [way, FLAT])
    expect(page.locator("#detail h2")).to_have_text("#2 send_mail")
    expect(page.locator("#source option:checked")).to_have_text("mail.jsonl")
    page.get_by_label("Source").select_option(index=0)
    expect(page.get_by_role("heading", level=1)).to_have_text("support")


def test_a_link_to_a_missing_run_says_so_and_the_list_still_works(page, visit, store):
    visit(store.path, "run=gone")
    expect(page.locator("#notice")).to_contain_text("has no run 'gone'")
    page.get_by_role("option", name="triage").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("triage")


def test_a_link_to_a_forgotten_upload_leads_back_to_the_store(page, visit, store):
    visit(store.path, "source=gone&run=r1")
    expect(page.locator("#notice")).to_contain_text("no longer open")
    page.get_by_label("Source").select_option(index=0)
    expect(page.get_by_role("heading", level=1)).to_have_text("support")


def test_a_stopped_server_leaves_the_run_on_screen(page, store):
    with serving(store.path) as url:
        page.goto(url)
        expect(page.locator("#detail h2")).to_have_text("#7 issue_refund")
    expect(page.locator("#live")).to_have_text("Offline")
    page.keyboard.press("k")
    expect(page.locator("#detail")).to_contain_text("does not answer")
    expect(page.get_by_role("treeitem")).to_have_count(16)


@pytest.mark.parametrize("exported", [False, True])
def test_markup_in_a_trace_stays_text(page, visit, exported):
    with page_runs.recording("spans.db") as recorder:
        with suppress(ValueError), runspan.run(MARKUP, query=MARKUP, metadata={MARKUP: MARKUP}):
            chat = page_runs.opening(MARKUP)
            recorder.ask(chat, calls=[(MARKUP, {MARKUP: MARKUP})], model=MARKUP)
            recorder.use(chat, MARKUP, ValueError(MARKUP), text=MARKUP)
    if exported:
        assert main(["show", "spans.db", "--html", "run.html"]) == 0
        page.goto(Path("run.html").absolute().as_uri())
    else:
        visit("spans.db")
    expect(page.get_by_role("treeitem")).to_have_count(3)
    assert page.locator("h1").text_content() == MARKUP
    for step, kind in enumerate(["Run", "Model call", "Tool call"]):
        page.get_by_role("treeitem").nth(step).click()
        expect(page.locator("#detail > header p")).to_contain_text(kind)
        page.get_by_text("Span attributes").click()
        expect(page.locator("#detail details dl")).to_contain_text("<img src=x")
        expect(page.locator("img, .planted")).to_have_count(0)


def test_the_saved_file_works_alone(page, visit, store):
    visit(store.path)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as one HTML file").click()
    assert download.value.suggested_filename == f"support-{store.failed[:8]}.html"
    download.value.save_as("run.html")
    page.goto("about:blank")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address := Path("run.html").absolute().as_uri())
    expect(page.locator("#detail h2")).to_have_text("#7 issue_refund")
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.get_by_role("button", name="Diagnose")).to_have_count(0)
    page.keyboard.press("k")
    expect(page.locator(".message.reply")).to_contain_text("Calls issue_refund")
    expect(page.locator("#steps [aria-selected=true]")).to_have_css("height", "28px")
    assert requests == [address]
