import json
import runpy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cdlgan.formats.dataset import DatasetInfo
from cdlgan.specs import Hardware, SpecError, TrainSpec, resolve, validate
from cdlgan.specs.checks import check_scoring, check_training
from cdlgan.specs.methods import METHODS
from cdlgan.specs.recipes import RECIPES
from cdlgan.specs.resolver import FEW_IMAGES
from cdlgan.specs.text import load_document
from tests.core.helpers import ROOT


def info(images=FEW_IMAGES, resolution=32, channels=3, classes=()):
    shape = {"images": images, "resolution": resolution, "channels": channels}
    return DatasetInfo(**shape, classes=list(classes), sha256="", shard_images=images)


def train(data=None, device="cpu", parent=None, **fields):
    return resolve({"kind": "train", "dataset": "mnist", **fields}, data, Hardware(device), parent)


@given(
    images=st.integers(1, 10**6),
    resolution=st.sampled_from([16, 64, 256]),
    devices=st.permutations(["cpu", "cuda"]),
    seconds=st.sampled_from([None, 30, 10**5]),
    backbone=st.sampled_from(["photo", "dcgan", "sngan"]),
)
def test_a_spec_is_complete_so_no_other_data_or_machine_changes_it(
    images, resolution, devices, seconds, backbone
):
    spec = train(
        info(images, resolution), devices[0], max_seconds=seconds, model={"backbone": backbone}
    )
    assert train(info(7, 128, 1, "ab"), devices[1], **spec.model_dump(mode="json")) == spec


def test_sizes_follow_the_data_the_device_and_the_time_whether_or_not_defaults_are_named():
    large = info(resolution=256)
    usual = train(large)
    assert train(large, recipe="default", model={"backbone": usual.model.backbone}) == usual
    assert usual.model.width < train(large, "cuda").model.width
    assert usual.model.width < train(large, max_seconds=10**5).model.width
    assert train(large, "cuda", resources={"device": "cpu"}).model == usual.model
    assert train(info(10**5), "cuda").steps > train(info(10**5)).steps
    assert train(max_seconds=60).steps is None
    assert train(large, "cuda", parent=usual).model == usual.model


def test_each_network_takes_its_own_backbones_defaults():
    spec = train(model={"backbone": "sngan", "discriminator": "unrolled"})
    of_g, of_d = (train(model={"backbone": name}) for name in ("sngan", "unrolled"))
    assert (spec.model.latent, spec.optimizer.g_lr) == (of_g.model.latent, of_g.optimizer.g_lr)
    assert (spec.model.d_batch_norm, spec.optimizer.d_lr) == (True, of_d.optimizer.d_lr)
    assert spec.model.width == of_d.model.width


@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("method", METHODS)
def test_a_resolved_spec_parses_back_to_itself(recipe, method):
    spec = train(recipe=recipe, method=method, model={"backbone": "unrolled"})
    assert resolve(json.loads(spec.model_dump_json())) == spec


def test_an_explicit_field_wins_then_the_method_then_the_recipe():
    spec = train(recipe="paper", method="cfd", optimizer={"g_lr": 1e-3})
    assert (spec.optimizer.g_lr, spec.optimizer.d_lr, spec.optimizer.name) == (
        1e-3,
        5e-5,
        "rmsprop",
    )
    assert (spec.d_steps, spec.model.backbone, spec.model.spectral_norm) == (5, "sngan", False)


def test_paper_has_no_chcd_on_g_and_no_ema():
    spec = train(recipe="paper", method="chcd")
    assert (spec.options.siamese, spec.options.chcd_g_weight, spec.ema) == (True, 0, None)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({}, "muon"),
        ({"method": "wgan-gp", "optimizer": {"name": "Muon"}}, "muon"),
        ({"optimizer": {"name": "adam"}}, "adam"),
        ({"method": "wgan-gp"}, "adam"),
        ({"model": {"spectral_norm": False}}, "adam"),
    ],
)
def test_the_default_rate_follows_the_optimiser(fields, name):
    optimizer = train(**fields).optimizer
    muon_rate = RECIPES["default"]["optimizer"]["g_lr"]
    assert (optimizer.name, optimizer.g_lr) == (name, muon_rate if name == "muon" else 2e-3)


def test_augmentation_adapts_by_default_and_with_dcgan_follows_the_count():
    dcgan = {"model": {"backbone": "dcgan"}}
    assert train(info(FEW_IMAGES - 1), **dcgan).augment == ("colour", "cutout")
    assert train(info(100, channels=1), **dcgan).augment == ("cutout",)
    assert train(info(FEW_IMAGES), **dcgan).augment == ()
    for fields in ({"augment": []}, {"recipe": "paper"}, {"dataset": "stacked:digits", **dcgan}):
        assert train(info(100, channels=1), **fields).augment == ()
    usual, named = train(), train(augment=["color"])
    assert usual.augment and usual.augment_target
    assert (named.augment, named.augment_target) == (("colour",), None)
    for wrong, field in (("yes", "augment"), (["cutout", "blur"], "augment.1")):
        with pytest.raises(SpecError) as refusal:
            train(augment=wrong)
        assert [problem.field for problem in refusal.value.problems] == [field]


def test_a_stored_spec_takes_nothing_from_a_later_recipe():
    stored = train().model_dump(mode="json")
    del stored["model"]["overshoot"], stored["options"]["chcd_pixel_weight"]
    del stored["model"]["d_leak"], stored["optimizer"]["smoothing"], stored["augment_ramp"]
    spec = validate(TrainSpec, stored)
    assert (spec.model.overshoot, spec.options.chcd_pixel_weight) == (0, 0)
    assert (spec.model.d_leak, spec.optimizer.smoothing, spec.augment_ramp) == (0.2, 0, 0)


def test_augmentation_that_is_asked_for_starts_at_once():
    assert train().augment_ramp == train(augment="Auto").augment_ramp > 0
    assert train(augment=["cutout"]).augment_ramp == 0


def test_only_a_named_extractor_is_required():
    assert not train(evaluation={"samples": 100}).evaluation.required
    assert train(evaluation={"extractor": "inception"}).evaluation.required


def test_scoring_suits_the_dataset():
    assert train(dataset="gaussian-1d").evaluation.metrics == ("wasserstein_1",)
    stacked = train(dataset="stacked:mnist").evaluation
    assert (stacked.metrics, stacked.samples) == (("modes",), 25_600)


def test_spelling_is_forgiven():
    loose = train(
        kind="Train", method="WGAN_GP", model={"backbone": " SNGAN"}, optimizer={"g_lr": "2e-4"}
    )
    assert loose == train(method="wgan-gp", model={"backbone": "sngan"}, optimizer={"g_lr": 0.0002})


@pytest.mark.parametrize(
    ("fields", "field", "mend"),
    [
        ({"stepz": 1}, "stepz", "'steps'"),
        ({"width": 1}, "width", "'model.width'"),
        ({"model": {"backbone": "sngn"}}, "model.backbone", "'sngan'"),
        ({"method": "magic"}, "method", "cdl"),
        ({"method": "plain", "options": {"gamma": 0.1}}, "options.gamma", "Remove"),
        ({"options": {"gamma": float("nan")}}, "options.gamma", "finite"),
        ({"steps": 0}, "steps", "1"),
        ({"steps": True}, "steps", "number"),
        ({"batch_size": 64, "resources": {"processes": 3}}, "batch_size", "63"),
        ({"method": "cfd", "loss": "hinge"}, "loss", "own loss"),
        ({"loss": "wasserstein", "model": {"spectral_norm": False}}, "loss", "wgan-gp"),
        (
            {"recipe": "unrolled", "method": "wgan-gp", "model": {"d_batch_norm": True}},
            "model.d_batch_norm",
            "off",
        ),
        ({"recipe": "toy", "method": "icr"}, "method", "pictures"),
        ({"evaluation": {"samples": 1}}, "evaluation.samples", "32"),
        ({"evaluation": {"extractor": "timm:hf-hub:a/b"}}, "evaluation.extractor", "own list"),
        (
            {"evaluation": {"extractor": "classifier", "metrics": ["is"]}},
            "evaluation.metrics",
            "inception",
        ),
        ({"dataset": "../etc"}, "dataset", "letters"),
    ],
)
def test_a_wrong_spec_names_the_field_and_the_mend(fields, field, mend):
    with pytest.raises(SpecError) as refusal:
        train(**fields)
    [problem] = refusal.value.problems
    assert problem.field == field
    assert mend in problem.message


def test_a_spec_must_suit_its_dataset():
    unlabelled = DatasetInfo(images=99, resolution=32, channels=3, sha256="", shard_images=99)
    with pytest.raises(SpecError, match="mlp makes numbers"):
        check_training(train(recipe="toy"), unlabelled)
    with pytest.raises(SpecError, match="grey pictures"):
        check_training(train(dataset="stacked:mnist"), unlabelled)
    with pytest.raises(SpecError, match="has none"):
        check_scoring(train(evaluation={"extractor": "classifier"}).evaluation, "mnist", unlabelled)


NAMES = st.sampled_from(
    sorted(
        {path.rpartition(".")[2] for path in TrainSpec.field_paths()}
        | {"job", "checkpoint", "count"}
    )
)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from([*METHODS, *RECIPES]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(NAMES | st.integers(), inner, max_size=3)
    ),
    max_leaves=5,
)


@settings(max_examples=400)
@given(
    kind=st.sampled_from(["train", "sample", "evaluate"]),
    fields=st.dictionaries(NAMES, VALUES, max_size=2),
)
def test_any_document_is_resolved_or_refused(kind, fields):
    subject = {"dataset": "a"} if kind == "train" else {"job": "a"}
    try:
        spec = resolve({"kind": kind, **subject, **fields})
    except SpecError as error:
        assert all(problem.field and problem.message for problem in error.problems)
    else:
        assert resolve(json.loads(spec.model_dump_json())) == spec


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("examples/*.json"), *ROOT.glob("examples/*.yaml")]),
    ids=lambda path: path.name,
)
def test_examples_are_valid(path):
    document = load_document(path.read_bytes())
    assert resolve(document).kind == document["kind"]


def test_the_reference_page_is_current():
    page = runpy.run_path(str(ROOT / "scripts" / "spec_reference.py"))["page"]()
    assert (ROOT / "docs" / "spec.md").read_text(encoding="utf-8") == page
