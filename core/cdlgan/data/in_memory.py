"""Arrays, tensors and Pillow images from a notebook, as the files that an import would read."""

import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cdlgan.data.tables.axes import channel_axes
from cdlgan.errors import DatasetError

Files = dict[str, bytes | NDArray[Any]]

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def as_files(images: Any, labels: Any) -> Files:
    labels = None if labels is None else _array("labels", labels)
    if isinstance(images, Image.Image):
        images = [images]
    if isinstance(images, Sequence) or getattr(images, "dtype", None) == np.dtype(object):
        if not len(images):
            raise DatasetError("The list of images is empty.")
        if all(isinstance(image, Image.Image) for image in images):
            return _pictures(images, labels)
        arrays = _batches([_array("images", image) for image in images])
        if labels is not None:
            _check_count(sum(map(len, arrays)), labels)
    else:
        arrays = [_array("images", images)]
    files: Files = {f"images-{index:08d}.npy": array for index, array in enumerate(arrays)}
    return files if labels is None else files | {"labels.npy": labels}


def digest_of(files: Files) -> str:
    digest = hashlib.sha256()
    for name, content in files.items():
        array = np.frombuffer(content, np.uint8) if isinstance(content, bytes) else content
        digest.update(f"{name} {array.dtype.str} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write_files(files: Files, folder: Path) -> None:
    for name, content in files.items():
        if isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            np.save(folder / name, content)


def _check_count(images: int, labels: NDArray[Any]) -> None:
    if len(labels) != images:
        raise DatasetError(f"There are {images:,} images, but {len(labels):,} labels.")


def _pictures(images: Sequence[Image.Image], labels: NDArray[Any] | None) -> Files:
    """Saved without loss, so that palettes, transparency and profiles are read as in a file."""
    files: Files = {}
    for index, image in enumerate(images):
        file = io.BytesIO()
        try:
            image.load()
            if image.mode in _PNG_MODES:
                image.save(file, "PNG", compress_level=1, exif=image.getexif())
            else:
                plain = {"HSV": "RGB", "RGBa": "RGBA", "La": "LA"}.get(image.mode)
                image.convert(plain or image.mode).save(file, "TIFF", compression="raw")
        except (OSError, ValueError) as error:
            raise DatasetError(f"Image {index} of the list cannot be read: {error}") from error
        files[f"{index}.{'png' if image.mode in _PNG_MODES else 'tif'}"] = file.getvalue()
    if labels is not None:
        _check_count(len(images), labels)
        values = (labels.astype(str) if labels.dtype.kind == "S" else labels).tolist()
        rows = list(zip(files, values, strict=True))
        files["dataset.json"] = json.dumps({"labels": rows}, default=str).encode()
    return files


def _batches(items: list[NDArray[Any]]) -> list[NDArray[Any]]:
    """A list's count comes first, so its pictures get four axes, which leave no doubt of that."""
    if len({(item.shape, item.dtype) for item in items}) == 1 and items[0].ndim < 4:
        stacked = np.stack(items)
        return [stacked[..., None] if stacked.ndim == 3 else stacked]
    batches = [item if item.ndim > 3 else np.atleast_3d(item)[None] for item in items]
    for index, batch in enumerate(batches):
        if not channel_axes(batch.shape):
            raise DatasetError(
                f"Item {index} of the list has the shape {items[index].shape}. Give each image as "
                "H × W, H × W × C or C × H × W, with 1, 3 or 4 channels."
            )
    return batches


def _array(name: str, values: Any) -> NDArray[Any]:
    advice = (
        "Give the images as an array or tensor, N × H × W × C, or as a list of arrays, of tensors "
        "or of Pillow images."
        if name == "images"
        else "Give the labels as one number or name for each image."
    )
    if isinstance(values, Image.Image):
        raise DatasetError(f"The list mixes Pillow images with other things. {advice}")
    try:
        array = np.asarray(_detached(values))
    except (TypeError, ValueError, RuntimeError) as error:
        raise DatasetError(advice) from error
    if name == "labels" and array.dtype.hasobject:
        array = np.where(np.equal(array, np.array(None)), "", array).astype(str)
    if name == "images" and array.dtype.kind not in "buif":
        raise DatasetError(advice)
    return np.ascontiguousarray(array)


def _detached(values: Any) -> Any:
    """NumPy takes no tensor that needs a gradient, lies on a GPU or holds bfloat16."""
    if isinstance(values, list | tuple) and values and hasattr(values[0], "detach"):
        return [_detached(value) for value in values]
    if not hasattr(values, "detach"):
        return values
    tensor = values.detach().cpu()
    narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return (tensor.float() if narrow else tensor).numpy()
