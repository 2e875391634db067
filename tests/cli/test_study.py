"""A study of real runs, through the commands."""

import csv
import json
from pathlib import Path

import pytest
from PIL import Image

from cdlgan_store.jobs import service as jobs

STUDY = """
base:
  dataset: gaussian-1d
  steps: 40
  evaluation: {samples: 256, every: 20}
variants:
  steady:
  wild: {optimizer: {g_lr: 1e38, d_lr: 1e38}}
"""


def test_a_study_from_its_file_to_its_table_and_plot(cdlgan, client, service):
    Path("study.yaml").write_text(STUDY)
    waited = cdlgan("study", "submit", "study.yaml", "--set", "seeds=[3]", "--wait", ok=False)
    id = waited.out.split()[0]
    assert "succeeded 1, failed 1" in waited.error and "diverged" in waited.err
    wild, steady = cdlgan("jobs", "list", "--study", id, "--json").json
    assert (wild["status"], steady["spec"]["seed"]) == ("failed", 3)
    result = steady["result"]

    times = [point.values.get("train_seconds") for point in client.metrics(steady["id"])]
    halfway, whole = filter(None, times)
    assert 0 < halfway < whole == result["train_seconds"]

    with Path(cdlgan("study", "table", id, "-o", "t.csv").out.strip()).open() as file:
        first, second = csv.DictReader(file)
    assert float(first["wasserstein_1_mean"]) == result["scores"]["wasserstein_1"]
    assert (second["wasserstein_1_mean"], second["failed"]) == ("", "1")
    assert "| wild | - | - | 0 | 1 | 0 |" in cdlgan("study", "table", id).out
    table = cdlgan("study", "table", id, "--json").json
    assert table["rows"][0]["train_seconds"]["mean"] == pytest.approx(whole)
    assert Image.open(cdlgan("study", "plot", id, "--against", "time").out.strip()).width > 500

    assert "collapsed" not in cdlgan("study", "show", id).out.lower()
    with service.database().exclusive() as session:
        row = jobs.get(session, steady["id"])
        row.result = row.result | {"collapsed": True}
    *_, heading, _, _ = map(str.split, cdlgan("study", "show", id).out.splitlines())
    assert "COLLAPSED" in heading
    rows = cdlgan("study", "table", id, "--json").json["rows"]
    assert [row["collapsed"] for row in rows] == [1, 0]
    assert "(steady, seed 3) has collapsed" in cdlgan("study", "table", id).err

    assert "failed already" in cdlgan("study", "cancel", id, ok=False).error
    assert id in cdlgan("study", "list").out
    cdlgan("study", "delete", id)
    assert "no study" in cdlgan("study", "show", id, ok=False).error
    assert list(client.jobs(study=id)) == []


def test_paused_runs_are_resumed(cdlgan, client):
    # It stays queued, since no worker has a GPU.
    base = {"dataset": "gaussian-1d", "resources.device": "cuda"}
    Path("study.json").write_text(json.dumps({"base": base}))
    study = cdlgan("study", "submit", "study.json", "--json").json
    client.pause(study["jobs"][0]["id"])
    assert "paused 1" in cdlgan("study", "wait", study["id"], ok=False).error
    assert cdlgan("study", "resume", study["id"], "--json").json["status"] == "queued"
    assert cdlgan("study", "cancel", study["id"], "--json").json["status"] == "cancelled"
