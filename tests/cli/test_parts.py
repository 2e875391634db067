"""The parts that need no service."""

import io
import os
import re
import runpy
import shlex
import tarfile
import tempfile
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer import BadParameter
from typer.main import get_command

from cdlgan.errors import CdlganError
from cdlgan_cli.client.uploads import Upload
from cdlgan_cli.commands.durations import seconds_in
from cdlgan_cli.commands.overrides import overridden, seed_list
from cdlgan_cli.commands.train_stages import output_parent
from cdlgan_cli.display.output import plain
from cdlgan_cli.main import app, routes_as_commands

ROOT = Path(__file__).parents[2]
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


def test_results_are_not_saved_among_the_pictures(tmp_path):
    with pytest.raises(CdlganError, match="lies inside"):
        output_parent(tmp_path, tmp_path / "results")


def test_a_place_that_cannot_hold_the_results_is_refused_before_training(tmp_path):
    (tmp_path / "file").touch()
    assert output_parent(None, tmp_path / "a" / "b") == tmp_path / "a" / "b"
    for out in (tmp_path / "file", tmp_path / "file" / "results"):
        with pytest.raises(CdlganError, match="file is not a folder"):
            output_parent(None, out)


@quickly
@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 99), st.sampled_from(["", " "]))
def test_a_duration_adds_up_its_parts(hours, minutes, seconds, gap):
    expected = timedelta(hours=hours, minutes=minutes, seconds=seconds).total_seconds()
    assert seconds_in(f"{hours}h{gap}{minutes}m{gap}{seconds}s") == expected
    assert seconds_in(f" {hours}.5{gap}Hours {minutes} min") == expected - seconds + 1800


@pytest.mark.parametrize("text", ["90", "1:30", "1h30", "500ms", "-1h", "0s", "999d", "1,5h", ""])
def test_an_unclear_duration_is_refused(text):
    with pytest.raises(BadParameter):
        seconds_in(text)


def test_seeds_are_numbers_and_ranges():
    assert seed_list("7, 3,10-12") == [7, 3, 10, 11, 12]
    for text in ("", "5-3", "1,,2", "x", "0-4000000000"):
        with pytest.raises(CdlganError, match="--seeds"):
            seed_list(text)


def test_every_route_that_the_service_offers_as_a_mend_becomes_a_command():
    sources = [path for part in ("api", "store", "worker") for path in (ROOT / part).rglob("*.py")]
    lines = [line for path in sources for line in path.read_text().splitlines()]
    mends = [line for line in lines if re.search(r'^[^#`]*(?<!")f?"[^"`]*[A-Z]{3} /v1', line)]
    assert len(mends) > 3
    assert [line for line in mends if "/v1" in routes_as_commands(line)] == []


def test_the_command_reference_is_current():
    page = runpy.run_path(str(ROOT / "scripts" / "cli_reference.py"))["page"]()
    assert page == (ROOT / "docs" / "commands.md").read_text("utf-8"), "Run its script again."


@pytest.mark.parametrize("page", ["guide.md", "cli.md", "sharing.md"])
def test_the_manuals_command_lines_parse(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.S)
    lines = re.findall(r"\bcdlgan ([^|)\n]*)", "".join(blocks))
    assert lines
    for line in lines:
        command, words = get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)
