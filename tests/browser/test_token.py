from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.browser import serving


def test_a_bookmark_works_after_a_restart_in_a_browser_that_has_had_the_token(page, store):
    with serving(store.path) as url:
        bare, token = url.split("?token=")
        page.goto(bare)
        expect(page.locator("#notice")).to_contain_text("This page needs its token")
        expect(page.locator("#notice")).to_contain_text("runspan ui printed")
        page.goto(f"{url}#run={store.healthy}")
        expect(page.locator("#detail h2")).to_be_visible()
        bookmark = page.url
        assert token not in bookmark and store.healthy in bookmark
        page.goto("about:blank")
    with serving(store.path, port=urlsplit(url).port, token=token):
        for address in (f"{bare}?token=stale", bookmark):
            tab = page.context.new_page()
            tab.goto(address)
            expect(tab.locator("#detail h2")).to_be_visible()


def test_the_token_reaches_no_referer_saved_page_or_other_port(page, store):
    requests = []
    page.on("requestfinished", lambda request: requests.append(request))
    with serving(store.path) as url, serving(store.path) as other:
        token = url.partition("?token=")[2]
        page.goto(url)
        with page.expect_download() as download:
            page.locator("#export").click()
        assert token not in Path(download.value.path()).read_text() + download.value.url
        referers = [request.all_headers().get("referer", "") for request in requests]
        assert any(referers) and token not in "".join(referers)

        page.goto(neighbour := other.partition("?")[0])
        expect(page.locator("#notice")).to_contain_text("This page needs its token")
        sent = [each.all_headers() for each in requests if each.url.startswith(neighbour)]
        assert sent and token not in str(sent)
    assert page.context.cookies() == []
