import shutil

import pytest

from cdlgan.errors import CheckpointError
from cdlgan.formats.untrusted import unpacked


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_gives_its_one_generator(tmp_path, kind):
    def opened():
        shutil.make_archive(tmp_path / "sent", kind, tmp_path, "export")
        return unpacked(tmp_path / f"sent.{kind}", tmp_path / "out").read_bytes()

    (tmp_path / "export" / "other").mkdir(parents=True)
    (tmp_path / "export" / "generator.safetensors").write_bytes(b"weights")
    assert opened() == b"weights"
    (tmp_path / "export" / "other" / "generator.safetensors").write_bytes(b"more")
    with pytest.raises(CheckpointError, match="holds 2 files"):
        opened()
