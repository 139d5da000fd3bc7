"""How quickly the web page opens a long run, and how smoothly it then moves.

Run it from the repository's root: python -m benchmarks.page [STEPS]. It needs playwright, and
chromium on PATH.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support import page_runs
from tests.support.browser import chromium, serving

# Acts once a frame, and gives the gaps between frames.
MEASURE = """async ([action, frames]) => {
    const tree = document.getElementById("steps");
    const search = document.getElementById("step-search");
    const press = (key) => tree.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    const scrollTo = (top) => tree.scrollTo(0, top);
    const act = {
        "scroll, 4 rows a frame": (frame) => scrollTo(frame * 112),
        "drag the scroll bar": (frame) => scrollTo((frame / frames) * tree.scrollHeight),
        "hold an arrow key": () => press("ArrowUp"),
        "fold and unfold all": () => document.getElementById("fold-all").click(),
        "zoom in and out": (frame) => press(frame % 2 ? "0" : "z"),
        "type a search": (frame) => {
            search.value = "catalogue/777".slice(0, 1 + (frame % 13));
            search.dispatchEvent(new Event("input"));
        },
    }[action];
    const gaps = [];
    let previous = await new Promise(requestAnimationFrame);
    for (let frame = 0; frame < frames; frame++) {
        act(frame);
        const now = await new Promise(requestAnimationFrame);
        gaps.push(now - previous);
        previous = now;
    }
    return gaps;
}"""
ACTIONS = (
    *("scroll, 4 rows a frame", "drag the scroll bar", "hold an arrow key"),
    *("fold and unfold all", "zoom in and out", "type a search"),
)
FRAMES = 120


def page_cpu_seconds(devtools):
    """Of the page's main thread. Unlike the gaps, it is little moved by other work."""
    metrics = devtools.send("Performance.getMetrics")["metrics"]
    return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")


def measure(page, url):
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")
    began, began_cpu = time.perf_counter(), time.process_time()
    page.goto(url)
    page.wait_for_selector("#detail h2", timeout=600_000)
    print(
        f"opens in {time.perf_counter() - began:.2f} s; CPU: server "
        f"{time.process_time() - began_cpu:.2f} s, page {page_cpu_seconds(devtools):.2f} s"
    )
    print(f"rows in the document: {page.get_by_role('treeitem').count()}")
    print(f"{'milliseconds a frame':24}{'CPU':>8}{'gap':>8}{'p95 gap':>9}")
    for action in ACTIONS:
        before = page_cpu_seconds(devtools)
        gaps = page.evaluate(MEASURE, [action, FRAMES])
        cpu = (page_cpu_seconds(devtools) - before) / FRAMES * 1000
        p95 = statistics.quantiles(gaps, n=20)[-1]
        print(f"{action:24}{cpu:8.1f}{statistics.median(gaps):8.1f}{p95:9.1f}")


def main(steps):
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder, "spans.db")
        with page_runs.recording(store) as recorder:
            page_runs.long_run(recorder, steps)
        print(f"a run of {steps:,} steps")
        with serving(store) as url, chromium() as browser:
            measure(browser.new_page(viewport={"width": 1440, "height": 900}), url)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
