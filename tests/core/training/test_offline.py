"""New runs on a machine that lacks the pretrained weights."""

import pytest
from huggingface_hub import constants

from cdlgan.errors import WeightsError
from cdlgan.formats.checkpoint import read_header
from cdlgan.runtime.weights import fetch
from tests.core.helpers import PHOTO, dataset_of, noise, of_type, run


def test_a_generator_alone_is_fine_tuned_on_pixels_and_checked_for_copies(tmp_path, monkeypatch):
    _, events = run(tmp_path, steps=1, **PHOTO)
    checkpoint, model = (of_type(events, "file", role)[0].path for role in ("checkpoint", "model"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    fetch.cache_clear()
    fields = {"images": dataset_of(noise().shards[0]), "steps": 1, "evaluation": {}, **PHOTO}
    with pytest.raises(WeightsError, match="cannot go on as it began"):
        run(tmp_path / "with d", fine_tune=checkpoint, **fields)

    result, events = run(tmp_path / "alone", fine_tune=model, **fields)
    warnings = " ".join(event.message for event in of_type(events, "warning"))
    assert "pixels alone" in warnings and "will not be scored" in warnings
    assert result.inherited.generator.share == 1 and list(result.scores) == ["copies"]
    assert read_header(tmp_path / "alone" / model.name).spec.model.d_options.features is None
