"""The parts that need no service."""

import io
import os
import re
import tarfile
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.main import get_command

from cdlgan.errors import CdlganError
from cdlgan_api.views import Dataset
from cdlgan_cli.main import app
from cdlgan_cli.output import plain
from cdlgan_cli.overrides import overridden
from cdlgan_cli.packing import Upload
from cdlgan_cli.training import output_parent, with_cpu_scoring

quickly = settings(max_examples=40, derandomize=True, deadline=None, database=None)
names = st.binary(max_size=120).map(lambda raw: os.fsdecode(raw.translate(None, b"/\0")))
sizes = st.sampled_from([1, 511, 512, 513, 2**20 + 1])


@quickly
@given(st.dictionaries(names.map("f{}.png".format), sizes, min_size=1, max_size=4))
def test_tarfile_reads_back_any_folder(files):
    contents = {f"in/{name}": os.urandom(size) for name, size in files.items()}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").mkdir()
        Path(folder, ".env").write_text("hidden files stay at home")
        for name, content in contents.items():
            Path(folder, name).write_bytes(content)
        body = b"".join(Upload(Path(folder)).chunks())
    with tarfile.open(fileobj=io.BytesIO(body)) as tar:
        assert {member.name: tar.extractfile(member).read() for member in tar} == contents


@pytest.mark.parametrize("content", [b"12", b"1234"])
def test_a_file_that_changes_under_an_upload_stops_it(tmp_path, content):
    (tmp_path / "a.png").write_bytes(b"123")
    upload = Upload(tmp_path)
    before = upload.fingerprint()
    assert Upload(tmp_path).fingerprint() == before
    (tmp_path / "a.png").write_bytes(content)
    assert Upload(tmp_path).fingerprint() != before
    with pytest.raises(CdlganError, match="changed during the upload"):
        list(upload.chunks())


@quickly
@given(st.text(st.characters(max_codepoint=0xDFFF)))
def test_any_text_is_printed_as_one_inert_line(text):
    assert plain({text: [text]}).isprintable()
    assert plain(text) == text or not text.isprintable()


def test_set_reads_values_as_a_spec_does_and_keeps_their_neighbours():
    spec = {"model": {"backbone": "sngan"}, "evaluation": {"samples": 64}}
    assignments = [
        "model.width=8",
        "optimizer.betas=[0, 0.9]",
        "evaluation=null",
        "a=2e-4",
        "b=x=y",
    ]
    assert overridden(spec, assignments) == {
        "model": {"backbone": "sngan", "width": 8},
        "optimizer": {"betas": [0, 0.9]},
        "evaluation": None,
        "a": 2e-4,
        "b": "x=y",
    }


@pytest.mark.parametrize(
    ("classes", "chosen", "expected"),
    [
        ([], {}, {"samples": 500, "every": None}),
        (["a", "b"], {}, {"extractor": "classifier", "samples": 2000, "required": False}),
        (["a", "b"], {"metrics": ["kid"]}, {"metrics": ["kid"], "samples": 500, "every": None}),
        ([], {"samples": 9000}, {"samples": 9000, "every": None}),
        (["a", "b"], None, None),
    ],
)
def test_cheap_scoring_gives_way_to_what_the_user_chose(classes, chosen, expected):
    dataset = Dataset(name="x", status="ready", classes=classes)
    assert (
        with_cpu_scoring({"dataset": "x", "evaluation": chosen}, dataset)["evaluation"] == expected
    )


def test_results_are_not_saved_among_the_pictures(tmp_path):
    with pytest.raises(CdlganError, match="lies inside"):
        output_parent(tmp_path, tmp_path / "results")


def test_the_manual_names_every_command():
    manual = (Path(__file__).parents[2] / "docs" / "cli.md").read_text()
    first_cells = [row.split(" | ")[0] for row in manual.splitlines() if row.startswith("| `")]
    for name, command in get_command(app).commands.items():
        cells = " ".join(cell for cell in first_cells if re.search(rf"`{name}\b", cell))
        assert all(re.search(rf"\b{n}\b", cells) for n in (name, *getattr(command, "commands", ())))
