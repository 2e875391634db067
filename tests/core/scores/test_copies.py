"""The check for copies, and each class's scores."""

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch_fidelity.metric_kid import kid_features_to_metric

import cdlgan
from cdlgan.formats.checkpoint import read_header
from cdlgan.inference.model import Model
from cdlgan.scores.classes import class_scores
from cdlgan.scores.features import model_source
from cdlgan.scores.scorer import Scorer
from tests.core.helpers import dataset_of, noise, of_type, run

ONLY_COPIES = {"metrics": ["copies"]}


def clouds(count, seed=0, side=32):
    fields = np.random.default_rng(seed).normal(size=(count, side, side, 3))
    fields = gaussian_filter(fields, (0, side / 12, side / 12, 0))
    return (128 + 40 * fields / fields.std()).clip(0, 255).astype(np.uint8)


def test_changed_copies_are_found_among_duplicates_and_strangers_are_not():
    pictures = clouds(80)
    reference = np.concatenate([pictures, pictures[:40, :, ::-1], pictures[:2].repeat(30, 0)])
    detector = cdlgan.CopyDetector(dataset_of(reference))
    grain = np.random.default_rng(1).normal(0, 8, pictures.shape)
    for changed in (
        pictures[:, :, ::-1],
        (np.roll(pictures, (2, -2), (1, 2)) + grain).clip(0, 255).astype(np.uint8),
        gaussian_filter(pictures, (0, 1, 1, 0)),
        pictures.repeat(5, 1).repeat(5, 2),
    ):
        found = detector.match(changed)
        assert found.is_copy.all()
        assert found.original[40:].tolist() == list(range(40, 80))
    assert not detector.match(clouds(80, seed=2)).is_copy.any()
    with pytest.raises(cdlgan.CdlganError, match="uint8"):
        detector.match(pictures / 255)


def test_near_twins_are_no_copies_of_each_other():
    twins = (0.8 * clouds(20).repeat(10, 0) + 0.2 * clouds(200, seed=1)).astype(np.uint8)
    detector = cdlgan.CopyDetector(dataset_of(twins[::2]))
    assert detector.match(twins[1::2]).is_copy.mean() < 0.02
    assert detector.match(twins[::2]).is_copy.all()


def test_the_metric_needs_no_extractor_and_sees_the_whole_reference(tmp_path):
    pictures = clouds(1100, side=16)
    samples = np.concatenate([pictures[-10:], clouds(30, seed=1, side=16)])
    fields = {"reference_samples": 32, "folder": tmp_path, **ONLY_COPIES}
    report = cdlgan.score(dataset_of(samples), dataset_of(pictures), **fields)
    assert (report.scores, report.reference_samples) == ({"copies": 0.25}, 1100)
    sheet = np.asarray(Image.open(tmp_path / "nearest.png"))
    assert (sheet[:64, :64] == sheet[:64, 70:134]).all()
    assert cdlgan.score(dataset_of(samples), dataset_of(samples[:1]), **ONLY_COPIES).scores == {
        "copies": 1 / 40
    }
    with pytest.raises(cdlgan.CdlganError, match="Only pictures"):
        cdlgan.score("gaussian-1d", "gaussian-1d", **ONLY_COPIES)


def test_a_run_that_copies_says_so_and_so_does_its_card(tmp_path, monkeypatch):
    pictures = clouds(20, side=16)
    unchecked, _ = run(tmp_path / "off", dataset_of(pictures))
    assert unchecked.scores == {}
    monkeypatch.setattr(Model, "batch", lambda *_: torch.from_numpy(pictures[np.arange(64) % 20]))
    result, events = run(tmp_path, dataset_of(pictures), evaluation=ONLY_COPIES)
    assert (result.scores, result.weights_sha256) == ({"copies": 1}, unchecked.weights_sha256)
    assert [event.path.name for event in of_type(events, "file", "nearest")] == ["nearest.png"]
    assert "100.0% of 64 samples" in of_type(events, "warning")[-1].message
    cdlgan.load_model(tmp_path).export(tmp_path / "export")
    assert "are copies of training pictures" in (tmp_path / "export/README.md").read_text()
    assert not list((tmp_path / "export").glob("*.png"))


def test_the_preferred_model_is_checked_as_well_as_the_last(tmp_path, monkeypatch):
    badness = iter([1, 2, 3])
    monkeypatch.setattr(Scorer, "badness", lambda *_: next(badness))
    scored = {"extractor": "classifier", "samples": 32, "every": 2}
    result, events = run(tmp_path, evaluation=scored)
    files = {event.path.name: event.step for event in of_type(events, "file", "nearest")}
    assert files == {"nearest.png": 2, "nearest-latest.png": 6}
    given = cdlgan.load_model(tmp_path).header
    assert given.history.copies_at(2) == result.preferred.copies
    assert read_header(tmp_path / "generator.safetensors").history.copies_at(6) == result.copies
    assert (result.preferred.copies.step, result.copies.step) == (2, 6)


def test_a_class_that_was_not_learnt_comes_first_and_a_tiny_one_last(digits):
    pixels, labels = digits.take(np.arange(len(digits))), digits.labels
    rows = np.flatnonzero((np.arange(len(labels)) % 2 == 0) & (labels != 0))
    rows = np.concatenate([rows, np.flatnonzero(labels == 0)[:3]])
    samples = pixels[rows]
    samples[labels[rows] == 7] = pixels[labels == 4][: (labels[rows] == 7).sum()]
    subject = dataset_of(samples, labels[rows])
    table = cdlgan.score(subject, digits, extractor="classifier", metrics=["fid"]).classes
    assert (table[0].name, len(table)) == ("7", 10)
    assert table[0].coverage < 0.1 < 0.8 < min(row.coverage for row in table[1:-1])
    assert (table[-1].name, table[-1].samples, table[-1].distance) == ("0", 3, None)


def test_a_class_distance_is_the_one_that_torch_fidelity_gives():
    fake, real = torch.randn(2, 40, 8, generator=torch.manual_seed(0), dtype=torch.float64)
    everyone = {"a": list(range(40))}
    [row] = class_scores(fake + 1, everyone, real, everyone)
    theirs = kid_features_to_metric(fake + 1, real, kid_subset_size=40, kid_subsets=1)
    assert row.distance == pytest.approx(theirs["kernel_inception_distance_mean"])


def test_a_models_samples_are_sorted_into_the_classes_that_made_them(tmp_path):
    scored = {"extractor": "classifier", "samples": 100}
    result, _ = run(tmp_path, noise(), model={"conditional": True}, evaluation=scored)
    model = cdlgan.load_model(tmp_path)
    samples, classes = model.sample(100), model_source(model, 100, 0).classes()
    for row in result.score_report.classes:
        places = classes[row.name]
        assert row.samples == len(places)
        assert (samples[places] == model.sample(100, classes=[row.name])[places]).all()
    assert len(result.score_report.classes) == 3
