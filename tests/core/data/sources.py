"""The same 24 labelled pictures in every form."""

import gzip

import numpy as np

from tests.core.data.helpers import (
    encoded,
    idx,
    noise,
    npy,
    npz,
    parquet,
    tarred,
    zipped,
)

IMAGES = noise(24, 28, 28)
LABELS = np.arange(24) % 12
PNGS = [encoded(image) for image in IMAGES]
FOLDERS = {f"{label}/{row}.png": PNGS[row] for row, label in enumerate(LABELS)}
IDX = {"train-images-idx3-ubyte.gz": idx(IMAGES), "train-labels-idx1-ubyte.gz": idx(LABELS)}
PLAIN_IDX = {name[:-3]: gzip.decompress(data) for name, data in IDX.items()}
SHARDS = {
    "data/train-00000-of-00002.parquet": parquet(PNGS[:9], LABELS[:9]),
    "data/train-00001-of-00002.parquet": parquet(PNGS[9:], LABELS[9:]),
    "data/test-00000-of-00001.parquet": parquet(PNGS[:2], LABELS[:2]),
    "README.md": b"# Digits",
    "banner.png": PNGS[0],
}
ARRAYS = {"images.npy": npy(IMAGES), "labels.npy": npy(LABELS)}


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


FOLDER_FORMS = {
    "pictures": FOLDERS,
    "wrapped": under("photos/2024", dict(reversed(FOLDERS.items()))),
    "one zip": {"set.zip": zipped(FOLDERS), "README.txt": b"hello"},
    "one tar.gz": {"set.tar.gz": tarred(FOLDERS, "gz")},
    "idx": IDX,
    "torchvision": under("MNIST/raw", IDX | PLAIN_IDX),
    "kaggle": {f"{name}/{name}": data for name, data in PLAIN_IDX.items()}
    | {name.replace("-idx", ".idx"): data for name, data in PLAIN_IDX.items()},
    "parquet": SHARDS,
    "npy": ARRAYS,
    "npy shards": {
        f"{kind}_{part}.npy": npy(values[part::2])
        for kind, values in (("x", IMAGES), ("y", LABELS))
        for part in range(2)
    },
    "npy a class": {f"{label}/a.npy": npy(IMAGES[label::12]) for label in range(12)},
    "one npz": {"digits.npz": npz(images=IMAGES, labels=LABELS)},
}
FILE_FORMS = {
    **{f"zip method {m}": zipped(FOLDERS, m) for m in (0, 8, 12, 14)},
    **{f"tar.{kind}": tarred(FOLDERS, kind) for kind in ("gz", "bz2", "xz")},
    "backslashes": zipped({name.replace("/", "\\"): data for name, data in FOLDERS.items()}),
    "dot": tarred(under(".", FOLDERS)),
    "keras": npz(x_train=IMAGES, y_train=LABELS[:, None], x_test=IMAGES[:3], y_test=LABELS[:3]),
    "unnamed": npz(IMAGES, LABELS),
    "one-hot": npz(x=IMAGES[:, None], y=np.eye(12)[LABELS]),
    "text labels": npz(data=np.asfortranarray(IMAGES), target=LABELS.astype(str)),
    "floats": npz(images=IMAGES[..., None] / 255, labels=LABELS.astype(float)),
    "signed floats": npz(images=np.float32(IMAGES / 127.5 - 1), labels=LABELS),
    "16 bits": npz(images=(IMAGES.astype(int) * 257).astype(">u2"), labels=LABELS),
    "grey as colour": npz(images=np.stack([IMAGES] * 3, 1), labels=LABELS, masks=IMAGES),
    "parquet": parquet(PNGS, LABELS),
    "parquet with names": parquet(
        PNGS, 11 - LABELS, [str(11 - n) for n in range(12)], ("img", "digit")
    ),
}
COLOUR = noise(4, 32, 32, 3)
