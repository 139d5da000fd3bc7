"""Takes docs/images/jaeger.png, of a real run on a real model.

Needs Playwright, Chromium and `.ci/install-servers jaeger-v1`: python -m tests.e2e.screenshot
The run goes to Jaeger 2, whose build here has no web page, and Jaeger 1's page draws its answers.
"""

import contextlib
import json
import shutil
import tempfile
import uuid

from playwright.sync_api import sync_playwright

from tests.e2e import servers
from tests.e2e.test_real_agent import SECRETS, SERVICE
from tests.support.web_apps import post, serving, uvicorn

PICTURE = servers.CONFIG_DIR.parent / "docs/images/jaeger.png"


def record_run(jaeger, llama):
    with serving(
        *uvicorn(SERVICE),
        OTEL_EXPORTER_OTLP_ENDPOINT=jaeger.otlp_http,
        OTEL_SERVICE_NAME="weather",
        OPENAI_BASE_URL=llama.openai_url,
        OPENAI_API_KEY="x",
        SECRETS=json.dumps(SECRETS),
        OWN_TRACING="yes",
    ) as url:
        post(f"{url}/ask", trace_id=uuid.uuid4().hex)  # warms the model
        # A trace id of zeros is invalid, so the request starts a trace of its own.
        run_id = json.loads(post(f"{url}/ask?broken=1", trace_id="0" * 32))["run_id"]
    return servers.wait_for(lambda: jaeger.search("weather", {"run_id": run_id}), "the run")[0]


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        servers.jaeger() as jaeger,
        servers.jaeger_v1() as web,
        servers.llama_server() as llama,
        sync_playwright() as playwright,
    ):
        trace_id = record_run(jaeger, llama)
        answer = servers.DIRECT.open(f"{jaeger.url}/api/traces/{trace_id}").read()
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 1110})
        # The page would fetch its icon font from another host.
        page.route(lambda url: not url.startswith(web.url), lambda route: route.abort())
        page.route("**/api/traces/*", lambda route: route.fulfill(body=answer))
        page.goto(f"{web.url}/trace/{trace_id}")
        page.get_by_text("execute_tool weather").click()
        page.get_by_text("Tags:").click()
        page.mouse.move(0, 0)
        page.add_style_tag(content=".anticon { visibility: hidden }")
        page.screenshot(path=PICTURE)


if __name__ == "__main__":
    main()
