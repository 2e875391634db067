"""From a folder of pictures to a downloaded model, in a browser, with real training."""

import csv
import hashlib
import io
import json
import re
import statistics
import tarfile
import time

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from sqlalchemy import select

from cdlgan import load_dataset
from cdlgan.specs.base import merge
from cdlgan_store.db import tables
from tests.service.harness import TINY, TOKEN, pictures, zipped
from tests.web.browser import MARKUP

SCORED = {"extractor": "classifier", "samples": 32, "every": 5}
SMALL = {**TINY, "dataset": "pets", "steps": 10, "evaluation": SCORED}


@pytest.fixture(scope="module")
def service(service):
    service.start_worker(name=MARKUP)
    service.add_dataset("pets", zipped(pictures()))
    return service


@pytest.fixture(scope="module")
def study(service):
    spec = {"name": MARKUP, "base": SMALL, "variants": {MARKUP: {}}, "seeds": [0, 1]}
    made = service.call("POST", "/v1/studies", 201, json=spec)
    for run in made["jobs"]:
        service.wait(run["id"])
    return service.call("GET", f"/v1/studies/{made['id']}")


def top_of(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGBA"))[:16].ravel().tolist()


def unpacked(content):
    with tarfile.open(fileobj=io.BytesIO(content)) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def value_in(legend_entry):
    return float(legend_entry.locator("b").inner_text().replace(",", ""))


@pytest.mark.parametrize("how", ["dropped", "chosen"])
def test_a_folder_gives_the_dataset_that_the_library_reads(service, visit, tmp_path, how):
    visit.allow(404, 422)
    folder, long = tmp_path / "My Café", "猫" * 60
    # More files than a browser hands over at once, and paths too long for a plain tar.
    for index, pixels in enumerate(pictures(260)):
        path = folder / (MARKUP, long)[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    (folder / MARKUP / f"{MARKUP}.jpg").write_text("no picture")
    (folder / ".env").write_text("private")
    page = visit.open("datasets")
    if how == "dropped":
        visit.drop(folder)
    else:
        with page.expect_file_chooser() as chooser:
            visit.button("Choose a folder").click()
        chooser.value.set_files(folder)
    expect(page.get_by_text("My Café: 261 files")).to_be_visible()
    expect(page.get_by_label("Name", exact=True)).to_have_value("my-cafe")
    visit.button("Upload").click()

    expect(visit.card("Skipped files").get_by_role("cell").first).to_have_text(
        f"{MARKUP}/{MARKUP}.jpg"
    )
    expect(visit.card("Contents").locator(".chip")).to_have_text([f"{MARKUP} 130", f"{long} 130"])
    expected = load_dataset(folder, cache=tmp_path / "cache").info.sha256
    assert service.call("GET", "/v1/datasets/my-cafe")["sha256"] == expected
    preview = service.client.get("/v1/datasets/my-cafe/preview.png").content
    assert visit.picture_in("What the model will see") == top_of(preview)

    visit.button("Delete").click()
    visit.button("Yes, delete").click()
    expect(page.locator(".tile")).to_have_text([re.compile("pets")])


def test_a_folder_with_a_table_of_labels_is_added_to_a_dataset(service, visit, tmp_path):
    visit.allow(404, 422)
    (folder := tmp_path / "more").mkdir()
    for index in range(3):
        Image.new("RGBA", (16, 16)).save(folder / f"{index}.png")
    (folder / "pets.csv").write_text("file,breed,coat\n0.png,b,x\n1.png,c,x\n2.png,c,y\n")
    page = visit.open("datasets")
    visit.drop(folder)
    page.get_by_text("More options").click()
    page.get_by_label("Base").fill("pest")
    page.get_by_label("Label column").fill("breed")
    visit.button("Upload").click()
    expect(visit.error_beside("Base")).to_contain_text("no dataset 'pest'")
    page.get_by_label("Base").fill("pets")
    visit.button("Upload").click()
    expect(visit.card("Contents").locator(".chip")).to_have_text(["a 20", "b 21", "c 2"])
    expect(visit.card("Notes")).to_contain_text("blank, all of one colour: 3 of 43")
    service.call("DELETE", "/v1/datasets/more", 204)


def test_a_chosen_zip_that_is_damaged_gives_its_cause(service, visit, tmp_path):
    visit.allow(404, 409, 422)
    (tmp_path / "pets.zip").write_bytes(zipped(pictures())[:-200])
    page = visit.open("datasets")
    with page.expect_file_chooser() as chooser:
        visit.button("Choose files").click()
    chooser.value.set_files(tmp_path / "pets.zip")
    visit.button("Upload").click()
    expect(visit.error_beside("Name")).to_contain_text("exists")
    page.get_by_label("Name", exact=True).fill(MARKUP)
    visit.button("Upload").click()
    expect(visit.error_beside("Name")).to_contain_text("letters, digits")
    page.get_by_label("Name", exact=True).fill("damaged")
    visit.button("Upload").click()
    cause = page.locator(".notice.error").inner_text()
    error = service.items("/v1/jobs", dataset="damaged")[0]["error"]
    assert error in cause
    visit.link("Datasets").click()
    expect(
        page.locator(".notice.error").filter(has=visit.link("The import of damaged"))
    ).to_contain_text(error)
    visit.button("Delete its record").click()
    expect(page.locator(".notice.error")).to_have_count(0)


def test_a_run_is_started_watched_paused_resumed_and_cancelled_by_keyboard(service, visit):
    visit.allow(422, "net::ERR_")
    page = visit.open("jobs")
    visit.press(visit.link("Train a model"))
    visit.press(page.get_by_label("Learn each class"), "Space")
    visit.press(page.get_by_text("More options"))
    page.get_by_label("Backbone").select_option("dcgan")
    page.get_by_label("Score").select_option("none")
    for label, typed in {"Width": "4", "Batch size": "1", "Steps": "900000"}.items():
        visit.tab_to(page.get_by_label(label, exact=True))
        page.keyboard.type(typed)
    page.keyboard.press("Enter")
    expect(visit.error_beside("Batch size")).to_contain_text("greater than or equal to 2")
    page.keyboard.press("Control+A")
    page.keyboard.type("8\n")
    id = visit.shown_id("job")
    spec = service.job(id)["spec"]
    assert (spec["dataset"], spec["batch_size"], spec["model"]["conditional"]) == ("pets", 8, True)

    expect(visit.card("Progress")).to_contain_text(re.compile(r"Images a second[1-9]"))
    expect(visit.card("Losses").get_by_role("button", name="g_loss")).to_be_visible()
    # The button keeps the focus through every redraw.
    visit.press(visit.button("Pause"))
    expect(visit.status()).to_have_text("paused")
    expect(visit.button("Resume")).to_be_focused()
    step = service.job(id)["progress"]["step"]
    expect(visit.card("Progress")).to_contain_text(f"{step:,} of 900,000")
    expect(page.get_by_role("log")).to_contain_text(f"Handed back at step {step}.")

    service.api.kill()
    service.api.wait()
    expect(page.get_by_text("The service does not answer")).to_be_visible()
    service.start(workers=0)
    expect(page.get_by_text("The service does not answer")).to_be_hidden()

    page.keyboard.press("Enter")
    expect(page.get_by_role("log")).to_contain_text(f"Training from step {step} ")
    visit.press(visit.link("Workers"))
    expect(page.get_by_role("cell").first).to_have_text(MARKUP)
    visit.press(visit.link(id))
    visit.press(visit.button("Cancel"))
    visit.press(visit.button("Yes, cancel"))
    expect(visit.status()).to_have_text("cancelled")


def test_the_form_shows_a_dry_run_and_sends_only_what_was_chosen(service, visit):
    visit.allow(422)
    service.add_dataset("large", zipped(pictures(4, side=128)), resolution=128)
    page = visit.open("new/jobs?dataset=large")
    page.get_by_text("More options").click()
    page.get_by_label("Backbone").select_option("dcgan")
    expect(page.get_by_label("Width")).to_have_attribute("placeholder", "16")
    page.get_by_label("Time limit").fill("1.5")
    expect(page.get_by_label("Steps")).to_have_attribute("placeholder", "None")
    expect(page.get_by_text("dcgan of width 8, for 1 min 30 s, scored by")).to_be_visible()

    page.get_by_label("Batch size").fill("1")
    page.get_by_label("Seed").focus()
    expect(page.get_by_text("greater than or equal to 2")).to_be_visible()
    expect(page.get_by_label("Seed")).to_be_focused()
    page.get_by_label("Batch size").fill("")
    expect(page.get_by_text("greater than or equal to 2")).to_be_hidden()

    page.get_by_label("Score").select_option("none")
    page.get_by_label("Device").select_option("cuda")
    visit.button("Start training").click()
    id = visit.shown_id("job")
    expect(visit.card("Progress")).to_contain_text("Time limit1 min 30 s")
    chosen = {"dataset": "large", "model": {"backbone": "dcgan"}, "resources": {"device": "cuda"}}
    request = {"kind": "train", **chosen, "max_seconds": 90, "evaluation": None}
    assert service.call("POST", f"/v1/jobs/{id}/cancel")["request"] == request
    visit.link("Copy").click()
    assert json.loads(page.get_by_label("Spec", exact=True).input_value()) == request
    service.call("DELETE", "/v1/datasets/large", 204)

    visit.open("new/jobs?dataset=gaussian-1d")
    expect(page.get_by_label("Recipe")).to_contain_text("toy (default)")


def test_a_run_goes_on_for_a_time(service, visit):
    id = service.wait(service.submit(SMALL))["id"]
    page = visit.open(f"jobs/{id}")
    page.get_by_text("Train further").click()
    page.get_by_label("New total of minutes").fill("60")
    visit.button("Go on training").click()
    expect(visit.card("Progress")).to_contain_text(re.compile(r"of about [\d,]+Time limit1 h"))
    expect(visit.open("jobs").get_by_role("row", name=id)).to_contain_text("/ about")
    assert service.call("POST", f"/v1/jobs/{id}/cancel")["spec"]["steps"] is None


def test_a_finished_run_shows_its_history_and_gives_all_its_files(service, visit, study):
    id = study["jobs"][0]["id"]
    artifacts = service.items(f"/v1/jobs/{id}/artifacts")
    page = visit.open(f"jobs/{id}")
    for key, step in (("Home", 1), ("ArrowRight", 10)):
        page.get_by_role("slider").press(key)
        expect(page.get_by_alt_text(f"Samples at step {step}", exact=True)).to_be_visible()
        grid = service.client.get(f"/v1/jobs/{id}/artifacts/grid-{step:08d}.png").content
        assert visit.picture_in("Samples") == top_of(grid)
    visit.button("Play").click()
    expect(page.get_by_role("slider")).to_have_value("1")
    expect(visit.button("Play")).to_be_visible()
    assert visit.download("PNG") == (f"{id}-grid-00000010.png", grid)

    metrics = {point["step"]: point["values"] for point in service.items(f"/v1/jobs/{id}/metrics")}
    score = visit.card("Score").get_by_role("button", name="fd_classifier")
    assert value_in(score) == pytest.approx(metrics[10]["fd_classifier"], rel=1e-3)
    page.get_by_role("img", name="Score by step").press("ArrowLeft")
    expect(visit.card("Score")).to_contain_text("step 5")
    assert value_in(score) == pytest.approx(metrics[5]["fd_classifier"], rel=1e-3)

    everything = page.get_by_role("button", name="All files").inner_text()
    files = unpacked(visit.download(everything)[1])
    assert {name: hashlib.sha256(content).hexdigest() for name, content in files.items()} == {
        f"{id}/{artifact['name']}": artifact["sha256"] for artifact in artifacts
    }
    assert visit.download("generator.safetensors")[1] == files[f"{id}/generator.safetensors"]
    assert json.loads(visit.download("Spec")[1]) == service.job(id)["spec"]
    assert b"Training from step 0" in visit.download("Log")[1]
    for button, ending in (("Metrics CSV", "csv"), ("TensorBoard", "tfevents")):
        name, content = visit.download(button)
        assert content == service.client.get(f"/v1/jobs/{id}/metrics.{ending}").content
        assert id in name and f".{ending}" in name


def test_a_model_is_exported_and_sampled(service, visit, study):
    visit.allow(409, 422)
    page = visit.open(f"jobs/{study['jobs'][0]['id']}")
    page.get_by_text("Train further").click()
    page.get_by_label("New total of steps").fill("10")
    visit.button("Go on training").click()
    expect(visit.error_beside("New total of steps")).to_contain_text("has run its 10 steps")
    visit.button("Export safetensors").dblclick(delay=100)
    page.get_by_label("Count").fill("5000")
    visit.button("Make samples").click()
    expect(visit.error_beside("Count")).to_contain_text("A grid holds up to")
    page.get_by_label("Count").fill("")
    page.get_by_text("More options").click()
    page.get_by_label("Seeds").fill("1 2, 3")
    visit.button("Make samples").click()
    exported = unpacked(visit.download("Download", page.get_by_role("row", name="Export"))[1])
    assert {name.partition("/")[2] for name in exported} == {
        "generator.safetensors",
        "config.json",
        "README.md",
    }
    _, samples = visit.download("Download", page.get_by_role("row", name="Samples as grid"))
    visit.link("Samples as grid").click()
    expect(page.get_by_alt_text("Samples", exact=True)).to_be_visible()
    assert visit.picture_in("Samples") == top_of(samples)
    sample, _ = service.items("/v1/jobs", parent=study["jobs"][0]["id"])
    assert sample["spec"]["seeds"] == [1, 2, 3]


def test_a_model_is_kept_brought_back_and_used(service, visit, tmp_path):
    visit.allow(404, 409, 422)
    id = service.submit(merge(SMALL, {"model": {"conditional": True}}))
    result = service.wait(id)["result"]
    page = visit.open(f"jobs/{id}")
    expect(visit.card("Copies")).to_contain_text(f"0% of {result['copies']['samples']} samples")
    nearest = service.client.get(f"/v1/jobs/{id}/artifacts/nearest.png").content
    assert visit.picture_in("Copies") == top_of(nearest)
    expect(visit.card("Progress")).not_to_contain_text("copies")
    names = [row["name"] for row in result["score_report"]["classes"]]
    expect(visit.card("Each class").locator("td.name")).to_have_text(names)
    page.get_by_text("Project a picture").click()
    page.get_by_label("Picture", exact=True).set_input_files(__file__)
    visit.button("Find its latent").click()
    expect(visit.error_beside("Picture")).to_contain_text("test_journey.py was not read.")
    page.get_by_text("Keep it by name").click()
    page.get_by_label("Call it").fill("Kept")
    visit.button("Keep the model").dblclick(delay=100)
    expect(visit.card("Contents").locator(".chip")).to_have_text(["a", "b"])
    (file := tmp_path / "kept.safetensors").write_bytes(visit.download("Download")[1])
    visit.button("Delete").click()
    visit.button("Yes, delete").click()

    page.get_by_label("File").set_input_files(__file__)
    page.get_by_label("Name", exact=True).fill("back")
    visit.button("Upload").click()
    expect(visit.error_beside("File")).to_contain_text("safetensors")
    page.get_by_label("File").set_input_files(file)
    visit.button("Upload").click()
    expect(visit.card("Contents")).to_contain_text("what its author says")
    assert service.call("GET", "/v1/models/back")["weights_sha256"] == result["weights_sha256"]

    page.set_viewport_size({"width": 360, "height": 700})
    page.get_by_text("Project a picture").click()
    for index, name in enumerate("ba"):
        Image.fromarray(pictures(1, side=40, seed=index)[0]).save(tmp_path / "photo.jpg")
        page.get_by_label("Picture", exact=True).set_input_files(tmp_path / "photo.jpg")
        page.get_by_label("Its class").fill(name)
        visit.button("Find its latent").click()
        page.locator(".tile", has_text=f"{name} · step 10").get_by_role("checkbox").check()
        expect(visit.button("Find its latent")).to_be_enabled()
    for path in ("/v1/datasets", "/v1/jobs?kind=import"):
        assert "to-project" not in service.client.get(path).text
    visit.button("Morph between those ticked").click()
    _, morph = visit.download("Download", page.get_by_role("row", name="Samples as gif"))
    assert Image.open(io.BytesIO(morph)).format == "GIF"
    sample, *found = service.items("/v1/jobs", parent="model:back")
    assert sample["spec"]["latents"] == [job["result"]["latent"] for job in found[::-1]]
    assert sample["spec"]["classes"] == ["b", "a"]

    page.get_by_text("More options").click()
    page.get_by_label("Format").select_option("npz")
    page.get_by_label("Per class").fill("2")
    page.get_by_label("Drop copies").check()
    visit.button("Make samples").click()
    _, labelled = visit.download("Download", page.get_by_role("row", name="Samples as npz"))
    assert sorted(np.load(io.BytesIO(labelled))["labels"]) == [0, 0, 1, 1]
    assert service.items("/v1/jobs", parent="model:back")[0]["spec"]["drop_copies"]
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    visit.button("Fine-tune").click()
    page.get_by_label("Dataset").select_option("pets")
    page.get_by_label("Steps").fill("1")
    page.get_by_label("Score").select_option("none")
    visit.button("Start training").click()
    expect(visit.card("Kept from its parent")).to_contain_text("Generator100%DiscriminatorFresh")
    expect(visit.link("model:back")).to_have_attribute("href", "#/models/back")


def test_a_dataset_is_checked_for_copies_of_another(visit):
    page = visit.open("datasets/pets")
    page.get_by_text("Score it against another dataset").click()
    page.get_by_label("Against").select_option("pets")
    page.get_by_label("Measure").select_option("copies")
    visit.button("Score it").click()
    expect(visit.card("Copies")).to_contain_text("100%")
    expect(visit.card("Progress")).not_to_contain_text("copies")


def test_a_model_outlasts_further_training_that_is_cancelled(service, visit):
    id = service.submit(SMALL)
    score = service.wait(id)["result"]["scores"]["fd_classifier"]
    model = service.client.get(f"/v1/jobs/{id}/artifacts/generator.safetensors").content
    service.call("POST", f"/v1/jobs/{id}/resume", json={"steps": 900_000})
    service.call("POST", f"/v1/jobs/{id}/cancel")
    page, stages = visit.open(f"jobs/{id}"), visit.card("Finished earlier")
    expect(stages).to_contain_text("by classifier against pets")
    shown = stages.locator("td.number").inner_text().split()[0].replace(",", "")
    assert float(shown) == pytest.approx(score, rel=1e-3)
    assert visit.download(stages.get_by_role("button").inner_text(), stages)[1] == model
    page.get_by_label("Checkpoint").select_option(label="Step 10")
    visit.button("Make samples").click()
    expect(visit.link("Samples as grid")).to_be_visible()
    assert service.items("/v1/jobs", parent=id)[0]["spec"]["checkpoint"] == 10


def test_a_failure_shows_its_cause(service, visit):
    page = visit.open("new/jobs")
    visit.button("Edit as a spec").click()
    diverging = {**TINY, "dataset": "pets", "optimizer": {"g_lr": 1e30, "d_lr": 1e30}}
    page.get_by_label("Spec").fill(json.dumps(diverging))
    visit.button("Start").click()
    error = service.wait_for(visit.shown_id("job"), "failed")["error"]
    expect(page.locator(".notice.error")).to_contain_text(error)
    expect(page.get_by_role("log")).to_contain_text("diverged")
    expect(page.locator(".heading .primary")).to_have_text("Copy with lower rates")
    visit.link("Copy with lower rates").click()
    copy = json.loads(page.get_by_label("Spec", exact=True).input_value())
    assert copy == {**diverging, "optimizer": {"g_lr": 2.5e29, "d_lr": 2.5e29}}


def test_a_collapse_is_marked_and_a_score_says_what_it_is_from(service, visit, study):
    id, collapse = study["jobs"][1]["id"], "The samples have collapsed since step 5."
    with service.database().exclusive() as session:
        for row in session.scalars(select(tables.Job).filter_by(study=study["id"])):
            row.warnings = [collapse] if row.id == id else []
            # As the first release stored it.
            row.result = merge(row.result, {"score_report": {"reference": None}})
            row.result |= {"collapsed": row.id == id}
    sha256 = service.call("GET", "/v1/datasets/pets")["sha256"]
    page = visit.open(f"jobs/{id}")
    expect(page.locator(".notice.error")).to_have_text(collapse)
    for card in ("Progress", "Score"):
        expect(visit.card(card)).to_contain_text(f"of pets ({sha256[:8]}), by classifier")
    visit.open(f"jobs?study={study['id']}")
    expect(page.locator("tbody .badge")).to_have_text(["succeeded, collapsed", "succeeded"])
    expect(page.get_by_text("by classifier against pets")).to_have_count(2)
    visit.open(f"studies/{study['id']}")
    expect(visit.card("Results")).to_contain_text(
        re.compile("1 collapsed.*by classifier against petson 32 samples2 seeds")
    )
    expect(visit.card("Runs").locator(".badge")).to_have_text(["succeeded", "succeeded, collapsed"])


def test_a_key_in_the_address_does_not_sign_in(service, visit):
    visit.page.goto(f"{service.url}/#key={TOKEN}")
    expect(visit.page.locator("[type=password]")).to_be_visible()
    assert visit.page.evaluate("sessionStorage.length") == 0


def test_a_workers_trouble_is_shown(service, visit):
    sick = {"id": "sick", "name": "sick", "cores": 0, "gpus": [], "mps": False}
    database = service.database()
    with database.exclusive() as session:
        session.add(tables.Worker(**sick, trouble=MARKUP, expires_at=time.time() + 60))
    row = visit.open("workers").get_by_role("row", name="sick")
    expect(row).to_contain_text(f"{MARKUP}unwell")
    with database.exclusive() as session:
        session.delete(session.get(tables.Worker, "sick"))


def test_an_owner_may_delete_a_dataset_that_a_job_needs(service, visit):
    visit.allow(404, 409)
    service.add_dataset("needed", zipped(pictures(4)))
    id = service.submit(dataset="needed", resources={"device": "cuda"})
    place = service.job(id)["place"]
    expect(visit.open("jobs").get_by_role("row", name=id)).to_contain_text(f"place {place}")
    page = visit.open("datasets/needed")
    for answer, status in (("Keep it", "queued"), ("Yes, delete it anyway", "failed")):
        visit.button("Delete").click()
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"would fail.*{id}"))
        visit.button("Yes, delete").click()
        expect(page.get_by_role("dialog")).to_contain_text(f"{id} of 'admin'. If you delete it")
        visit.button(answer).click()
        service.wait_for(id, status)
    page.wait_for_url("**/#/datasets")
    service.call("GET", "/v1/datasets/needed", 404)


def test_only_scores_that_are_comparable_share_a_chart(service, visit, study):
    other = service.submit(SMALL, evaluation={**SCORED, "samples": 33})
    page = visit.open(f"studies/{study['id']}")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    mean = statistics.mean(run["scores"]["fd_classifier"] for run in study["jobs"])
    line = page.get_by_role("button", name=f"{MARKUP} (mean of 2)")
    assert value_in(line) == pytest.approx(mean, rel=1e-3)
    (row,) = csv.DictReader(io.StringIO(visit.download("CSV")[1].decode()))
    assert float(row["fd_classifier_mean"]) == pytest.approx(mean)

    visit.link("Studies").click()
    page.get_by_label(f"Compare {study['id']}").check()
    visit.link("Jobs").click()
    for id in (study["jobs"][0]["id"], other):
        page.get_by_label(f"Compare {id}").check()
    visit.button("Compare ticked").click()
    expect(page.get_by_text("they cannot be compared")).to_be_visible()
    charts = page.locator("figure:visible")
    for samples, lines in ((32, 2), (33, 1)):
        expect(charts.filter(has_text=f"{samples} samples").get_by_role("button")).to_have_count(
            lines
        )
    expect(page.get_by_role("row", name="evaluation.samples 32 33")).to_be_visible()
    page.get_by_label("Against").select_option("time")
    page.get_by_label("Show").select_option("g_loss")
    expect(charts).to_have_count(1)
    expect(charts.get_by_role("button")).to_have_count(3)
    charts.get_by_role("button").first.click()
    visit.button(f"Remove {other}").click()
    page.reload()
    expect(page.get_by_label("Show")).to_have_value("g_loss")
    expect(charts.get_by_role("button", pressed=False)).to_have_count(1)
    page.get_by_label("Show").select_option("fd_classifier")
    expect(page.get_by_label("Against")).to_have_value("time")


def test_a_score_stands_with_its_own_step_after_a_run_is_trained_further(service, visit, study):
    longer, other = (run["id"] for run in study["jobs"])
    service.call("POST", f"/v1/jobs/{longer}/resume", json={"steps": 13})
    service.wait(longer)
    points = service.items(f"/v1/jobs/{longer}/metrics")
    scores = {point["step"]: point["values"].get("fd_classifier") for point in points}

    page = visit.open(f"studies/{study['id']}")
    mean = statistics.mean(run["scores"]["fd_classifier"] for run in study["jobs"])
    line = page.get_by_role("button", name=f"{MARKUP} (mean of 2)")
    assert value_in(line) == pytest.approx(mean, rel=1e-3)

    visit.open(f"compare?of={longer},{other}")
    expect(page.locator(".legend small")).to_have_text(["at step 13", "at step 10"])

    with service.database().exclusive() as session:
        row = session.scalars(select(tables.Job).filter_by(id=longer)).one()
        row.result = {**row.result, "best_step": 5}
    visit.open(f"jobs/{longer}")
    for title, step in (("fd_classifier", 13), ("Best fd_classifier", 5)):
        fact = page.locator(f"dt:text-is('{title}') + dd").inner_text().replace(",", "")
        value, _, at = fact.partition(" at step ")
        assert (float(value), int(at)) == (pytest.approx(scores[step], rel=1e-3), step)


def test_the_list_ranks_by_score_with_pictures_and_old_samples_are_pruned(service, visit, study):
    page = visit.open(f"jobs?study={study['id']}")
    page.get_by_label("Sort by").select_option("score")
    jobs = sorted(
        (service.job(run["id"]) for run in study["jobs"]), key=lambda job: job["score"]["value"]
    )
    expect(page.locator("small.id")).to_have_text([job["id"] for job in jobs])
    expect(page.locator("tbody img")).to_have_count(2)
    assert (
        page.locator("tbody img").first.evaluate(
            "image => image.decode().then(() => image.naturalWidth)"
        )
        == 96
    )

    # Samples that an earlier test made serve as well.
    if not service.items("/v1/jobs", kind="sample", status="succeeded"):
        service.wait(service.submit({"kind": "sample", "job": jobs[0]["id"], "count": 1}))
    would_go = service.call("POST", "/v1/prune?older_than=0&dry_run=true")
    visit.open("usage").get_by_label("Older than, in days").fill("0")
    for answer in ("Keep it", "Yes, remove them"):
        visit.button("Find files to remove").click()
        expect(page.get_by_role("dialog")).to_contain_text(f"Remove {would_go['files']} file")
        visit.button(answer).click()
    expect(page.locator(".toast")).to_contain_text(f"Removed {would_go['files']} file")
    assert service.call("POST", "/v1/prune?older_than=0&dry_run=true")["files"] == 0


def test_every_view_fits_a_phone_and_follows_dark_mode(visit, study):
    page, job = visit.page, study["jobs"][0]["id"]
    page.set_viewport_size({"width": 360, "height": 700})
    views = {
        "jobs": "tbody tr",
        f"jobs/{job}": "canvas",
        "new/jobs": "select",
        "datasets": ".tile img",
        "datasets/pets": ".chip",
        "models": "[type=file]",
        "studies": "td.name",
        f"studies/{study['id']}": "canvas",
        "new/studies": "textarea",
        f"compare?of={job},{study['id']}": "canvas",
        "workers": "td.name",
        "usage": "td.name",
    }
    for address, last in views.items():
        expect(visit.open(address).locator(last).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") == 360, address
        widths = "all => all.map((table) => table.scrollWidth - table.clientWidth)"
        assert not any(page.locator(".sideways").evaluate_all(widths)), address
        assert page.locator("img[src=x]").count() == 0

    def brightness(scheme):
        page.emulate_media(color_scheme=scheme)
        return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("L")).mean()

    assert brightness("dark") < 50 < 220 < brightness("light")
