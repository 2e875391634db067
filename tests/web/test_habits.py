"""What people do to a page: click twice, go back, leave things half done. Nothing here trains."""

import json
import re
from datetime import date, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.service.harness import TINY, TOKEN, pictures, zipped
from tests.web.browser import MARKUP


@pytest.fixture
def archive(tmp_path):
    (path := tmp_path / "mnist.zip").write_bytes(zipped(pictures(4)))
    return path


def posts(visit):
    sent = [request.url for request in visit.requests if request.method == "POST"]
    return [url.partition("/v1/")[2] for url in sent if "dry_run" not in url]


def test_a_question_and_a_toast_end_with_their_view(service, visit):
    visit.allow(404)
    kept, gone = service.submit(), service.submit()
    for id in (kept, gone):
        service.call("POST", f"/v1/jobs/{id}/cancel")
        page = visit.open(f"jobs/{id}")
    expect(page.locator(".line .id")).to_have_text(gone)
    visit.button("Delete").dblclick()
    expect(page.get_by_role("dialog")).to_contain_text(gone)
    page.go_back()
    expect(page.locator(".line .id")).to_have_text(kept)
    expect(page.locator("dialog")).to_have_count(0)

    page.go_forward()
    with visit.holding("**/metrics.csv"):
        visit.button("Metrics CSV").click()
        service.call("DELETE", f"/v1/jobs/{gone}", 204)
    toast = page.locator(".toast span")
    expect(toast).to_have_text(f"“Metrics CSV” failed. There is no job {gone}.")
    page.go_back()
    expect(page.locator(".line .id")).to_have_text(kept)
    assert toast.count() == 0


def test_a_late_answer_does_not_take_the_user_elsewhere(service, visit):
    page = visit.open("new/studies")
    page.get_by_label("Spec").fill(json.dumps({"name": "late", "base": TINY, "seeds": [0]}))
    with visit.holding("**/v1/studies"):
        visit.button("Start the study").click()
        visit.link("Workers").click()
        expect(page.get_by_text("No worker is alive")).to_be_visible()
    page.wait_for_event("response", lambda reply: reply.request.method == "POST")
    page.wait_for_event("response", lambda reply: "/workers" in reply.url)
    assert page.url.endswith("#/workers")


def test_a_double_click_acts_once(service, visit):
    id = service.submit()
    visit.open(f"jobs/{id}")
    # The button has become Resume by the time of the second click.
    visit.button("Pause").click()
    expect(visit.status()).to_have_text("paused")
    visit.button("Resume").hover()
    visit.page.mouse.down(click_count=2)
    visit.page.mouse.up(click_count=2)
    expect(visit.button("Resume")).to_be_enabled()
    visit.page.mouse.down(click_count=2)
    visit.page.mouse.up(click_count=2)
    visit.page.wait_for_event("response")
    assert posts(visit) == [f"jobs/{id}/pause"]


def test_files_and_their_options_go_together(service, visit, archive):
    visit.allow(404, 422)
    page = visit.open("datasets")
    visit.drop(archive)
    page.get_by_label("Keep at most").fill("3")
    visit.drop(archive)
    expect(page.get_by_label("Keep at most")).to_have_value("")
    visit.button("Upload").click()
    expect(page.get_by_role("dialog")).to_contain_text("mnist is a built-in dataset")
    visit.button("Keep it").click()
    expect(page.get_by_label("Name", exact=True)).to_be_focused()

    page.keyboard.type("mine")
    page.get_by_label("Split").select_option("test")
    page.get_by_label("Keep at most").fill("1,000")
    visit.button("Upload").click()
    expect(visit.card("Importing")).to_be_visible()
    (job,) = service.items("/v1/jobs", kind="import", dataset="mine")
    assert (job["spec"]["options"]["split"], job["spec"]["options"]["subset"]) == ("test", 1000)

    visit.link("Datasets").click()
    visit.drop(archive)
    expect(page.get_by_text("mnist.zip: 1 file")).to_be_visible()
    visit.button("Sign out").click()
    page.get_by_label("Key").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.get_by_text("Drop a zip or a folder here")).to_be_visible()
    expect(visit.button("Upload")).to_be_hidden()


def test_the_form_keeps_a_dataset_that_is_gone(service, visit, archive):
    visit.allow(422)
    added = service.call("POST", "/v1/datasets?name=brief", 201, content=archive.read_bytes())
    page = visit.open("new/jobs?dataset=brief")
    expect(page.get_by_text("The job waits for its import")).to_be_visible()
    service.call("POST", f"/v1/jobs/{added['job']}/cancel")
    for _ in ("as it goes", "on arrival"):
        expect(page.get_by_text("There is no dataset 'brief'")).to_be_visible()
        expect(page.get_by_label("Dataset", exact=True)).to_have_value("brief")
        page.reload()


def test_a_draft_is_kept_until_it_is_sent(service, visit):
    page = visit.open("new/jobs?dataset=digits")
    page.get_by_label("Score").select_option("none")
    page.get_by_label("Steps").fill("1 2 3")
    visit.button("Start training").click()
    expect(visit.error_beside("Steps")).to_contain_text("Give one number")
    page.get_by_label("Steps").fill("1,000")
    page.get_by_label("Time limit").fill("1,5")
    visit.button("Edit as a spec").click()
    spec = page.get_by_label("Spec", exact=True)
    request = {"kind": "train", "dataset": "digits", "steps": 1000, "max_seconds": 90}
    assert json.loads(spec.input_value()) == {**request, "evaluation": None}
    spec.fill("half done")
    page.reload()
    expect(spec).to_have_value("half done")

    page.go_back()
    expect(page.get_by_label("Score")).to_have_value("none")
    visit.button("Start training").click()
    assert service.job(visit.shown_id("job"))["request"] == {**request, "evaluation": None}
    page.go_back()
    expect(page.get_by_label("Steps")).to_have_value("")


def test_a_list_keeps_its_filters_and_its_scroll(service, visit):
    service.call("POST", "/v1/studies", 201, json={"base": TINY, "seeds": list(range(30))})
    page = visit.open("jobs")
    expect(page.locator("tbody tr").first).to_be_visible()
    page.get_by_text("More filters").click()
    with visit.holding("**/v1/jobs?*"):
        page.get_by_label("Owner").fill("admin")
        page.get_by_label("Dataset").click()
        page.keyboard.type("digits")
        page.get_by_label("Kind").select_option("train")
    page.wait_for_url(re.compile(r"\?kind=train&dataset=digits&owner=admin$"))
    expect(page.get_by_role("row", name="Import of")).to_have_count(0)

    link = page.locator("td.name a").nth(25)
    link.scroll_into_view_if_needed()
    height = page.evaluate("scrollY")
    assert height > 500
    link.click()
    expect(visit.card("Log")).to_be_visible()
    for come_back in (page.go_back, page.reload):
        come_back()
        expect(link).to_be_in_viewport()
        assert page.evaluate("scrollY") == height
        expect(page.get_by_label("Owner")).to_have_value("admin")


def test_jobs_are_named_found_and_ended_by_a_filter(service, visit):
    other, id = service.submit(name="other"), service.submit(seed=77)
    page = visit.open(f"jobs/{id}")
    expect(page.locator(".heading")).to_contain_text("seed=77")
    page.get_by_text("Name, tags and notes").click()
    for label, typed in {"Name": MARKUP, "Tags": "a&b, wide", "Notes": "Tried on Friday"}.items():
        page.get_by_label(label, exact=True).fill(typed)
    visit.button("Save").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    expect(page.get_by_text("Notes. Tried on Friday")).to_be_visible()

    visit.link("a&b").click()
    listed = page.locator("small.id")
    expect(listed).to_have_text([id])
    page.get_by_label("Tag", exact=True).fill("")
    expect(listed.nth(1)).to_have_text(other)
    page.get_by_label("Search").fill("friday")
    expect(listed).to_have_text([id])
    today = date.fromtimestamp(datetime.fromisoformat(service.job(id)["created_at"]).timestamp())
    for day, found in ((today - timedelta(1), []), (today, [id])):
        page.get_by_label("Sent up to").fill(day.isoformat())
        expect(listed).to_have_text(found)

    for verb, state in (("Cancel", "unfinished"), ("Delete", "finished")):
        visit.button(f"{verb} matching jobs").click()
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"1 {state} job.*{id}"))
        visit.button(f"Yes, {verb.lower()}").click()
        expect(page.get_by_role("row", name="queued")).to_have_count(0)
    expect(listed).to_have_count(0)
    assert service.job(other)["status"] == "queued"


def test_an_admin_sets_and_lifts_caps(service, visit):
    service.call("POST", "/v1/keys", 201, json={"name": "ada", "role": "write"})
    page = visit.open("usage")
    page.get_by_label("Key", exact=True).select_option("ada")
    page.get_by_label("Devices at once").fill("0")
    page.get_by_label("Stored GB").fill("1.5")
    visit.button("Save the caps").click()
    expect(page.get_by_role("row", name="ada")).to_contain_text("of 1.5 GB")
    page.reload()
    expect(page.get_by_label("Stored GB")).to_have_value("1.5")
    page.get_by_label("Stored GB").fill("")
    visit.button("Save the caps").click()
    expect(page.get_by_role("row", name="ada")).not_to_contain_text("GB")
    (use,) = [use for use in service.items("/v1/usage") if use["owner"] == "ada"]
    assert (use["max_priority"], use["max_devices"], use["max_bytes"]) == (None, 0, None)
