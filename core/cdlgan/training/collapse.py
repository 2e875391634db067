"""Whether samples have collapsed onto one picture, or a few."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from cdlgan.formats.dataset import Images

_COMPARED = 64
# Of the data's spread. Blurred samples have less than all of it, and are no collapse.
_LEAST_SHARE = 0.15


def spread(images: NDArray[Any]) -> NDArray[np.float64]:
    """How far they lie from each other: typically, and each from its nearest."""
    rows = images[:_COMPARED].reshape(_COMPARED, -1).astype(np.float32)
    rows -= rows.mean(0)
    products = (rows @ rows.T).astype(np.float64)
    distances = np.sqrt(
        np.maximum(products.diagonal() + products.diagonal()[:, None] - 2 * products, 0)
    )
    nearest = np.sort(distances)[:, 1]
    return np.array([np.median(distances), np.median(nearest)])


def least_spread(data: Images) -> NDArray[np.float64]:
    """Drawn with repeats, as a perfect model of a small set would draw them."""
    rows = np.random.RandomState(0).randint(data.info.images, size=_COMPARED)
    return _LEAST_SHARE * spread(data.take(rows))


def warning(step: int, varied_step: int | None) -> str:
    before = f"They were last varied at step {varied_step}" if varied_step else "They never varied"
    return (
        f"The samples have collapsed: at step {step} they are nearly all alike, so this model is "
        f"of no use. {before}. Train again with lower learning rates, or with more pictures."
    )
