"""What people do with a model, from pictures on their own machine."""

import json
import re
import shlex
from pathlib import Path

from PIL import Image

from tests.cli.helpers import SMALL, picture_folder


def test_labelled_samples_projection_and_scores_from_a_kept_model(cdlgan, client, tmp_path):
    photos = picture_folder(tmp_path / "photos")
    quick = (*SMALL, "--steps", 4, "--set", "evaluation={metrics: [copies]}")
    run = cdlgan("train", photos, *quick, "--set", "model.conditional=true", "--json").json
    assert Path(run["files"]["nearest"]).exists() and run["score"] is None
    before = [dataset.name for dataset in client.datasets()]

    # The job's name wins over that of its folder of results.
    assert cdlgan("models", "add", "kept", run["id"], "--json").json["origin"] == run["id"]
    cdlgan("jobs", "delete", run["id"])
    cdlgan("models", "download", "kept", "-o", "m.safetensors")
    cdlgan("models", "delete", "kept")
    assert "no model 'kept'" in cdlgan("sample", "model:kept", ok=False).error
    cdlgan("models", "add", "back", "m.safetensors")
    assert re.search(r"back +ready +16 +3 +2 ", cdlgan("models", "list").out)

    labelled = ("sample", "model:back", "--per-class", 16, "--drop-copies", "-o", "out/")
    cdlgan(*labelled)
    assert sorted(path.name for path in Path("out").iterdir()) == ["a", "b", "manifest.json"]
    pictures = sorted(Path("out/b").iterdir())
    assert len(pictures) == 16 and "not empty" in cdlgan(*labelled, ok=False).error

    found = cdlgan("project", "model:back", *pictures[:2], "--class", "b")
    assert json.loads(Path(found.out.split()[1]).read_text())["psnr"] > 30
    cdlgan(*shlex.split(found.err.partition("between them: cdlgan ")[2]), "--frames", 3)
    assert Image.open("morph.gif").format == "GIF"

    scoring = ("--extractor", "classifier", "--metric", "fid", "--metric", "copies")
    scored = cdlgan("evaluate", "./out", "--reference", photos, *scoring).out
    assert "CLASS, WORST FIRST" in scored and Path(re.search(r"\S+nearest.png", scored)[0]).exists()
    assert [dataset.name for dataset in client.datasets()] == before

    tuned = cdlgan("train", photos, *quick, "--set", "fine_tune=model:back", "--resolution", 16)
    assert "100% of G and none of D" in tuned.out and "ignores" not in tuned.err
