"""Short real runs. Each must cut its distance to the data to a fraction of an untrained model's."""

import numpy as np
import pytest
from scipy.stats import norm, wasserstein_distance
from sklearn.neighbors import KNeighborsClassifier

import cdlgan
from cdlgan.specs.base import merge
from cdlgan.specs.methods import METHODS
from tests.core.helpers import dataset_of, run

SHORT = {
    "model": {"width": 8},
    "batch_size": 32,
    "steps": 200,
    "evaluation": {"extractor": "classifier", "samples": 500},
}
CASES = [
    *({"method": method} for method in METHODS if method != "cfd"),
    {"method": "cfd", "steps": 400, "optimizer": {"g_lr": 1e-3, "d_lr": 1e-3}},
    *({"method": "plain", "loss": loss} for loss in ("non-saturating", "minimax", "wasserstein")),
    {"options": {"cocd_form": "literal", "cocd_weight": 0.05, "siamese": True}},
    {"model": {"backbone": "sngan"}},
    {"model": {"backbone": "photo", "d_options": {"features": None}}},
    {"model": {"backbone": "unrolled"}},
    {"loss": "relativistic", "r1": 0.1, "r2": 0.1},
    {"augment": ["translation", "cutout"]},
    {"precision": "bfloat16", "batch_size": 16},
]


@pytest.mark.parametrize("fields", CASES, ids=str)
def test_it_learns_digits(digits, tmp_path, fields):
    untrained, trained = (
        run(tmp_path, digits, **merge(SHORT, fields, steps))[0].scores["fd_classifier"]
        for steps in ({"steps": 1}, {})
    )
    assert trained < 0.6 * untrained


@pytest.mark.parametrize("backbone", ["dcgan", "sngan", "adain", "photo"])
def test_a_conditional_model_draws_the_class_that_is_asked_for(digits, tmp_path, backbone):
    rows = np.flatnonzero(digits.labels < 2)
    pixels, labels = digits.take(rows), digits.labels[rows]
    model = {"backbone": backbone, "width": 4 if backbone == "adain" else 8, "conditional": True}
    model |= {"d_options": {"features": None}} if backbone == "photo" else {}
    run(tmp_path, dataset_of(pixels, labels), model=model, batch_size=16, steps=200)
    samples = cdlgan.load_model(tmp_path / "generator.safetensors", "cpu").sample(
        100, classes=["1", 0]
    )
    judge = KNeighborsClassifier().fit(pixels.reshape(len(rows), -1), labels)
    assert judge.score(samples.reshape(100, -1), [1, 0] * 50) > 0.8


def test_a_set_of_identical_images_trains(digits, tmp_path):
    picture = digits.take(np.zeros(1, np.int64))
    run(tmp_path, dataset_of(picture.repeat(4, 0)), model={"width": 8}, batch_size=16, steps=300)
    samples = cdlgan.load_model(tmp_path / "generator.safetensors", "cpu").sample(64)
    assert abs(samples.astype(int) - picture).mean() < 20


def test_the_toy_gan_lands_near_the_standard_normal(tmp_path):
    done = cdlgan.train("gaussian-1d", folder=tmp_path, resources={"device": "cpu"}, quiet=True)
    quantiles = norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    distance = wasserstein_distance(done.model.sample(10_000).ravel(), quantiles)
    assert distance < 0.15
    assert done.result.scores["wasserstein_1"] == pytest.approx(distance, abs=0.03)
    assert done.model.grid().size == (640, 400)
