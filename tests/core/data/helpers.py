import gzip
import io
import json
import os
import struct
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from cdlgan.data.batches import FileBatch
from tests.core.helpers import SHARED_DATA as SHARED

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs ../shared/data")

# Top left, top right, bottom left, bottom right. Any flip or turn changes the picture.
CORNERS = np.array([(190, 50, 30), (60, 180, 50), (30, 60, 210), (255, 255, 255)], np.uint8)
LUMA = np.rint(CORNERS @ [0.299, 0.587, 0.114]).astype(np.uint8)


def quarters(values=CORNERS, side=32):
    values = np.asarray(values)
    return values.reshape(2, 2, *values.shape[1:]).repeat(side // 2, 0).repeat(side // 2, 1)


def corners_of(image):
    near, far = len(image) // 4, 3 * len(image) // 4
    return image[[near, near, far, far], [near, far, near, far]].astype(int).squeeze()


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def encoded(picture, kind="PNG", **options):
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def lanczos(picture, resolution, side=None):
    """The textbook centre crop and resize."""
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    side = side or min(picture.size)
    left, top = (picture.width - side) // 2, (picture.height - side) // 2
    square = picture.crop((left, top, left + side, top + side))
    return np.atleast_3d(square.resize((resolution, resolution), Image.Resampling.LANCZOS))


def everything(dataset):
    return dataset.take(np.arange(len(dataset)))


def labelled(dataset):
    """Each image's bytes with its class name, in a fixed order."""
    names = [dataset.info.classes[label] for label in dataset.labels]
    return pairs(everything(dataset), names)


def pairs(images, names):
    return sorted((image.tobytes(), str(name)) for image, name in zip(images, names, strict=True))


def same_images(dataset, images):
    return sorted(map(np.ndarray.tobytes, everything(dataset))) == sorted(
        map(np.ndarray.tobytes, images)
    )


def zipped(files, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(files, compression="", links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
        for name, kind, target in links:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = kind, target
            tar.addfile(entry)
    return buffer.getvalue()


def idx(array, packed=True):
    data = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    data += array.astype(np.uint8).tobytes()
    return gzip.compress(data) if packed else data


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def npz(*unnamed, **arrays):
    buffer = io.BytesIO()
    np.savez_compressed(buffer, *unnamed, **arrays)
    return buffer.getvalue()


def parquet(files, labels=None, names=None, columns=("image", "label")):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pa.table(
        {columns[0]: [{"bytes": data, "path": "a.png"} for data in files]}
        | ({} if labels is None else {columns[1]: list(labels)})
    )
    if names:
        features = {
            columns[0]: {"_type": "Image"},
            columns[1]: {"names": names, "_type": "ClassLabel"},
        }
        table = table.replace_schema_metadata(
            {"huggingface": json.dumps({"info": {"features": features}})}
        )
    buffer = io.BytesIO()
    pq.write_table(table, buffer, row_group_size=5)
    return buffer.getvalue()


def tiff(values, **options):
    import tifffile

    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def noted(dataset, words):
    return any(words in note for note in dataset.info.notes)


def names_in(folder):
    return sorted(path.name for path in folder.iterdir())


class FatalBatch(FileBatch):
    """Ends its process at one file, as a codec's segmentation fault does."""

    def decode(self, framing):
        if any(entry.name == "fatal" for entry in self.entries):
            os._exit(1)
        return super().decode(framing)


def write(path, source):
    """A folder for a mapping of names to bytes, and one nameless file for bytes."""
    files = (
        {path: source} if isinstance(source, bytes) else {path / k: v for k, v in source.items()}
    )
    for file, data in files.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    return path
