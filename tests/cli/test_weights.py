"""`cdlgan weights fetch`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from cdlgan.formats.files import file_sha256
from tests.service.harness import CDLGAN


def fetch(**variables):
    command = [*CDLGAN, "weights", "fetch", "--json"]
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)


def test_fetched_weights_serve_offline_and_damaged_ones_never_do(tmp_path):
    files = json.loads(fetch().stdout)
    for each in files.values():
        repository = Path(each["file"]).parents[2]
        shutil.copytree(repository, tmp_path / repository.name, symlinks=True)
        assert file_sha256(Path(each["file"])) == each["sha256"]
    offline = {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    copy = Path(next(iter(json.loads(fetch(**offline).stdout).values()))["file"])
    assert copy.resolve().is_relative_to(tmp_path)
    copy.write_bytes(b"damaged")
    assert "while it is online" in fetch(**offline).stderr
