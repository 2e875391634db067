import json

import pytest
import torch
from safetensors.torch import save_file

from cdlgan import load_model
from cdlgan.errors import CheckpointError, SpecError
from cdlgan.formats.untrusted import check_model_file
from cdlgan.ranks import Ranks
from cdlgan.runtime.tensors import snapshot
from cdlgan.specs.base import merge
from cdlgan.specs.resolver import resolve_training
from cdlgan.training.fine_tuning import take_weights
from cdlgan.training.gan import Gan
from tests.core.helpers import noise
from tests.core.models import scrambled


def child_of(parent, tmp_path, resolution=16, classes=(), **model):
    parent.save(path := tmp_path / "parent.safetensors")
    images = noise(resolution=resolution)
    images.info.classes = list(classes)
    # The default D of photo needs pretrained weights.
    d = {"d_options": {"features": None}} if parent.header.spec.model.backbone == "photo" else {}
    request, header = {"dataset": "a", "model": d | model}, parent.header
    spec = resolve_training(request, images.info, None, header.spec, header.shape.resolution)
    gan = Gan(spec, images, Ranks(torch.device("cpu")))
    return gan, take_weights(gan, path)


@pytest.mark.parametrize("backbone", ["photo", "dcgan", "sngan", "adain"])
def test_a_class_keeps_its_pictures_under_another_label(backbone, tmp_path):
    parent = scrambled(backbone, classes="ab")
    gan, kept = child_of(parent, tmp_path, classes="xya")
    assert (kept.kept_classes, kept.new_classes, kept.discriminator) == (("a",), ("x", "y"), None)
    z, labels = torch.randn(2, 64 if backbone in ("photo", "dcgan") else 128), torch.tensor([0, 0])
    torch.testing.assert_close(gan.average.eval()(z, labels + 2), parent.generator(z, labels))


@pytest.mark.parametrize("backbone", ["photo", "dcgan"])
def test_classes_can_be_taken_up_or_given_up(backbone, tmp_path):
    _, kept = child_of(scrambled(backbone, classes="ab"), tmp_path)
    assert kept.generator.share == 1
    _, kept = child_of(scrambled(backbone), tmp_path, classes="abc", conditional=True)
    assert len(kept.generator.fresh) == 1


@pytest.mark.parametrize("backbone", ["photo", "dcgan", "unrolled"])
def test_a_higher_resolution_keeps_the_layers_of_the_lower(backbone, tmp_path):
    parent = scrambled(backbone, width=8)
    gan, kept = child_of(parent, tmp_path, resolution=32)
    old, new = parent.generator.state_dict(), gan.generator.state_dict()
    same = [name for name in old if name in new and torch.equal(old[name], new[name])]
    assert sum(old[name].numel() for name in same) > 0.95 * sum(map(torch.numel, old.values()))
    assert 0.8 < kept.generator.share < 1 and kept.generator.fresh
    with pytest.raises(SpecError, match="do not fit 128 px"):
        child_of(parent, tmp_path, resolution=128)


@pytest.mark.parametrize(
    ("header", "change", "cause", "without_torch"),
    [
        # Its networks would take hundreds of megabytes.
        (
            {"spec": {"model": {"width": 512}}, "shape": {"resolution": 512}},
            None,
            "own spec",
            False,
        ),
        ({"shape": {"resolution": 2**40}}, None, "cannot make", True),
        ({"shape": {"classes": ["a"]}}, None, "classes", True),
        ({"format_version": "1"}, None, "not written by", True),
        ({}, lambda tensor: tensor[:1], "own spec", False),
        ({}, lambda tensor: tensor.bfloat16(), "own spec|float32", True),
        ({}, lambda tensor: tensor / 0, "not finite", True),
    ],
)
def test_a_file_that_belies_its_header_is_refused(tmp_path, header, change, cause, without_torch):
    model, path = scrambled(), tmp_path / "model.safetensors"
    model.save(path)
    assert check_model_file(path) == (model.header, model.weights_sha256)
    tensors = snapshot(model.generator)
    if change:
        tensors["0.weight"] = change(tensors["0.weight"])
    fields = merge(model.header.model_dump(mode="json"), header)
    save_file(tensors, path, {"cdlgan": json.dumps(fields)})
    for check in (load_model, check_model_file)[: 1 + without_torch]:
        with pytest.raises(CheckpointError, match=cause):
            check(path)


def test_a_pickle_or_a_huge_file_is_refused(tmp_path):
    torch.save({}, path := tmp_path / "model.safetensors")
    with pytest.raises(CheckpointError, match="not a safetensors"):
        check_model_file(path)
    with path.open("ab") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(CheckpointError, match="may have"):
        check_model_file(path)
