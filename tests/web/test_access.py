"""Signing in, roles, long lists, and where the page's files come from. Nothing here trains."""

import os
import pty
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from playwright.sync_api import Error, expect

from cdlgan_api.routes import sign_in
from cdlgan_store.errors import Unauthorized
from tests.service.harness import CDLGAN, TINY, TOKEN, Service
from tests.service.relay import Relay
from tests.service.servers import until
from tests.web.browser import Visit

ROOT = Path(__file__).parents[2]
LINK = r"(http\S+/#\w+=\S+)\s"


def test_on_a_terminal_up_prints_a_link_that_signs_in_without_the_key(browser, tmp_path):
    key = "a+b/c=&#%"
    with Service(tmp_path, token=key) as service, Visit(browser, service.url, key) as visit:
        reader, writer = pty.openpty()
        command = [*CDLGAN, "up", "--port", str(service.port), "--workers", "0"]
        with (
            subprocess.Popen(command, env=service.environment, stdout=writer) as up,
            os.fdopen(reader) as terminal,
        ):
            os.close(writer)
            try:
                link = next(found[1] for line in terminal if (found := re.search(LINK, line)))
                assert key not in unquote(link)
                visit.page.goto(link)
                expect(visit.page.get_by_text("No jobs yet")).to_be_visible()
                assert visit.page.url == f"{service.url}/#/jobs"
                again = service.client_for(link.rpartition("=")[2]).post("/sign-in")
                assert again.status_code == 401
            finally:
                up.terminate()


def test_into_a_log_up_prints_a_link_that_works_once(browser, tmp_path):
    with Service(tmp_path) as service:
        service.spawn("up", "--port", str(service.port), "--workers", "0")
        link = until(lambda: re.search(LINK, service.logs()))[1]
        assert service.client_for("wrong").post("/sign-in").status_code == 401
        for seen in ("No jobs yet", "This link has been used"):
            with Visit(browser, service.url) as visit:
                visit.allow(401)
                visit.page.goto(link)
                expect(visit.page.get_by_text(seen)).to_be_visible()


def test_with_an_operators_database_up_logs_no_way_in(tmp_path):
    with Service(tmp_path, database_url=f"sqlite:///{tmp_path}/theirs.db") as service:
        service.spawn("up", "--port", str(service.port), "--workers", "0")
        until(lambda: "Its page asks for that key" in service.logs())
        assert "#" not in service.logs()


def test_a_code_lapses(monkeypatch):
    monkeypatch.setattr(sign_in, "_CODE_MINUTES", 0)
    app = FastAPI()
    app.state.store = None
    app.include_router(sign_in.router("code"))
    with pytest.raises(Unauthorized, match="too old"):
        TestClient(app).post("/sign-in", headers={"Authorization": "Bearer code"})


def test_a_typed_key_has_its_role_in_every_tab_until_it_is_revoked(service, visit):
    visit.allow(401)
    job = service.submit()
    token = service.call("POST", "/v1/keys", 201, json={"name": "guest", "role": "read"})["token"]
    page = visit.page
    page.goto(f"{service.url}/#/jobs/{job}")
    expect(page.get_by_label("Key")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_text("This key is not known")).to_be_visible()
    page.get_by_label("Key").fill(f" {token} ")
    page.keyboard.press("Enter")
    expect(visit.status()).to_have_text("queued")
    expect(page.locator(".heading .actions > *")).to_have_text(["Compare"])

    second = visit.context.new_page()
    second.goto(service.url)
    expect(second.get_by_text(job)).to_be_visible()
    assert page.evaluate("localStorage.length") == 0 and visit.context.cookies() == []
    service.call("DELETE", "/v1/keys/guest", 204)
    for tab in (second, page):
        expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
        assert token not in tab.evaluate("JSON.stringify(sessionStorage)")


def test_a_key_stays_with_its_own_prefix(service, visit):
    page = visit.open()
    for tab in (visit.context.new_page(), page):
        tab.goto(f"{service.url}/team/gan/")
        expect(tab.get_by_role("heading", name="Sign in")).to_be_visible()
    assert not [request for request in visit.requests if "/team/gan/v1/" in request.url]


def test_a_long_list_is_fetched_a_page_at_a_time(service, visit):
    page = visit.open("new/studies")
    page.get_by_label("Spec").fill(
        f"base: {TINY}\nseeds: {list(range(60))}".replace("None", "null")
    )
    visit.button("Start the study").click()
    newest_first = [job["id"] for job in service.items("/v1/jobs", study=visit.shown_id("study"))]
    visit.link("All runs").click()
    expect(page.locator("small.id")).to_have_text(newest_first[:50])
    visit.link("Next page").click()
    expect(page.locator("small.id")).to_have_text(newest_first[50:])
    service.call("POST", f"/v1/jobs/{newest_first[7]}/cancel")
    page.get_by_label("Status").select_option("cancelled")
    expect(page.locator("small.id")).to_have_text([newest_first[7]])


def test_both_pages_work_behind_a_prefix_with_no_other_host(browser, service):
    def strip_prefix(request):
        return request.replace(b" /team/gan/", b" /", 1)

    with (
        Relay(service.port, strip_prefix) as proxy,
        Visit(browser, f"{proxy.url}/team/gan") as visit,
    ):
        page = visit.open("workers")
        expect(page.get_by_text("No worker is alive")).to_be_visible()
        visit.link("API").click()
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".modal-ux input").fill(TOKEN)
        page.locator(".modal-ux button.authorize").click()
        page.locator(".modal-ux .btn-done").click()
        page.get_by_text("Own Key").click()
        visit.button("Try it out").click()
        visit.button("Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"role": "admin"')


def test_the_browser_itself_refuses_markup_and_other_hosts(service, visit):
    policy = service.client.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'") and not re.search(r"unsafe|http|\*", policy)
    visit.allow("TrustedHTML")
    with pytest.raises(Error, match="TrustedHTML"):
        visit.open().evaluate("document.body.innerHTML = '<b>'")
    for path in ("/page/%2e%2e/app.py", "/page/views", "/swagger/%2e%2e%2fcore.py"):
        assert service.client.get(path).status_code == 404


def test_the_wheel_holds_the_whole_page(tmp_path):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    page = ROOT / "api/cdlgan_api/page"
    files = {str(path.relative_to(ROOT / "api")) for path in page.rglob("*") if path.is_file()}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert "cdlgan_api/page/index.html" in files <= set(wheel.namelist())
