"""Limits, interruptions and processes. Each limit is met at its real value, under caps."""

import gzip
import json
import os
import signal
import struct
import subprocess
import sys
import tarfile
import time
import zlib

import numpy as np
import psutil
import pytest
from PIL import Image

from cdlgan.data import import_context, import_dataset, limits
from cdlgan.errors import DatasetError
from cdlgan.formats.dataset import Dataset
from cdlgan.formats.events import Progress, Working
from cdlgan.specs.imports import ImportOptions
from tests.core.data.helpers import (
    CORNERS,
    FatalBatch,
    corners_of,
    encoded,
    everything,
    names_in,
    noise,
    npy,
    quarters,
    tarred,
    write,
    zipped,
)

PNG = encoded(noise(32, 32, 3))

# A script as people write them, with no `if __name__ == "__main__"`.
CAPPED = """
import json, resource, sys
from pathlib import Path
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from cdlgan.data import import_dataset
from cdlgan.errors import DatasetError
for source in map(Path, sys.argv[1:]):
    try:
        print(json.dumps(import_dataset(source, source.with_suffix(".set")).images))
    except DatasetError as error:
        print(json.dumps(str(error)))
assert "torch" not in sys.modules
"""


def under_caps(folder, sources):
    paths = [write(folder / str(index), source) for index, source in enumerate(sources)]
    command = [sys.executable, write(folder / "script.py", CAPPED.encode()), *paths]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "2"}
    done = subprocess.run(command, stdout=subprocess.PIPE, env=environment, timeout=120, check=True)
    return [json.loads(line) for line in done.stdout.splitlines()]


def claiming(png, width, height):
    chunk = b"IHDR" + struct.pack(">II", width, height) + png[24:29]
    return png[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + png[33:]


def zip_claiming(size):
    archive = zipped({"a.png": bytes(2**24)})
    at = archive.index(b"PK\1\2") + 24
    return archive[:at] + struct.pack("<I", size) + archive[at + 4 :]


def test_past_a_limit_is_refused_within_caps(tmp_path):
    jpeg = encoded(noise(8, 8, 3), "JPEG")
    frame = jpeg.index(b"\xff\xc0") + 5
    many = struct.pack("<4s28xQQQ20x", b"PK\6\6", 10**7 + 1, 0, 0) + zipped({})
    header = tarfile.TarInfo("x")
    header.type, header.size = tarfile.XHDTYPE, 2**32
    huge = tarfile.TarInfo("a.png")
    huge.size = 2**33 - 1
    nested = {"a.png": PNG}
    for _ in range(5):
        nested = {"a.zip": zipped(nested)}
    cases = [
        (claiming(PNG, 20_000, 20_000), "300 million pixels"),
        (claiming(PNG, 10**6, 1), "65,535 a side"),
        (
            jpeg[:frame] + struct.pack(">HH", 60_000, 60_000) + jpeg[frame + 4 :],
            "300 million pixels",
        ),
        (zip_claiming(2**32 - 2), "unpacks to more than 1.0 GiB"),
        (zip_claiming(100), "larger than the zip says"),
        (b"PK\3\4" + many, "10,000,000 files"),
        (struct.pack(">HBB3I", 0, 8, 3, 2**31, 28, 28), "cut short"),
        (tarred({"a.png": PNG})[:4096] + header.tobuf(), "header is too large"),
        (gzip.compress(huge.tobuf()) + gzip.compress(bytes(2**24)) * 512, "unpacks to more than"),
        (nested, "3 archives deep"),
    ]
    results = under_caps(tmp_path, [source for source, _ in cases])
    for result, (_, cause) in zip(results, cases, strict=True):
        assert cause in result
    assert not list(tmp_path.glob("*.set")) + list(tmp_path.glob(".importing*"))


def test_a_200_megapixel_photo_passes_within_caps(tmp_path):
    photo = Image.fromarray(quarters(CORNERS[:, 0])).resize(
        (16_320, 12_240), Image.Resampling.NEAREST
    )
    assert under_caps(tmp_path, [encoded(photo, "JPEG")]) == [1]
    assert (
        np.abs(corners_of(everything(Dataset.open(tmp_path / "0.set"))[0]) - CORNERS[:, 0]).max()
        <= 2
    )


def test_too_many_files_in_a_folder_or_tar(imported, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FILES", 3)
    files = {f"{index}.png": PNG for index in range(4)}
    for source in (files, tarred(files), npy(noise(4, 16, 16))):
        with pytest.raises(DatasetError, match="more than 3 files"):
            imported(source)


def test_the_list_of_skipped_files_is_bounded_and_the_count_true(imported):
    info = imported(zipped({f"{'n' * 900}{i}.png": b"" for i in range(1200)} | {"a.png": PNG})).info
    assert (info.images, info.skipped_count, len(info.skipped)) == (1, 1200, 1000)
    assert len(info.model_dump_json()) < 300_000


def test_a_destination_is_never_overwritten(tmp_path):
    source, destination = write(tmp_path / "a", PNG), tmp_path / "set"

    def another_import_wins(event):
        if not destination.exists():
            import_dataset(source, destination, ImportOptions(resolution=16))

    for _ in range(2):
        with pytest.raises(DatasetError, match="exists already"):
            import_dataset(source, destination, on_event=another_import_wins)
        assert Dataset.open(destination).info.resolution == 16
    assert names_in(tmp_path) == ["a", "set"]


@pytest.fixture
def large(tmp_path):
    """Enough for decoder processes, and for more than one batch each."""
    files = {f"{index}.bmp": encoded(noise(16, 16, 3, seed=index % 9), "BMP") for index in range(9)}
    return write(
        tmp_path / "large",
        tarred({f"{n}-{name}": data for n in range(450) for name, data in files.items()}, "gz"),
    )


def decoders_of(process):
    return [
        child
        for child in process.children()
        if "cdlgan.data.decoder_pool" in " ".join(child.cmdline())
    ]


def test_every_phase_reports_progress(large, tmp_path, monkeypatch):
    monkeypatch.setattr(import_context, "REPORT_SECONDS", 0)
    events = []
    import_dataset(large, tmp_path / "set", on_event=events.append)
    steps = [event.step for event in events if isinstance(event, Progress)]
    assert steps == sorted(steps) and len(set(steps)) > 5
    assert events[-1].step == events[-1].total == 4050
    phases = {event.activity for event in events if isinstance(event, Working)}
    assert phases == {"unpacking", "listing files", "measuring pictures", "writing"}
    assert not decoders_of(psutil.Process())


def test_a_decoder_that_dies_loses_no_image(large, tmp_path):
    killed = []

    def kill_one(event):
        if not killed and (decoders := decoders_of(psutil.Process())):
            killed.append(decoders[0])
            decoders[0].kill()

    def once_decoding(event):
        if isinstance(event, Progress) and event.step:
            kill_one(event)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(import_context, "REPORT_SECONDS", 0)
        info = import_dataset(large, tmp_path / "set", ImportOptions(resolution=16), once_decoding)
    assert killed
    assert (info.images, info.skipped) == (4050, [])


def test_a_file_that_kills_its_decoder_costs_only_itself(imported, monkeypatch):
    monkeypatch.setattr("cdlgan.data.selection.FileBatch", FatalBatch)
    info = imported({"fatal": PNG, "a": PNG, "b": encoded(noise(700, 700, 3), "BMP")}).info
    assert info.images == 2
    assert [(entry.file, "crashed" in entry.reason) for entry in info.skipped] == [("fatal", True)]


STALLING = """
import sys, time
from cdlgan.data import import_dataset
from cdlgan.data import import_context
import_context.REPORT_SECONDS = 0
def stall(event):
    if getattr(event, "step", 0):
        print("decoding", flush=True)
        time.sleep(60)
import_dataset(sys.argv[1], sys.argv[2], on_event=stall)
"""


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_import_leaves_no_process_and_no_dataset(large, tmp_path, ending):
    sets = tmp_path / "sets"
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + STALLING
    command = [sys.executable, "-c", script, large, sets / "a"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            assert process.stdout.readline() == b"decoding\n"
            decoders = decoders_of(psutil.Process(process.pid))
            import_dataset(write(tmp_path / "b", PNG), sets / "b")
            assert len(names_in(sets)) == 2, "a live import's folder is left alone"
        finally:
            process.send_signal(ending)
    assert decoders
    deadline = time.monotonic() + 20
    while any(map(alive, decoders)):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    assert not (sets / "a").exists()
    if ending == signal.SIGKILL:
        import_dataset(tmp_path / "b", sets / "c")
    assert set(names_in(sets)) <= {"b", "c"}


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
