"""Prints the project's requirements, less torch and all that would bring it in."""

import re
import tomllib
from pathlib import Path

ONLY_FOR_RANKS = {"onnx-ir", "onnxscript", "timm", "torch", "torch-fidelity", "torchvision"}

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    for requirement in project["project"]["dependencies"]:
        if re.split(r"[^\w.-]", requirement)[0] not in ONLY_FOR_RANKS:
            print(requirement)
