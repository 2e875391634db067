import functools
import http.server
import pickle
import threading

import numpy as np
import pytest
import torch
import torch_fidelity
from torch_fidelity import feature_extractor_inceptionv3

import cdlgan
from benchmarks.inception_weights import write_seeded_weights
from benchmarks.scoring import Pictures
from cdlgan.errors import ScoreError
from cdlgan.formats.files import file_sha256
from tests.core.helpers import dataset_of, of_type, run


def test_scores_agree_with_torch_fidelity(digits, tmp_path, monkeypatch):
    weights = write_seeded_weights(tmp_path / "inception.pth")
    monkeypatch.setenv("CDLGAN_INCEPTION_WEIGHTS", str(weights))
    real, other = dataset_of(digits.take(np.arange(32))), digits.take(np.arange(100, 132))
    tints = np.random.default_rng(0).uniform(0.7, 1, (32, 1, 1, 3))
    fake = dataset_of((other * tints).astype(np.uint8))
    ours = cdlgan.score(fake, real, resources={"device": "cpu"}, quiet=True)
    theirs = torch_fidelity.calculate_metrics(
        input1=Pictures(fake), input2=Pictures(real), fid=True, kid=True, isc=True, prc=True,
        kid_subset_size=32, feature_extractor="inception-v3-compat", feature_layer_prc="2048",
        feature_extractor_weights_path=str(weights),
        cuda=False, cache=False, verbose=False, save_cpu_ram=True, batch_size=4,
    )  # fmt: skip
    assert theirs["inception_score_mean"] > 1.01
    assert 0 <= ours.scores.pop("coverage") <= 1
    assert ours.scores == pytest.approx(
        {
            "fid": theirs["frechet_inception_distance"],
            "kid": theirs["kernel_inception_distance_mean"],
            "inception_score": theirs["inception_score_mean"],
            "precision": theirs["precision"],
            "recall": theirs["recall"],
        },
        rel=1e-3,
    )
    assert (ours.extractor_sha256, ours.samples, ours.reference_samples) == (
        file_sha256(weights),
        32,
        32,
    )


def test_without_weights_fid_warns_first_and_succeeds_with_no_score(tmp_path):
    result, events = run(tmp_path, evaluation={"metrics": ["fid"]})
    assert (result.finished, list(result.scores)) == (True, ["copies"])
    [warning] = of_type(events, "warning")
    assert "CDLGAN_INCEPTION_WEIGHTS" in warning.message
    assert events.index(warning) < events.index(of_type(events, "progress")[0])


def test_without_weights_a_named_extractor_fails_before_the_first_step(tmp_path):
    with pytest.raises(ScoreError, match="CDLGAN_INCEPTION_WEIGHTS"):
        run(tmp_path, evaluation={"extractor": "inception"})
    assert not list(tmp_path.iterdir())


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("kind", ["empty", "page", "other network", "code"])
def test_a_wrong_weights_file_is_a_clear_error(tmp_path, monkeypatch, kind):
    path = tmp_path / "weights.pth"
    path.write_bytes(
        {"page": b"<html>", "code": pickle.dumps(Touches(tmp_path / "ran"), 2)}.get(kind, b"")
    )
    if kind == "other network":
        torch.save({"weight": torch.zeros(1)}, path)
    monkeypatch.setenv("CDLGAN_INCEPTION_WEIGHTS", str(path))
    with pytest.raises(ScoreError, match="cannot be loaded"):
        run(tmp_path, evaluation={"extractor": "inception"})
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("name", "cause"), [("missing.pth", "404"), ("wrong.pth", "official")])
def test_a_bad_download_is_not_kept(tmp_path, monkeypatch, name, cause):
    (tmp_path / "wrong.pth").write_bytes(b"a login page")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setattr(
            feature_extractor_inceptionv3,
            "URL_INCEPTION_V3",
            f"http://127.0.0.1:{server.server_port}/{name}",
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
        monkeypatch.delenv("CDLGAN_INCEPTION_WEIGHTS")
        try:
            _, events = run(tmp_path / "run", evaluation={"metrics": ["fid"]})
        finally:
            server.shutdown()
    assert cause in of_type(events, "warning")[0].message
    assert not [path for path in (tmp_path / "torch").rglob("*") if path.is_file()]
