"""Measures the web page in Chromium: with few jobs and with many, and sending large folders.

python -m benchmarks.page [history] [upload]

It also takes the picture for the docs, from the service at CDLGAN_URL, with CDLGAN_TOKEN:

python -m benchmarks.page picture JOB docs/page.png
"""

import os
import statistics
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
from playwright.sync_api import Browser

from benchmarks.load import _fill
from tests.service.harness import Service
from tests.web.browser import Visit, chromium

# From the change of address to the frame that shows the view.
_TIMED_VIEW = """async ([address, selector]) => {
    const frame = () => new Promise(requestAnimationFrame);
    const shown = async (address, selector) => {
        location.hash = `#/${address}`;
        do await frame(); while (!document.querySelector(selector));
    };
    await shown("compare", ".empty");
    const started = performance.now();
    await shown(address, selector);
    await frame();
    return performance.now() - started;
}"""
_VIEWS = {
    "The newest 50 jobs": ("jobs", "td"),
    "The oldest 50 jobs": ("jobs?cursor=51", "td"),
    "Failed jobs": ("jobs?status=failed", "td"),
    "A job's curves": ("jobs/job-50", "canvas"),
}


def _visit(stack: ExitStack, browser: Browser, **history: int) -> Visit:
    service = stack.enter_context(Service(stack.enter_context(tempfile.TemporaryDirectory())))
    service.start(workers=0)
    if history:
        _fill(service.database(), **history)
    return stack.enter_context(Visit(browser, service.url))


def history(stack: ExitStack, browser: Browser) -> None:
    """The same views, in turn, of 500 jobs and of 10,000 with a hundred times the metrics."""
    few = _visit(stack, browser, jobs=500, points=2000).open()
    many = _visit(stack, browser, jobs=10_000, points=200_000).open()
    for label, view in _VIEWS.items():
        pairs = [[page.evaluate(_TIMED_VIEW, view) for page in (few, many)] for _ in range(7)]
        small, large = map(statistics.median, zip(*pairs, strict=True))
        print(f"| {label} | {small:.0f} ms | {large:.0f} ms | {large / small:.2f} |", flush=True)


def _browser_megabytes() -> float:
    """Memory of Chromium's own, apart from the files that it maps."""
    own = (child for child in psutil.Process().children(recursive=True) if "chrom" in child.name())
    return sum(info.rss - info.shared for info in map(psutil.Process.memory_info, own)) / 1e6


def upload(stack: ExitStack, browser: Browser) -> None:
    """Peak memory while a folder is sent. The files are sparse, so they take no disk."""
    visit = _visit(stack, browser)
    visit.allow(404)
    for count, size in ((500, 2_000_000), (20_000, 2000)):
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for index in range(count):
            with (folder / f"{index}.jpg").open("wb") as file:
                file.truncate(size)
        page = visit.open("datasets")
        before = peak = _browser_megabytes()
        visit.drop(folder)
        visit.button("Upload").click()
        while page.url.endswith("/datasets"):
            peak = max(peak, _browser_megabytes())
            page.wait_for_timeout(250)
        label = f"{count:,} files, {count * size / 1e6:,.0f} MB"
        print(f"| {label} | {peak - before:.0f} MB |", flush=True)


def picture(job: str, path: str) -> None:
    """A training job's page, down to the end of its samples and curves."""
    url, key = os.environ["CDLGAN_URL"].rstrip("/"), os.environ["CDLGAN_TOKEN"]
    with chromium() as browser, Visit(browser, url, key) as visit:
        visit.page.set_viewport_size({"width": 1240, "height": 1400})
        page = visit.open(f"jobs/{job}", key)
        visit.picture_in("Samples")
        visit.card("Losses").locator("canvas").wait_for()
        box = page.locator(".columns").first.bounding_box()
        height = box["y"] + box["height"] + 15
        page.screenshot(path=path, clip={"x": 0, "y": 0, "width": 1240, "height": height})


if __name__ == "__main__":
    if sys.argv[1:2] == ["picture"]:
        sys.exit(picture(*sys.argv[2:]))
    parts = {part.__name__: part for part in (history, upload)}
    for name in sys.argv[1:] or parts:
        with chromium() as browser, ExitStack() as stack:
            parts[name](stack, browser)
