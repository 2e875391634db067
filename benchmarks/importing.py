"""Times dataset import beside a plain Pillow loop, and at ten times the size.

python -m benchmarks.importing CIFAR10_TRAIN_ZIP [small] [photos] [others] [scale]

Our time is all of `import_dataset`: starting its processes, listing, decoding, hashing, sorting,
and writing shards to disk. The plain loop only makes an array in memory.
"""

import argparse
import io
import multiprocessing
import resource
import sys
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Work, interleave, report
from cdlgan.data import import_dataset
from cdlgan.specs.imports import ImportOptions

PARTS = ("small", "photos", "others", "scale")
ROUNDS = 3


def files_of(source: Path) -> Iterator[io.BytesIO | Path]:
    if source.is_dir():
        yield from source.iterdir()
    elif source.suffix == ".tar":
        with tarfile.open(source) as tar:
            yield from (io.BytesIO(tar.extractfile(entry).read()) for entry in tar)
    else:
        with zipfile.ZipFile(source) as archive:
            yield from (io.BytesIO(archive.read(entry)) for entry in archive.infolist())


def as_tar(source: Path, target: Path) -> Path:
    with zipfile.ZipFile(source) as archive, tarfile.open(target, "w") as tar:
        for entry in archive.infolist():
            member = tarfile.TarInfo(entry.filename)
            member.size = entry.file_size
            tar.addfile(member, archive.open(entry))
    return target


def plain_loop(source: Path, resolution: int) -> None:
    images = []
    for file in files_of(source):
        image = Image.open(file).convert("RGB")
        side = min(image.size)
        left, top = (image.width - side) // 2, (image.height - side) // 2
        image = image.crop((left, top, left + side, top + side))
        images.append(np.asarray(image.resize((resolution,) * 2, Image.Resampling.LANCZOS)))
    np.stack(images)


def our_import(source: Path, resolution: int | None) -> None:
    with tempfile.TemporaryDirectory() as folder:
        info = import_dataset(source, Path(folder, "set"), ImportOptions(resolution=resolution))
    assert not info.skipped


def contestant(work: Work) -> Work:
    return work


def compare(label: str, source: Path, resolution: int, told: bool = True) -> None:
    works = {
        "cdlgan": partial(our_import, source, resolution if told else None),
        "Pillow": partial(plain_loop, source, resolution),
    }
    contestants = {name: partial(contestant, work) for name, work in works.items()}
    report(label, interleave(contestants, ROUNDS, warmups=0), "cdlgan", "Pillow")


def photos(folder: Path, count: int, size: tuple[int, int], kind: str, **options: int) -> Path:
    """Copies of one enlarged photograph. The grain gives it the weight of a camera's file."""
    from sklearn.datasets import load_sample_image

    pixels = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize(size), np.float32)
    pixels += 6 * np.random.default_rng(0).standard_normal((*pixels.shape[:2], 1), np.float32)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, kind, **options)
    folder.mkdir()
    for index in range(count):
        (folder / f"{index}.{kind.lower()}").write_bytes(file.getvalue())
    print(f"{count:,} {kind} files of {size[0]} × {size[1]}, {file.tell() / 1e6:.3f} MB each")
    return folder


def timed_with_memory(source: Path) -> tuple[float, float, float]:
    """Seconds, and peak MB of the importing process and of its largest decoder."""
    started = time.perf_counter()
    our_import(source, 32)
    seconds = time.perf_counter() - started
    unit = 1e6 if sys.platform == "darwin" else 1e6 / 1024
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    own, decoder = (resource.getrusage(who).ru_maxrss / unit for who in whose)
    return seconds, own, decoder


def tenfold(source: Path, target: Path) -> None:
    with (
        zipfile.ZipFile(source) as small,
        zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as big,
    ):
        for entry in small.infolist():
            data = small.read(entry)
            for copy in range(10):
                big.writestr(entry.filename.replace("/", f"/{copy}-"), data)


def scale(source: Path, large: Path) -> None:
    # A process for each run, so that each has its own peak of memory.
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh:
        fresh.submit(tenfold, source, large).result()
        runs = [fresh.submit(timed_with_memory, path).result() for path in (source, large) * ROUNDS]
    times = {"50,000": [run[0] for run in runs[::2]], "500,000": [run[0] for run in runs[1::2]]}
    peaks = [np.max(runs[start::2], axis=0) for start in (0, 1)]
    memory = ", then ".join(f"{own:.0f} MB (a decoder: {decoder:.0f})" for _, own, decoder in peaks)
    report("Ten times the images", times, "50,000", "500,000", memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=Path, help="a zip of CIFAR-10's training set as JPEG files")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; all by default")
    arguments = parser.parse_args()
    parts = arguments.parts or PARTS
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "small" in parts:
            compare("CIFAR-10 zip, 32 px", arguments.cifar, 32)
            compare("CIFAR-10 zip, resolution left open", arguments.cifar, 32, told=False)
        if "photos" in parts:
            source = photos(folder / "photos", 48, (4000, 3000), "JPEG", quality=92)
            for resolution in (64, 256):
                compare(f"12-megapixel JPEGs, {resolution} px", source, resolution)
        if "others" in parts:
            compare("CIFAR-10 tar, 32 px", as_tar(arguments.cifar, folder / "cifar.tar"), 32)
            source = photos(folder / "faces", 5000, (178, 218), "JPEG")
            compare("CelebA-sized JPEGs, 64 px", source, 64)
            compare("Small PNGs, 64 px", photos(folder / "tiles", 10_000, (96, 96), "PNG"), 64)
        if "scale" in parts:
            scale(arguments.cifar, folder / "tenfold.zip")


if __name__ == "__main__":
    main()
