"""Real Chromium, watched for errors and for anything that leaves the test's own server."""

import re
import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.service.harness import TOKEN

# The first is the same engine without the window, whose start costs a second for each profile.
_NAMES = ("chromium-headless-shell", "chromium", "google-chrome")
CHROMIUM = next(filter(None, map(shutil.which, _NAMES)), None)
MARKUP = "<img src=x onerror=alert(1)>"
_OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
]
_PATIENCE_MS = 90_000


@contextmanager
def chromium():
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE)
        yield browser
        browser.close()


class Visit:
    """A fresh profile. On leaving, it fails for any console message that was not `allowed`."""

    def __init__(self, browser, url, secret=TOKEN):
        self.url, self._secret = url, secret
        self.context = browser.new_context(
            viewport={"width": 1100, "height": 700}, reduced_motion="reduce"
        )
        self.context.set_default_timeout(_PATIENCE_MS)
        self.requests, self._complaints, self._allowed = [], [], []
        self.context.on("request", lambda request: self.requests.append(request))
        self.context.on("console", lambda message: self._complaints.append(message.text))
        self.context.on("weberror", lambda error: self._complaints.append(error.error.stack))
        self.page = self.context.new_page()

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        if failure:
            print(self._complaints, self.page.locator("body").inner_text())
        self.context.close()
        if failure:
            return
        for request in self.requests:
            assert request.url.removeprefix("blob:").startswith(f"{self.url}/"), request.url
            assert self._secret not in request.url + request.headers.get("referer", "")
        # Chromium's advice to web developers is no error.
        allowed = "|".join([r"^\[DOM\]", *self._allowed])
        unexpected = [text for text in self._complaints if not re.search(allowed, text)]
        assert not unexpected, unexpected

    def allow(self, *expected):
        """Patterns of console messages, or statuses: Chromium logs each refused request."""
        self._allowed += [f"status of {each}" if type(each) is int else each for each in expected]

    def open(self, address="jobs", key=TOKEN):
        if self.page.url == "about:blank":
            self.page.goto(f"{self.url}/")
            self.page.get_by_label("Key").fill(key)
            self.page.keyboard.press("Enter")
            expect(self.button("Sign out")).to_be_visible()
        self.page.goto(f"{self.url}/#/{address}")
        return self.page

    def button(self, name, within=None):
        return (within or self.page).get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def status(self):
        return self.page.locator(".heading .badge")

    def shown_id(self, kind):
        self.page.wait_for_url(re.compile(rf"/{kind}-\w+$"))
        return self.page.url.rpartition("/")[2]

    def error_beside(self, label):
        control = self.page.get_by_label(label, exact=True)
        expect(control).to_have_attribute("aria-invalid", "true")
        expect(control).to_be_focused()
        return self.page.locator(f"#{control.get_attribute('aria-describedby').split()[0]}")

    def download(self, name, within=None):
        """The saved file's name and content."""
        with self.page.expect_download() as started:
            self.button(name, within).click()
        return started.value.suggested_filename, Path(started.value.path()).read_bytes()

    def drop(self, path):
        """As the desktop does it: a real drag of a path, not an event made by a script."""
        box = self.page.locator(".drop").bounding_box()
        data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
        session = self.context.new_cdp_session(self.page)
        for type in ("dragEnter", "dragOver", "drop"):
            event = {"type": type, "x": box["x"] + 20, "y": box["y"] + 20, "data": data}
            session.send("Input.dispatchDragEvent", event)

    @contextmanager
    def holding(self, pattern):
        """Requests that match wait until the block ends, as on a slow network."""
        held = []
        self.page.route(pattern, lambda route: held.append(route))
        yield
        while not held:
            self.page.wait_for_timeout(20)
        # This lets them go on.
        self.page.unroute(pattern)

    def picture_in(self, title):
        """The top 16 rows of the picture that is really shown there, as RGBA values."""
        image = self.card(title).locator("img")
        return image.evaluate(
            """async (image) => {
                await image.decode();
                const canvas = new OffscreenCanvas(image.naturalWidth, 16).getContext("2d");
                canvas.drawImage(image, 0, 0);
                return [...canvas.getImageData(0, 0, image.naturalWidth, 16).data];
            }"""
        )

    def tab_to(self, target):
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("element => element === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}.")

    def press(self, target, key="Enter"):
        self.tab_to(target)
        self.page.keyboard.press(key)
