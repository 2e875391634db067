"""What `cdlgan train` chooses, and `--time`."""

import json
import os
import signal
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sqlalchemy import select

from cdlgan.formats.checkpoint import read_header
from cdlgan.formats.dataset import RESOLUTIONS
from cdlgan.specs import TrainSpec, validate
from cdlgan.specs.base import merge
from cdlgan_api.defaults import fitted
from cdlgan_api.schemas import Dataset, Event
from cdlgan_cli.timing import attempt_seconds, schedule
from cdlgan_store.db import tables
from tests.cli.helpers import SMALL, picture_folder, start
from tests.service.harness import TINY

quickly = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def chosen(given, *, has_gpu=False, seconds=None, **dataset):
    described = Dataset(name="x", status="ready", **{"images": 300, "resolution": 64, **dataset})
    spec = fitted({"dataset": "x", **given}, described, has_gpu=has_gpu, seconds=seconds)
    return validate(TrainSpec, spec)


def test_the_size_follows_the_device_the_pictures_and_the_time():
    recipe = validate(TrainSpec, {"dataset": "x"})
    widths = [chosen({}, resolution=side).model.width for side in RESOLUTIONS]
    assert widths == sorted(widths, reverse=True) and recipe.model.width >= widths[0] > widths[-1]
    short, long = (chosen({}, resolution=128, seconds=s).model.width for s in (60, 8 * 3600))
    assert short < long
    assert chosen({}, has_gpu=True, resolution=256) == recipe
    assert chosen({}, has_gpu=True, images=10**6).steps >= recipe.steps
    for other in ({"recipe": "paper"}, {"model": {"backbone": "sngan"}}):
        assert chosen(other).model == validate(TrainSpec, {"dataset": "x", **other}).model
    own = chosen({"steps": 7, "model": {"width": 100}}, seconds=60)
    assert (own.steps, own.model.width) == (7, 100)


@pytest.mark.parametrize(
    ("classes", "seconds", "evaluation", "expected"),
    [
        ([], None, {}, ("inception", 500, False)),
        (["a", "b"], None, {}, ("classifier", 2000, False)),
        (["a", "b"], None, {"metrics": ["kid"]}, ("inception", 500, False)),
        ([], None, {"samples": 9000}, ("inception", 9000, False)),
        (["a", "b"], None, None, None),
        ([], 90, {}, None),
        ([], 90, {"extractor": "inception"}, ("inception", 500, True)),
    ],
)
def test_cheap_scoring_gives_way_to_what_the_user_chose(classes, seconds, evaluation, expected):
    given = {} if evaluation == {} else {"evaluation": evaluation}
    found = chosen(given, classes=classes, seconds=seconds).evaluation
    assert (found and (found.extractor, found.samples, found.required)) == expected


@quickly
@given(
    st.floats(0.002, 1), st.floats(1, 60), st.floats(600, 10**5), st.sampled_from([None, 100, 2500])
)
def test_a_schedule_fills_its_time(step_seconds, overhead, seconds, every):
    trial = SimpleNamespace(
        result={"step": 50, "train_seconds": 50 * step_seconds, "scores": {"fid": 1}},
        spec={"grid_every": 250, "evaluation": {"samples": 500}},
    )
    spec = schedule(trial, overhead, seconds, {"evaluation": {"every": every}} if every else {})
    steps, interval = spec["steps"], spec["evaluation"]["every"]
    scores = 1 + len(range(interval, steps, interval)) if interval else 1
    assert -overhead - step_seconds <= steps * step_seconds + scores * overhead - seconds <= 1e-6
    assert interval == every or (not every and (scores - 1) * overhead < 0.05 * seconds)


def test_time_is_not_spent_while_a_job_waits_or_its_worker_is_lost():
    history = [(0, "queued"), (50, "running"), (60, None), (9000, "queued"), (9001, "running")]
    history += [(9004, "paused"), (20_000, "queued"), (20_001, "running"), (20_006, None)]
    events = [
        Event(
            id=second,
            time=datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=second),
            type="status" if status else "artifact",
            data={"status": status},
        )
        for second, status in history
    ]
    assert attempt_seconds(events) == [10, 3, 5]


def test_a_timed_run_is_found_again_and_keeps_to_its_time(service, client, cdlgan, tmp_path):
    line = ("train", "digits", "--time", "100s", *SMALL, "--set", "evaluation=null", "--json")

    def interrupted(after):
        """Presses Ctrl-C at the first progress that follows a line."""
        with start(service.environment, tmp_path, *line) as process:
            next(text for text in process.stderr if text.startswith(after))
            process.stderr.readline()
            os.killpg(process.pid, signal.SIGINT)
            said = process.stderr.read()
        assert process.returncode == 130, said
        return said

    def change_plan(**changes):
        """In place of a device whose speed has changed, or of a wait of minutes."""
        (path,) = (path for path in service.home.glob("timed/*") if id in path.read_text())
        plan = json.loads(path.read_text())
        path.write_text(json.dumps({**plan, **changes}))
        return plan

    assert "trial was stopped and deleted" in interrupted(after="Measuring")
    assert list(client.jobs(kind="train", dataset="digits")) == []

    said = interrupted(after="Started job")
    (planned,) = client.jobs(kind="train", dataset="digits")
    id = planned.id
    assert f"Job {id} is still" in said

    assert 0 < change_plan(seconds=0)["seconds"] < 100
    late = cdlgan(*line)
    ended = late.json
    assert "Measuring" not in late.err and [
        job.id for job in client.jobs(kind="train", dataset="digits")
    ] == [id]
    assert ended["result"]["step"] == ended["spec"]["steps"] < planned.spec["steps"]
    assert "has run" in cdlgan("jobs", "resume", id, "--steps", 1, ok=False).error

    used = sum(attempt_seconds(client.events(id)))
    change_plan(seconds=used + 3, overhead_seconds=0.5, is_done=False)
    further = cdlgan(*line).json
    assert further["id"] == id and further["result"]["step"] > ended["result"]["step"]
    assert read_header(Path(further["files"]["model"])).step == further["result"]["step"]

    again = cdlgan(*line)
    assert "has done this already" in again.err and again.json == further


def test_with_too_little_time_the_trial_is_the_run(cdlgan):
    done = cdlgan("train", "gaussian-1d", "--time", "1s", "--set", "evaluation=null", "--json")
    assert "Give a longer --time" in done.err and done.json["result"]["step"] == 20


def test_the_same_pictures_go_on_with_their_job_whatever_their_files(cdlgan, client, tmp_path):
    def train(folder):
        line = ("--steps", 2, *SMALL, "--set", "evaluation=null", "--json")
        return cdlgan("train", folder, *line).json["id"]

    def stored():
        return [dataset.name for dataset in client.datasets()], [job.id for job in client.jobs()]

    folder = picture_folder(tmp_path / "photos")
    first, before = train(folder), stored()
    (folder / "notes.txt").touch()
    assert train(folder) == first
    folder = folder.rename(tmp_path / "moved")
    assert train(folder) == first
    assert stored() == before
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
    id = cdlgan(*line, "--json").json["id"]
    basis = (
        f"by classifier against digits ({service.call('GET', '/v1/datasets/digits')['sha256'][:8]})"
    )
    assert basis in cdlgan("jobs", "wait", id).out

    collapse = "The samples have collapsed since step 2."
    with service.database().exclusive() as session:
        row = session.scalars(select(tables.Job).filter_by(id=id)).one()
        row.warnings = [*row.warnings, collapse]
        # As the first release stored it.
        row.result = merge(row.result, {"score_report": {"reference": None}})
    again = cdlgan(*line)
    assert basis in again.out and again.err.endswith(f"warning: {collapse}\n")
    shown = cdlgan("jobs", "wait", id).out
    assert shown.endswith(f"{collapse}\n") and "succeeded, collapsed" in shown
