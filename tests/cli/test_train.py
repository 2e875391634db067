"""`cdlgan train`: its dry run, its time, and how it finds its job again."""

import json
import os
import signal
import time
from pathlib import Path

import pytest
from sqlalchemy import select

from cdlgan.formats.checkpoint import read_header
from cdlgan.specs.base import merge
from cdlgan_store.db import tables
from tests.cli.helpers import SMALL, picture_folder, start
from tests.service.harness import TINY


def stored(client):
    return list(client.datasets()), [job.id for job in client.jobs()]


@pytest.mark.parametrize("source", ["a folder", "digits"])
def test_a_dry_run_leaves_nothing_and_gives_the_real_spec(cdlgan, client, tmp_path, source):
    source = picture_folder(tmp_path / "dry") if source == "a folder" else source
    # The width and the augmentation follow the pictures, so they must have been looked at.
    line = ("train", source, "--steps", 1, "--set", "model.backbone=dcgan")
    line += ("--set", "evaluation=null")
    before = stored(client)
    answer = cdlgan(*line, "--dry-run", "--json").json
    assert stored(client) == before and not list(Path().iterdir())

    job = cdlgan(*line, "--json").json
    assert answer == {"spec": job["spec"]}
    request = {"kind": "train", "steps": 1, "model": {"backbone": "dcgan"}, "evaluation": None}
    assert job["request"] == {**request, "dataset": job["spec"]["dataset"]}

    before = stored(client)
    again = cdlgan(*line, "--dry-run")
    assert again.json == job["spec"] and job["id"] in again.err
    Path("request.json").write_text(json.dumps(job["request"]))
    assert cdlgan("submit", "request.json", "--dry-run", "--json").json == answer
    assert stored(client) == before


def test_a_mistake_is_told_before_the_upload_and_a_refused_dry_run_leaves_nothing(
    cdlgan, client, tmp_path
):
    folder, before = picture_folder(tmp_path / "unsorted", classes=" "), stored(client)
    assert "Did you mean 'cdl'?" in cdlgan("train", folder, "--method", "cdll", ok=False).error
    line = ("train", folder, "--set", "model.conditional=true", "--dry-run")
    assert "has no classes" in cdlgan(*line, ok=False).error
    assert stored(client) == before


def test_a_timed_run_is_found_again_and_trained_further(service, client, cdlgan, tmp_path):
    line = ("train", "digits", "--time", "15s", *SMALL, "--set", "evaluation=null", "--json")
    began = time.monotonic()
    with start(service.environment, tmp_path, *line) as process:
        id = next(text for text in process.stderr if text.startswith("Started")).split()[2][:-1]
        elapsed = time.monotonic() - began
        next(text for text in process.stderr if not text.startswith("note:"))
        os.killpg(process.pid, signal.SIGINT)
        assert f"Job {id} is still" in process.stderr.read()
    request = client.job(id).request
    assert request["max_seconds"] == 15 and 0 < request["spent_seconds"] < elapsed + 2
    assert "0:00:15" in cdlgan("jobs", "show", id).out

    ended = cdlgan(*line).json
    steps = ended["result"]["step"]
    assert (ended["id"], ended["spec"]["steps"], ended["spec"]["max_seconds"]) == (id, steps, None)
    assert read_header(Path(ended["files"]["model"])).step == steps
    assert "has done this already" in cdlgan(*line).err

    further = cdlgan("jobs", "resume", id, "--time", "1h", "--json").json
    assert (further["spec"]["steps"], further["spec"]["max_seconds"]) == (None, 3600)
    client.cancel(id)


def test_steps_end_a_run_before_its_time_and_too_little_time_is_told(cdlgan):
    line = ("train", "gaussian-1d", "--set", "evaluation=null", "--json")
    assert cdlgan(*line, "--time", "1d", "--steps", 3).json["result"]["step"] == 3
    assert "Give a longer --time" in cdlgan(*line, "--time", "1s").err


def test_the_same_pictures_go_on_with_their_job_whatever_their_files(cdlgan, client, tmp_path):
    def train(folder, *more):
        line = ("--steps", 2, *SMALL, "--set", "evaluation=null", "--json")
        return cdlgan("train", folder, *line, *more).json["id"]

    folder = picture_folder(tmp_path / "photos")
    first, before = train(folder, "--name", "one", "--tag", "a"), stored(client)
    (folder / "notes.txt").touch()
    assert train(folder) == first
    folder = folder.rename(tmp_path / "moved")
    assert train(folder, "--name", "two") == first
    assert (client.job(first).name, client.job(first).tags) == ("two", ["a"])
    assert stored(client) == before
    # The hash covers labels but not their names, which a model keeps.
    (folder / "b").rename(folder / "c")
    assert train(folder) != first


def test_a_job_that_holds_up_the_command_is_named(service, client, tmp_path):
    """Such as the one that a killed command leaves."""
    ahead = client.submit({**TINY, "steps": 10**6}).id
    service.wait_for(ahead, "running")
    line = ("train", "digits", "--steps", 2, *SMALL, "--set", "evaluation=null")
    with start(service.environment, tmp_path, *line) as process:
        try:
            said = next(text for text in process.stderr if ahead in text)
        finally:
            client.cancel(ahead)
        process.communicate()
    assert f"`cdlgan jobs pause {ahead}`" in said and process.returncode == 0


def test_the_last_lines_give_a_collapse_and_what_a_score_is_from(service, cdlgan):
    line = ("train", "digits", "--steps", 3, *SMALL, "--set", "evaluation.samples=32")
    line += ("--set", "evaluation.extractor=classifier")
    id = cdlgan(*line, "--json").json["id"]
    basis = (
        f"by classifier against digits ({service.call('GET', '/v1/datasets/digits')['sha256'][:8]})"
    )
    assert basis in cdlgan("jobs", "wait", id).out and basis in cdlgan("jobs", "metrics", id).err

    collapse = "The samples have collapsed since step 2."
    with service.database().exclusive() as session:
        row = session.scalars(select(tables.Job).filter_by(id=id)).one()
        row.warnings = [*row.warnings, collapse]
        # As the first release stored it.
        row.result = merge(row.result, {"score_report": {"reference": None}, "collapsed": True})
    again = cdlgan(*line)
    assert basis in again.out and again.err.endswith(f"warning: {collapse}\n")
    assert "10 classes. To learn them, add --set model.conditional=true" in again.err
    shown = cdlgan("jobs", "wait", id).out
    assert shown.endswith(f"{collapse}\n") and "succeeded, collapsed" in shown


def test_an_earlier_model_that_scored_clearly_better_is_the_one_given(cdlgan):
    # At this rate the score leaps about, so most seeds end worse than they were.
    sets = (
        "optimizer.g_lr=0.3",
        "ema=null",
        "evaluation={extractor: classifier, samples: 99, every: 1}",
    )
    line = ("train", "digits", "--steps", 8, *SMALL, *(f"--set={each}" for each in sets))
    runs = (cdlgan(*line, "--json", f"--set=seed={seed}") for seed in range(6))
    done = next(run for run in runs if run.json["result"]["preferred"])
    job, step = done.json, done.json["result"]["preferred"]["step"]
    assert read_header(Path(job["files"]["model"])).step == step < 8
    assert read_header(Path(cdlgan("jobs", "download", job["id"]).out.strip())).step == step
    assert job["score"]["step"] == step
    assert f"Step {step} scored clearly better" in done.err
    usual = cdlgan("sample", job["id"], "--count", 1, "--json")
    assert usual.json["result"]["step"] == step and "clearly better" in usual.err
    assert (
        cdlgan("export", job["id"], "--checkpoint", "latest", "--json").json["result"]["step"] == 8
    )
