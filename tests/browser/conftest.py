from contextlib import ExitStack
from types import SimpleNamespace

import pytest

import runspan
from tests.support import page_runs
from tests.support.browser import chromium, serving


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """Four runs, oldest first, that tests only read."""
    path = tmp_path_factory.mktemp("store") / "spans.db"
    with page_runs.recording(path) as recorder:
        runs = SimpleNamespace(
            path=path,
            crawl=page_runs.long_run(recorder, 100).run_id,
            refused=page_runs.refused_key(recorder).run_id,
            healthy=page_runs.answered(recorder).run_id,
            failed=page_runs.failed_refund(recorder).run_id,
        )
    runspan.uninstrument()
    return runs


@pytest.fixture
def page(browser):
    """Fails its test on a script error, a breach of the policy, or a request to another host."""
    context = browser.new_context(viewport={"width": 1440, "height": 860})
    page, faults = context.new_page(), []
    page.set_default_timeout(20_000)
    page.on("pageerror", lambda error: faults.append(error.stack))
    page.on("dialog", lambda dialog: faults.append(dialog.message))

    def check_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def check_request(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:")):
            faults.append(request.url)

    page.on("console", check_message)
    page.on("request", check_request)
    yield page
    context.close()
    assert not faults


@pytest.fixture(autouse=True)
def patient_expectations():
    from playwright.sync_api import expect

    expect.set_options(timeout=20_000)


@pytest.fixture
def visit(page):
    """Serves a source, opens the page at a fragment, and gives the server's URL."""
    with ExitStack() as servers:

        def visit(source, fragment="", llm=None):
            url = servers.enter_context(serving(source, llm))
            page.goto(f"{url}#{fragment}")
            return url

        yield visit
