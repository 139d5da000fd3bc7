import json
import re

import pytest
from playwright.sync_api import expect

from runspan.testing import ScriptedLLM
from tests.support import page_runs

SELECTED = "#steps [aria-selected=true]"


def row(page, label):
    return page.get_by_role("treeitem", name=re.compile(f"^{label},"))


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.fixture
def failed_run(page, visit, store):
    url = visit(store.path)
    expect(page.locator("#detail h2")).to_have_text("#7 issue_refund")
    return url


def test_the_latest_run_opens_on_its_first_bad_step(page, failed_run):
    expect(page.get_by_role("heading", level=1)).to_have_text("support")
    expect(page.locator("#verdict h2")).to_contain_text("issue_refund")
    expect(page.locator(SELECTED)).to_contain_text("issue_refund")
    detail = page.locator("#detail")
    expect(detail).to_contain_text('"order_id": 4417')
    expect(detail).to_contain_text("TimeoutError: the payment service did not answer")
    expect(detail.locator(".stack")).to_contain_text("Traceback (most recent call last)")
    expect(page.locator("#totals dd")).to_have_text(["14.5 s", "7", "4", "10,559", "$0.0216"])


def test_a_healthy_run_says_so_and_shows_where_the_time_went(page, visit, store):
    visit(store.path, f"run={store.healthy}")
    expect(page.locator("#verdict h2")).to_have_text("No step went wrong")
    expect(page.locator("#first-bad")).to_have_count(0)
    cells = page.locator("#detail tr", has_text="gpt-4o").locator("td")
    expect(cells).to_have_text(["gpt-4o", "2", "2.1 s", "1,425", "$0.0041"])


def test_bars_lie_where_their_steps_took_time(page, failed_run):
    lane = row(page, "support").locator(".lane").bounding_box()
    bar = row(page, "#7 issue_refund").locator(".bar").bounding_box()
    assert bar["width"] / lane["width"] == pytest.approx(3 / 14.5, abs=0.01)
    assert (bar["x"] - lane["x"]) / lane["width"] == pytest.approx(11.5 / 14.5, abs=0.01)
    ruler = page.locator("#ruler").bounding_box()
    assert (ruler["x"], ruler["width"]) == pytest.approx((lane["x"], lane["width"]), abs=1)


def test_dragging_the_ruler_zooms(page, failed_run):
    ruler = page.locator("#ruler").bounding_box()
    page.mouse.move(ruler["x"] + ruler["width"] / 2, ruler["y"] + 10)
    page.mouse.down()
    page.mouse.move(ruler["x"] + ruler["width"] + 20, ruler["y"] + 10)
    page.mouse.up()
    expect(row(page, "#2 lookup_order").locator(".bar")).to_have_count(0)
    bar = row(page, "#7 issue_refund").locator(".bar").bounding_box()
    assert bar["width"] / ruler["width"] == pytest.approx(6 / 14.5, abs=0.01)
    page.get_by_role("button", name="Reset zoom").click()
    expect(row(page, "#2 lookup_order").locator(".bar")).to_have_count(1)


def test_a_folded_run_keeps_its_totals_and_a_finding_unfolds_it(page, failed_run):
    page.get_by_role("button", name="Fold all").click()
    expect(page.get_by_role("treeitem")).to_have_count(10)
    expect(row(page, "policy-check")).to_have_attribute("aria-expanded", "false")
    expect(row(page, "policy-check").locator(".tokens")).to_have_text("2,689")
    expect(row(page, "policy-check").locator(".icon.warn")).to_be_visible()
    page.locator("#findings").get_by_text("policy-check › #1 rag_retrieve").click()
    expect(page.locator(SELECTED)).to_contain_text("cracked frame refund")
    expect(page.get_by_role("tree")).to_be_focused()


def test_search_and_filters_keep_matches_under_their_ancestors(page, failed_run):
    names = page.locator(".row .name")
    page.get_by_label("Search steps").fill("BOX.jpg")
    expect(names).to_have_text(["support", "photo-review", "fetch_photos"])
    page.get_by_label("Search steps").fill("no such words")
    expect(page.locator("#matches")).to_have_text("No step matches")
    page.get_by_label("Search steps").fill("")
    page.get_by_label("Problems").check()
    expect(names).to_have_text(["support", "policy-check", "rag_retrieve", "issue_refund"])
    page.get_by_label("Models").check()
    expect(page.locator("#matches")).to_have_text("7 steps")
    page.locator("#first-bad").click()
    expect(page.locator(SELECTED)).to_contain_text("issue_refund")


def test_a_model_call_shows_its_retries_and_its_conversation(page, failed_run):
    row(page, "#4 gpt-4o-mini").click()
    expect(page.locator("#detail tr", has_text="HTTP 429")).to_have_count(2)
    expect(page.locator(f"{SELECTED} .backoff")).to_have_count(2)
    expect(page.locator(".message.reply p")).to_have_text("Yes, in full, within 30 days.")
    row(page, "#6 gpt-4o").click()
    expect(page.locator(".message.from-tool")).to_contain_text("Result of check_stock")
    page.get_by_text("4 earlier messages").click()
    expect(page.locator(".message.from-user")).to_contain_text("cracked frame")


def test_the_address_leads_back_to_the_step(page, failed_run, store):
    before = page.url
    row(page, "#5 check_stock").click()
    expect(page.locator("#detail h2")).to_have_text("#5 check_stock")
    page.get_by_role("option", name="triage").click()
    expect(page.locator("#verdict h2")).to_contain_text("credentials")
    page.go_back()
    expect(page.locator("#detail h2")).to_have_text("#5 check_stock")
    assert store.failed in page.url and page.url != before
    page.reload()
    expect(page.locator("#detail h2")).to_have_text("#5 check_stock")


def test_the_keyboard_reaches_everything(page, failed_run):
    title = page.locator("#detail h2")
    for keys, reached in [
        (["k"], "#6 gpt-4o"),
        (["Home", "ArrowDown", "j"], "#2 lookup_order"),
        (["n"], "#1 rag_retrieve"),
        (["ArrowLeft", "ArrowLeft", "ArrowDown"], "photo-review"),
        (["ArrowRight"], "#1 fetch_photos"),
        (["b"], "#7 issue_refund"),
        (["/", *"stock", "Enter"], "#4 gpt-4o"),
    ]:
        press(page, *keys)
        expect(title).to_have_text(reached)
    tree = page.get_by_role("tree")
    assert tree.get_attribute("aria-activedescendant") == page.locator(SELECTED).get_attribute("id")
    press(page, "Enter")
    expect(page.locator("#detail")).to_be_focused()
    press(page, "Escape")
    expect(tree).to_be_focused()
    press(page, "?")
    expect(page.get_by_role("dialog", name="Keyboard shortcuts")).to_be_visible()
    press(page, "Escape", "]")
    expect(page.get_by_role("heading", level=1)).to_have_text("order-status")
    expect(page.get_by_role("treeitem")).to_have_count(4)  # the search was for the other run


def test_a_long_run_draws_only_the_rows_in_view(page, visit):
    with page_runs.recording("spans.db") as recorder:
        page_runs.long_run(recorder, 10_000)
    visit("spans.db")
    expect(page.locator(SELECTED)).to_contain_text("no such page")
    expect(page.locator(SELECTED)).to_be_in_viewport()
    assert page.get_by_role("treeitem").count() < 60
    page.get_by_role("tree").evaluate("tree => tree.scrollTop = 5001 * 28")
    expect(row(page, "batch-50")).to_be_in_viewport()
    assert page.get_by_role("treeitem").count() < 60
    page.get_by_role("tree").evaluate("tree => tree.scrollTop -= 8 * 28")
    expect(page.locator("#step-4993")).to_be_in_viewport()
    places = page.locator(".row").evaluate_all("rows => rows.map((row) => [row.id, row.offsetTop])")
    assert all(name == f"step-{top // 28}" for name, top in places)
    assert places == sorted(places, key=lambda place: place[1])
    page.get_by_label("Search steps").fill("/catalogue/7777")
    expect(page.locator(".row .name")).to_have_text(["crawler", "batch-77", "fetch_page"])


def test_diagnose_without_a_model_answers_from_the_findings(page, failed_run):
    page.get_by_role("button", name="Diagnose").click()
    expect(page.locator("#verdict")).to_contain_text("No model was asked")
    expect(page.locator("#verdict")).to_contain_text("the payment service did not answer")
    expect(page.get_by_role("button", name="Diagnose")).to_be_focused()


def test_diagnose_shows_the_models_verdict_or_why_there_is_none(page, visit, store):
    verdict = {"healthy": False, "first_bad_step": 5, "confidence": "high"}
    verdict |= {"what_went_wrong": "<b>Sold out</b>", "root_cause": "Stock", "suggested_fix": "Buy"}
    visit(store.path, llm=ScriptedLLM(["no", "still no", json.dumps(verdict)]))
    page.get_by_role("button", name="Diagnose").click()
    expect(page.locator("#verdict p.error")).to_contain_text("no valid diagnosis")
    page.get_by_role("button", name="Diagnose").click()
    expect(page.locator("#verdict dd")).to_have_text(["<b>Sold out</b>", "Stock", "Buy"])
    page.locator("#first-bad").click()
    expect(page.locator("#detail h2")).to_have_text("#5 check_stock")


def test_the_theme_follows_the_system_until_it_is_chosen(page, failed_run):
    body, light, dark = page.locator("body"), "rgb(255, 255, 255)", "rgb(20, 22, 28)"
    expect(body).to_have_css("background-color", light)
    page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    press(page, "t")
    page.reload()
    expect(body).to_have_css("background-color", light)


@pytest.mark.parametrize("width", [360, 900])
def test_a_narrow_window_fits_and_keeps_the_runs_in_a_drawer(page, failed_run, width):
    page.set_viewport_size({"width": width, "height": 740})
    assert page.evaluate("document.documentElement.scrollWidth") == width
    expect(page.get_by_role("listbox")).to_be_hidden()
    page.get_by_role("button", name="Runs").click()
    page.get_by_role("option", name="triage").click()
    expect(page.get_by_role("listbox")).to_be_hidden()
    expect(page.locator("#detail")).to_contain_text("Incorrect API key")
