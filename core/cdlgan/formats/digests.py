"""What a dataset's hash covers. Decoder processes use this, so it loads no pydantic."""

import hashlib
import json
from typing import Any

import numpy as np
from numpy.typing import NDArray


def shape_hash(images: int, resolution: int, channels: int, dtype: str) -> Any:
    """How a dataset's hash begins. Each image's digest follows, and then the labels."""
    return hashlib.sha256(json.dumps([images, resolution, channels, dtype]).encode())


def fewest_channels(pixels: NDArray[np.uint8]) -> tuple[bytes, int]:
    """The bytes that an image's digest covers, and their channels: one if it is grey."""
    data, channels = pixels.tobytes(), pixels.shape[2]
    if channels == 3 and data[0] == data[1] and data[::3] == data[1::3] == data[2::3]:
        return data[::3], 1
    return data, channels
