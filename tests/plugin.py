"""Installs `examples/plugin` with pip, into a folder that a test can put on PYTHONPATH."""

import subprocess
import sys
from pathlib import Path


def install_example(folder):
    source = Path(__file__).parents[1] / "examples" / "plugin"
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--quiet"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *offline, "--target", folder, source], check=True
    )
    return folder
