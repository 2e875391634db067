import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from ruamel.yaml import YAML
from safetensors.torch import load_file, save_file

from cdlgan import CdlganError, load_model
from cdlgan.formats.checkpoint import read_header
from cdlgan.formats.export import Config, write_export
from cdlgan.inference.export import export_file
from cdlgan.specs import ExportSpec
from cdlgan.specs.backbones import BACKBONES
from tests.core.helpers import noise, of_type, run
from tests.core.models import scrambled

SCORED = {"extractor": "classifier", "samples": 64, "every": 4}
PICTURE_BACKBONES = [name for name in BACKBONES if name != "mlp"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Scored at steps 4 and 7, and with a checkpoint between them."""
    folder = tmp_path_factory.mktemp("run")
    fields = {"steps": 7, "checkpoint_every": 2, "evaluation": SCORED}
    return folder, *run(folder, noise(120), model={"conditional": True}, **fields)


@pytest.mark.parametrize(
    ("backbone", "width", "resolution", "classes"),
    [
        *((name, 2, 16, "abc") for name in PICTURE_BACKBONES),
        ("dcgan", 4, 32, ()),
        ("mlp", 8, 1, ()),
        # Wide enough that torch runs it through Winograd's kernel.
        ("sngan", 160, 16, ()),
    ],
)
def test_onnxruntime_gives_what_torch_gives(backbone, width, resolution, classes, tmp_path):
    model = scrambled(backbone, width, resolution, classes)
    path = model.export(tmp_path, "onnx")[0]
    onnx.checker.check_model(path, full_check=True)
    assert b".py" not in onnx.load(path).graph.node[0].SerializeToString()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    random = np.random.default_rng(0)
    for count in (1, 5):
        inputs = {"latents": random.normal(size=(count, model.header.spec.model.latent))}
        inputs["latents"] = inputs["latents"].astype(np.float32)
        inputs |= {"labels": random.integers(3, size=count)} if classes else {}
        [images] = session.run(["images"], inputs)
        wanted = model.generator(*map(torch.from_numpy, inputs.values())).numpy()
        assert images.shape == (count, model.header.shape.channels, resolution, resolution)
        np.testing.assert_allclose(images, wanted, atol=2e-4)
    assert wanted.std(0).mean() > 0.01


def test_an_exported_folder_loads_and_the_code_on_its_card_runs(trained, tmp_path, monkeypatch):
    folder, result, _ = trained
    model = load_model(folder, "cpu")
    written = [path.name for path in model.export(tmp_path)]
    assert written == ["generator.safetensors", "config.json", "README.md"]
    np.testing.assert_array_equal(load_model(tmp_path, "cpu").sample(9), model.sample(9))
    config = json.loads((tmp_path / "config.json").read_text())
    assert (config["format_version"], config["classes"]) == (1, ["0", "1", "2"])
    assert config["weights_sha256"] == result.weights_sha256

    [graph, *_] = model.export(tmp_path, "onnx")
    assert json.loads(onnx.load(graph).metadata_props[0].value) == config
    card = (tmp_path / "README.md").read_text()
    assert noise(120).info.sha256 in card
    assert json.loads(re.search("```json(.*?)```", card, re.S)[1]) == config["spec"]
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in re.findall("```python(.*?)```", card, re.S):
        exec(code, names)
    assert (tmp_path / "samples.png").exists() and names["images"].shape == (8, 3, 16, 16)


@pytest.mark.parametrize("step", [4, 6, 7])
def test_a_card_holds_the_scores_of_its_own_weights_or_none(trained, step, tmp_path):
    folder, _, events = trained
    load_model(folder / f"checkpoint-{step:08d}.safetensors", "cpu").export(tmp_path)
    config = Config.model_validate_json((tmp_path / "config.json").read_bytes())
    card = (tmp_path / "README.md").read_text()
    report = {event.step: event.report for event in of_type(events, "scored")}.get(step)
    assert config.score_report == report
    assert ("did not score" in card) == (step == 6)
    if report:
        assert f"`classifier` (weights `{report.extractor_sha256}`)" in card
        assert all(f"| `{name}` | {value:.6g} |" in card for name, value in report.scores.items())


def test_a_final_model_is_exported_without_torch_to_the_same_files(trained, tmp_path):
    file = trained[0] / "generator.safetensors"
    script = (
        "import sys; from pathlib import Path; from cdlgan.inference.export import *\n"
        "export_file(ExportSpec(job='a'), *map(Path, sys.argv[1:]), 'cpu')\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, file, tmp_path / "quick"], check=True)
    for path in load_model(file, "cpu").export(tmp_path / "loaded", ExportSpec(job="a").format):
        assert (tmp_path / "quick" / path.name).read_bytes() == path.read_bytes()


@settings(max_examples=40)
@given(names=st.lists(st.text("`|\\<>[]()*_#!&;-\n\r\u2028 aé猫", max_size=12), max_size=4))
@example(names=["<script>alert(1)</script>", "![](x.png)", "a|b", "```\n# x", "\n---\na: b", "\\"])
def test_class_names_stay_text_on_the_card(trained, tmp_path_factory, names):
    def parsed(classes):
        config = Config.of(read_header(trained[0] / "generator.safetensors"), "0")
        config.classes = tuple(classes)
        *_, card = write_export(
            tmp_path_factory.mktemp("card"), config, "onnx", lambda p: p.touch()
        )
        _, front, body = card.read_text().split("---\n", 2)
        tokens = MarkdownIt("commonmark").enable("table").parse(body)
        kinds = [(token.type, [child.type for child in token.children or ()]) for token in tokens]
        return YAML(typ="safe").load(front), kinds

    assert parsed(names) == parsed(["plain"] * len(names))


def test_an_export_overwrites_nothing_of_anyone_else(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(CdlganError, match=r"already holds a README\.md"):
        scrambled().export(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    scrambled().export(tmp_path / "new")
    with pytest.raises(CdlganError, match="new folder"):
        scrambled(width=8).export(tmp_path / "new", "onnx")


def test_a_second_format_keeps_what_was_written_on_the_card(tmp_path):
    model = scrambled()
    *_, card = model.export(tmp_path)
    card.write_text(edited := f"{card.read_text()}My licence.")
    assert model.export(tmp_path, "onnx")[0].exists() and card.read_text() == edited


def test_a_model_of_an_earlier_release_is_exported_with_the_spec_that_it_had(tmp_path):
    file = Path(__file__).parents[1] / "format_1" / "generator.safetensors"
    _, path, _ = export_file(ExportSpec(job="a"), file, tmp_path, "cpu")
    config = json.loads(path.read_text())
    assert config["spec"]["model"].pop("overshoot") == 0
    path.write_text(json.dumps(config))
    assert "onnxruntime" in load_model(tmp_path, "cpu").export(tmp_path, "onnx")[2].read_text()


def test_what_cannot_be_loaded_says_why(tmp_path):
    model = scrambled()
    with pytest.raises(CdlganError, match="'safetensors' or 'onnx'"):
        model.export(tmp_path, "pickle")
    with pytest.raises(CdlganError, match="missing"):
        load_model(tmp_path)
    for path in (model.export(tmp_path, "onnx")[0], tmp_path):
        with pytest.raises(CdlganError, match="export safetensors"):
            load_model(path)
    file = model.export(tmp_path)[0]
    newer = read_header(file).model_copy(update={"format_version": 99})
    save_file(load_file(file), tmp_path / "newer", {"cdlgan": newer.model_dump_json()})
    with pytest.raises(CdlganError, match="newer cdlgan"):
        load_model(tmp_path / "newer")
