"""Kept models, on both databases."""

from pathlib import Path

import pytest

from cdlgan.formats.checkpoint import read_header
from cdlgan.formats.export import Config
from cdlgan_store.errors import Invalid
from cdlgan_store.jobs import lifecycle
from cdlgan_store.jobs import service as jobs
from cdlgan_store.jobs.imports import KeepSpec
from cdlgan_store.keys import FIRST_ADMIN

MODEL = Path(__file__).parents[1] / "core" / "format_1" / "generator.safetensors"


def test_jobs_wait_for_an_upload_and_find_its_pictures_by_their_hash(queue):
    config = Config.of(read_header(MODEL), "0")
    with queue.database.exclusive() as session:
        id = lifecycle.new_job_id()
        jobs.submit_keeping(session, KeepSpec(name="cats"), FIRST_ADMIN, id, None, config)
    request = {"kind": "sample", "job": "model:cats", "drop_copies": True}
    with pytest.raises(Invalid, match="name a dataset to compare with"):
        queue.submit(request)
    queue.add_dataset("renamed", sha256=config.dataset_sha256)
    waiting = queue.job(queue.submit(request))
    assert waiting.blocked and waiting.spec["reference"] == waiting.reference == "renamed"

    queue.change(jobs.cancel, id)
    assert "'cats' was not added" in queue.job(waiting.id).error
    with pytest.raises(Invalid, match="no model 'cats'"):
        queue.submit(request)
