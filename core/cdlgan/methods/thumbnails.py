"""The small copies on which terms compare pixels, so that one weight suits any resolution."""

from torch import Tensor
from torch.nn import functional as F

SIDE = 16


def thumbnails(images: Tensor, side: int = SIDE) -> Tensor:
    factor = images.shape[-1] // side
    return F.avg_pool2d(images, factor) if factor > 1 else images
