"""Where the library saves."""

import pytest

from cdlgan import CdlganError, load_model, train
from tests.core.helpers import noise
from tests.core.models import scrambled

ONE_STEP = {"steps": 1, "model": {"width": 4}, "evaluation": None, "quiet": True}


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    scrambled().export("~/cats")
    model = load_model("~/cats", "cpu")
    model.save("~/one.safetensors")
    model.animate("~/walk.gif", 2, frames=1)
    train(noise(5), folder="~/run", **ONE_STEP)
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


def test_runs_that_start_together_have_folders_of_their_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("time.strftime", lambda *_: "now")
    first = train(noise(5), **ONE_STEP).folder
    # As it is when the second run chooses, before the first has written anything.
    first.rename("aside")
    assert train(noise(5), **ONE_STEP).folder != first


def test_a_run_is_not_saved_among_its_pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scrambled().grid(1).save("picture.png")
    with pytest.raises(CdlganError, match="among the pictures"):
        train(".", **ONE_STEP)
    assert train(".", folder=tmp_path.with_suffix(".run"), **ONE_STEP).result.step == 1
