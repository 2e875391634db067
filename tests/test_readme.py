"""The README's examples, run as they are written."""

import json
import re
import subprocess
import sys
from pathlib import Path

from PIL import Image

from cdlgan.formats.checkpoint import read_header
from tests.service.harness import Service

ROOT = Path(__file__).parents[1]


def block(language, containing):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)
    [found] = [text for text in blocks if containing in text]
    return found


def test_the_curl_walk_through(tmp_path):
    (tmp_path / ".venv").symlink_to(sys.prefix)
    with Service(tmp_path) as service:
        service.start()
        command = ["bash", "-euo", "pipefail", "-c", block("sh", "curl")]
        printed = subprocess.check_output(command, cwd=tmp_path, env=service.environment, text=True)
    job = json.loads(printed.splitlines()[-1])
    assert (job["status"], list(job["result"]["scores"])) == (
        "succeeded",
        ["fd_classifier", "copies"],
    )
    assert read_header(tmp_path / "generator.safetensors").step == 500
    assert Image.open(tmp_path / "grid.png").size == (554, 554)


def test_the_notebook_example(tmp_path):
    command = [sys.executable, "-c", block("python", "cdlgan.train")]
    with Service(tmp_path) as never_started:
        printed = subprocess.check_output(
            command, cwd=tmp_path, env=never_started.environment, text=True
        )
    assert "fd_classifier" in printed
    assert Image.open(tmp_path / "digits.png").size == (554, 554)


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(
            r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")
        ):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
                slugs = [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ]
                assert anchor in slugs, (page.name, target, anchor)
