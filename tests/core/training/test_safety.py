"""A run loses nothing, goes on as itself, and does not look better than it is."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import cdlgan
from cdlgan.formats.checkpoint import read_header
from cdlgan.scores import cache, metrics
from cdlgan.training import collapse
from tests.core.helpers import ROOT, dataset_of, noise, of_type, run, tiny_spec

SMALL = {"model": {"width": 4}, "batch_size": 8, "evaluation": None, "quiet": True}
SCORED = {"extractor": "classifier", "samples": 40}


class Sometimes(cdlgan.LossTerm):
    name, calls = "sometimes", 0

    def generator_loss(self, update):
        self.calls += 1
        return update.fake.mean() if self.calls % 3 == 0 else None


def test_a_folder_holds_one_run_and_keeps_each_finished_model(tmp_path):
    first = cdlgan.train(noise(), folder=tmp_path, steps=2, **SMALL)
    with pytest.raises(cdlgan.CdlganError, match="holds a run already"):
        cdlgan.train(noise(), folder=tmp_path, steps=2, seed=1, **SMALL)
    last = tmp_path / "checkpoint-00000002.safetensors"
    cdlgan.train(noise(), folder=tmp_path, resume=last, steps=9, checkpoint_every=1, quiet=True)
    kept = cdlgan.load_model(tmp_path / "generator-00000002.safetensors")
    np.testing.assert_array_equal(kept.sample(4), first.model.sample(4))
    assert last.exists()


def test_a_resume_takes_its_spec_from_the_checkpoint_and_refuses_another(tmp_path):
    fields = {**SMALL, "seed": 5, "r1": 1, "optimizer": {"g_lr": 3e-3}, "checkpoint_every": 2}
    whole = cdlgan.train(noise(), folder=tmp_path / "a", steps=4, **fields)
    given = {"resume": tmp_path / "a" / "checkpoint-00000002.safetensors", "quiet": True}
    resumed = cdlgan.train(noise(), folder=tmp_path / "b", **given)
    assert resumed.result.weights_sha256 == whole.result.weights_sha256
    for other, cause in [
        ({"seed": 6}, "seed is 5, not 6"),
        ({"optimizer": {"g_lr": 0.1}}, "optimizer.g_lr is 0.003"),
        ({"extra_terms": [Sometimes()]}, "extra terms"),
    ]:
        with pytest.raises(cdlgan.CdlganError, match=cause):
            cdlgan.train(noise(), folder=tmp_path / "c", **given, **other)


def test_a_resume_keeps_its_reference(tmp_path):
    fields = {**SMALL, "evaluation": SCORED, "folder": tmp_path}
    cdlgan.train(noise(), reference=noise(50), steps=1, **fields)
    with pytest.raises(cdlgan.CdlganError, match="scored against other images"):
        cdlgan.train(noise(), resume=next(tmp_path.glob("checkpoint-*")), steps=2, **fields)


def test_own_terms_may_sit_out_steps_and_are_recorded(tmp_path):
    done = cdlgan.train(
        noise(), folder=tmp_path, extra_terms=[Sometimes()], steps=9, metrics_every=1, **SMALL
    )
    assert [row["step"] for row in done.metrics if "g_sometimes" in row] == [3, 6, 9]
    assert "Sometimes (sometimes)" in done.model.export(tmp_path / "out")[-1].read_text()
    with pytest.raises(cdlgan.CdlganError, match=r"Sometimes \(sometimes\)"):
        cdlgan.train(noise(), folder=tmp_path, resume=next(tmp_path.glob("checkpoint-*")))


@pytest.mark.parametrize("no", [False, "no", "off", "0", 0])
def test_defaults_follow_what_a_value_means_and_not_how_it_is_spelt(no):
    assert tiny_spec(model={"spectral_norm": no}).optimizer.name == "adam"


@pytest.mark.parametrize(
    "harm", [lambda data: data[:100], lambda data: data[:-2000] + bytes(2000)], ids=["cut", "zero"]
)
def test_damaged_cache_entries_are_made_again(tmp_path, monkeypatch, harm):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    before, _ = run(tmp_path, evaluation=SCORED, steps=1)
    entries = list(tmp_path.glob("cache/**/*.safetensors"))
    for path in entries:
        path.write_bytes(harm(path.read_bytes()))
    assert len(entries) == 2
    assert run(tmp_path, evaluation=SCORED, steps=1)[0].scores == before.scores != {}


def test_the_cache_drops_what_has_gone_unused_longest(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    a, b, c = (tmp_path / f"{name}.safetensors" for name in "abc")
    for time, path in enumerate((a, b)):
        cache.write(path, {"x": torch.zeros(1000)})
        os.utime(path, (time, time))
    cache.read(a)
    cache.write(c, {"x": torch.zeros(1000)})
    assert sorted(tmp_path.iterdir()) == [a, c]


def test_a_failed_score_costs_no_model(tmp_path, monkeypatch):
    def fail(*_):
        raise MemoryError

    monkeypatch.setattr(metrics.metric_fid, "fid_statistics_to_metric", fail)
    result, events = run(tmp_path, evaluation=SCORED)
    assert (result.finished, list(result.scores)) == (True, ["copies"])
    assert "MemoryError" in of_type(events, "warning")[-1].message


KILLED_IN_SCORING = """
import os, sys, pathlib
from torch_fidelity import metric_fid
from tests.core.helpers import run
metric_fid.fid_statistics_to_metric = lambda *_: os._exit(9)
folder = pathlib.Path(sys.argv[1])
for _ in range(3):
    if not (child := os.fork()):
        last = max(folder.glob("checkpoint-*"), default=None)
        run(folder, resume=last, evaluation={"extractor": "classifier", "samples": 40})
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_a_score_that_kills_its_process_is_given_up(tmp_path):
    command = [sys.executable, "-c", KILLED_IN_SCORING, tmp_path]
    assert subprocess.check_output(command, cwd=ROOT).split() == [b"9", b"9", b"0"]
    assert read_header(tmp_path / "generator.safetensors").step == 6


class Shrinks(cdlgan.LossTerm):
    def generator_loss(self, update):
        return 1e4 * update.fake.var(0).mean()


def test_a_collapse_is_told_with_the_last_good_step(digits, tmp_path):
    fields = {"steps": 60, "grid_every": 10, "method": "plain"}
    result, events = run(tmp_path, digits, **fields)
    assert not (result.collapsed or of_type(events, "warning"))
    result, events = run(tmp_path, digits, extra_terms=[Shrinks()], **fields)
    assert result.collapsed
    [warning] = of_type(events, "warning")
    assert warning.message.startswith("The samples have collapsed")
    assert "last varied at step" in warning.message
    assert load_file(tmp_path / "generator.safetensors")


@pytest.mark.parametrize(
    ("pictures", "modes", "is_varied"),
    [(1000, 1000, True), (1000, 5, False), (1000, 1, False), (5, 5, True), (5, 1, False)],
)
def test_a_few_modes_are_a_collapse_unless_the_data_have_no_more(pictures, modes, is_varied):
    pixels = noise(pictures).shards[0]
    samples = pixels[np.arange(64) % modes]
    found = collapse.spread(samples) >= collapse.least_spread(dataset_of(pixels))
    assert found.all() == is_varied
