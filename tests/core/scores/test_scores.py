import time
from itertools import pairwise

import numpy as np
import pytest
import scipy.linalg
import scipy.ndimage
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.neighbors import NearestNeighbors

import cdlgan
from benchmarks.degradation import ladders
from cdlgan.data.stacked import Stacked
from cdlgan.errors import ScoreError
from cdlgan.formats.checkpoint import read_header
from cdlgan.formats.events import Working
from cdlgan.runtime.progress import reported_while_busy
from cdlgan.scores import evaluate
from cdlgan.scores.extractor import Features
from cdlgan.scores.metrics import METRICS, summarise
from cdlgan.training import Trainer
from tests.core.helpers import dataset_of, evaluate_spec, noise, of_type, run, tiny_spec

SCORED = {"extractor": "classifier", "samples": 100, "every": 2}


@settings(max_examples=25)
@given(seed=st.integers(0, 999), dimensions=st.integers(1, 6))
def test_frechet_distance_equals_its_formula(seed, dimensions):
    random = np.random.default_rng(seed)
    a, b = (
        random.normal(size=(50, dimensions)) @ random.normal(size=(dimensions, dimensions)) + shift
        for shift in (0, 1)
    )
    first, second = (np.atleast_2d(np.cov(side.T)) for side in (a, b))
    wanted = ((a.mean(0) - b.mean(0)) ** 2).sum() + np.trace(
        first + second - 2 * scipy.linalg.sqrtm(first @ second).real
    )
    found = METRICS["fid"].compute(
        Features(torch.tensor(a), None), summarise(torch.tensor(b)), "classifier"
    )
    assert found == {"fd_classifier": pytest.approx(wanted, rel=1e-6)}


def test_modes_and_kl_of_a_known_distribution():
    digits = torch.tensor([[1, 2, 3]] * 6 + [[3, 2, 1]] * 2)
    logits = torch.nn.functional.one_hot(digits, 10) * np.log(81)
    kl = 0.75 * np.log(750) + 0.25 * np.log(250)
    found = METRICS["modes"].compute(Features(None, logits), None, "classifier")
    assert found == pytest.approx({"modes": 2, "kl": kl, "confidence": 0.9})


def test_scoring_does_not_change_the_run(digits, tmp_path):
    scored, events = run(tmp_path, digits, evaluation=SCORED)
    assert scored.weights_sha256 == run(tmp_path, digits)[0].weights_sha256
    assert [event.step for event in of_type(events, "scored")] == [2, 4, 6]
    assert list(scored.scores) == ["fd_classifier", "copies"]
    assert scored.score_report.reference_sha256 == digits.info.sha256
    assert "fewer than the usual" in of_type(events, "warning")[0].message


def test_the_best_checkpoint_has_the_best_score_and_scores_the_same_again(digits, tmp_path):
    result, events = run(tmp_path, digits, evaluation=SCORED, steps=12, optimizer={"g_lr": 0.05})
    scores = {
        event.step: event.report.scores["fd_classifier"] for event in of_type(events, "scored")
    }
    best = [event for event in of_type(events, "file", "checkpoint") if event.best][-1]
    assert (
        result.best_step == best.step == read_header(best.path).step == min(scores, key=scores.get)
    )
    spec = evaluate_spec(job="a", extractor="classifier", samples=100)
    again = evaluate(spec, best.path, digits, device="cpu").scores
    assert again["fd_classifier"] == scores[best.step]
    assert set(again) == {
        f"{name}_classifier" for name in ("fd", "kd", "precision", "recall", "coverage")
    }


def test_a_run_stopped_while_scoring_scores_that_step_when_resumed(digits, tmp_path):
    whole, _ = run(tmp_path, digits, evaluation=SCORED)
    stopped, events = run(
        tmp_path,
        digits,
        evaluation=SCORED,
        stop=lambda trainer: trainer._model_step == 6,
    )
    assert (stopped.finished, stopped.step, stopped.scores) == (False, 6, {})
    resumed, _ = run(
        tmp_path, digits, evaluation=SCORED, resume=of_type(events, "file", "checkpoint")[-1].path
    )
    assert (resumed.scores, resumed.best_step) == (whole.scores, whole.best_step)


def test_reference_statistics_are_cached_by_data_and_count(digits, tmp_path):
    def read_reference(reference, count):
        events = []
        spec = evaluate_spec(
            dataset="a", reference="b", extractor="classifier", metrics=["fid"], samples=count
        )
        report = evaluate(
            spec, digits, reference, cache=tmp_path, on_event=events.append, device="cpu"
        )
        return any("reference" in event.activity for event in of_type(events, "working")), report

    rows = np.arange(0, 1797, 9)
    few, inverted = (
        dataset_of(pixels, digits.labels[rows])
        for pixels in (digits.take(rows), ~digits.take(rows))
    )
    outcomes = [read_reference(*case) for case in [(few, 99), (few, 99), (few, 64), (inverted, 99)]]
    assert [read for read, _ in outcomes] == [True, False, True, True]
    assert outcomes[0][1] == outcomes[1][1] != outcomes[3][1]


def test_a_long_computation_keeps_reporting_and_a_hang_does_not():
    working, hung, busy = Working(activity="scores", done=0, total=1), [], []
    with reported_while_busy(working, hung.append, 0.3):
        time.sleep(1)
    with reported_while_busy(working, busy.append, 0.05):
        give_up = time.monotonic() + 20
        while len(busy) < 3 and time.monotonic() < give_up:
            pass
    assert len(hung) == 1
    assert len(busy) >= 3


def test_too_few_images(digits, tmp_path):
    result, events = run(tmp_path, noise(5), evaluation={})
    assert (result.finished, list(result.scores)) == (True, ["copies"])
    assert "too few images" in of_type(events, "warning")[0].message
    with pytest.raises(ScoreError, match="too few images"):
        cdlgan.score(noise(5, channels=1), digits, extractor="classifier")


def test_what_cannot_be_compared_is_refused(digits, tmp_path):
    with pytest.raises(ScoreError, match="3 channels"):
        cdlgan.score(noise(), digits, extractor="classifier")
    with pytest.raises(ScoreError, match="timm:resnet18"):
        Trainer(tiny_spec(evaluation={"extractor": "timm:resnet_18"}), digits, tmp_path).run()


def test_real_stacked_mnist_has_every_mode(shared):
    stacked = Stacked(shared("mnist"))
    report = cdlgan.score(stacked, stacked, quiet=True)
    assert (report.samples, report.scores["modes"]) == (25_600, 1000)
    # Sampling alone gives 0.0195, and MNIST's uneven classes add 0.0045.
    assert 0.018 < report.scores["kl"] < 0.03
    assert report.scores["confidence"] > 0.98


def test_a_pretrained_distance_rises_as_pictures_get_worse(shared):
    found = ladders(shared("cifar10-test.zip"), 128, blurs=[2], noises=[40], classes=[3, 1])
    for distances in found.values():
        assert all(better < worse for better, worse in pairwise(distances.values())), found


@settings(max_examples=20)
@given(seed=st.integers(0, 999), shift=st.floats(0, 3))
def test_coverage_equals_its_definition(seed, shift):
    real, fake = np.random.default_rng(seed).normal(size=(2, 40, 3))
    fake += shift
    fifth = NearestNeighbors(n_neighbors=5).fit(real).kneighbors()[0][:, -1]
    wanted = (NearestNeighbors(n_neighbors=1).fit(fake).kneighbors(real)[0][:, 0] < fifth).mean()
    found = METRICS["coverage"].compute(
        Features(torch.tensor(fake), None), summarise(torch.tensor(real)), "dinov2"
    )
    assert found == {"coverage_dinov2": pytest.approx(wanted)}


def test_the_default_score_is_dinov2s_and_worsens_with_blur(shared):
    images = shared("flowers.zip")
    evaluation = cdlgan.resolve(images).evaluation
    fields = {**evaluation.model_dump(include={"extractor", "options", "metrics"}), "quiet": True}
    real, other = (images.take(np.arange(start, 3600, 36)) for start in (0, 1))
    blurred = scipy.ndimage.gaussian_filter(other, (0, 5, 5, 0))
    sharp, soft = (
        cdlgan.score(dataset_of(pixels), dataset_of(real), **fields).scores
        for pixels in (other, blurred)
    )
    assert sharp["fd_dinov2"] < soft["fd_dinov2"]
    assert sharp["coverage_dinov2"] > soft["coverage_dinov2"]
