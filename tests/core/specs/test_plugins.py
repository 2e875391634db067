"""Installed packages add parts. Registries are read once, so each case has a process."""

import json
import os
import subprocess
import sys

import pytest

import cdlgan
from cdlgan.formats.checkpoint import read_header
from tests.core.helpers import ROOT, noise
from tests.plugin import install_example

EXTRA = """
from cdlgan.specs import Extractor, Options

class Bins(Options):
    side: int = 2

def load(context):
    from torch.nn.functional import adaptive_avg_pool2d as pool
    from cdlgan.scores import Features, LoadedExtractor
    def extract(pixels):
        values = pool(pixels.movedim(-1, 1).float(), context.options.side).flatten(1)
        return Features(values, values[:, :0])
    return LoadedExtractor(extract, None, 64)

BLOCKS = Extractor(load, Bins, defaults={"samples": 40})
"""
POINTS = """
[cdlgan.extractors]
blocks = extra:BLOCKS
[cdlgan.methods]
broken = no_such_module:METHOD
plain = extra:BLOCKS
"""
SCRIPT = """
import json, sys, cdlgan
from cdlgan.specs import METHODS, TrainSpec, plugins
found = {"installed": plugins.installed(), "schema": TrainSpec.model_json_schema()}
found["light"] = "torch" not in sys.modules
from tests.core.helpers import noise
fields = dict(method="Feature_Matching", options={"weight": 2}, steps=2, batch_size=8, quiet=True)
tiny = {"backbone": "tiny", "options": {"depth": 2}, "conditional": True}
scored = {"extractor": "blocks"}
done = cdlgan.train(noise(), folder="tiny", model=tiny, evaluation=scored, **fields)
found |= {"metrics": done.metrics, "card": done.model.export("out", "onnx")[-1].read_text()}
found["hashes"] = [
    cdlgan.score(done.model, noise(), extractor="blocks", options={"side": side}).extractor_sha256
    for side in (1, 2)
]
mixed = {"backbone": "dcgan", "width": 4, "discriminator": "tiny"}
cdlgan.train(noise(), folder="mixed", model=mixed, evaluation=None, **fields)
try:
    cdlgan.resolve(noise(), model={"backbone": "tiny", "options": {"depth": 0}})
except cdlgan.CdlganError as error:
    found["refusal"] = str(error)
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    site = install_example(folder / "site")
    (site / "extra.py").write_text(EXTRA)
    (info := site / "extra-2.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: extra\nVersion: 2.0\n")
    (info / "entry_points.txt").write_text(POINTS)
    path = os.pathsep.join([str(site), str(ROOT), os.environ.get("PYTHONPATH", "")])
    command, environment = [sys.executable, "-c", SCRIPT], os.environ | {"PYTHONPATH": path}
    return folder, json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def test_entries_load_without_torch_and_a_broken_one_harms_no_other(used):
    _, found = used
    assert found["installed"] == {
        "method/feature-matching": "cdlgan-example 0.1.0",
        "backbone/tiny": "cdlgan-example 0.1.0",
        "extractor/blocks": "extra 2.0",
    }
    assert found["light"]
    assert found["schema"]["properties"]["method"]["enum"][-1] == "feature-matching"


def test_plug_ins_train_with_their_own_options_and_are_recorded(used):
    folder, found = used
    losses, scores = found["metrics"]
    assert losses["g_feature_matching"] > 0 and scores["fd_blocks"] > 0
    header = read_header(folder / "tiny" / "generator.safetensors")
    assert header.plugins == found["installed"]
    assert (header.spec.model.width, header.spec.evaluation.samples) == (16, 40)
    assert "| `backbone/tiny` | `cdlgan-example 0.1.0` |" in found["card"]
    assert found["refusal"].startswith("model.options.depth")
    assert len(set(found["hashes"])) == 2


def test_without_the_package_only_what_needs_it_is_refused(used, tmp_path):
    folder, _ = used
    model = cdlgan.load_model(folder / "mixed")
    assert model.sample(2).shape == (2, 16, 16, 3)
    assert model.header.spec.model_dump()["options"] == {"weight": 2}
    with pytest.raises(cdlgan.CdlganError, match="backbone 'tiny' is not installed"):
        cdlgan.load_model(folder / "tiny")
    with pytest.raises(cdlgan.CdlganError, match="feature-matching"):
        cdlgan.train(noise(), folder=tmp_path, resume=next(folder.glob("mixed/checkpoint-*")))
