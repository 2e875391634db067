"""DINOv2's features, in which a distance agrees with people better than FID (Stein et al., 2023).

No recipe trains against this network.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from cdlgan.networks import pretrained
from cdlgan.runtime.device import pick_precision
from cdlgan.runtime.weights import DINOV2, PINNED
from cdlgan.scores.extractor import ExtractorContext, Features, LoadedExtractor, as_colour
from cdlgan.specs.extractors import Dinov2Options


def load(context: ExtractorContext) -> LoadedExtractor:
    assert isinstance(context.options, Dinov2Options)
    side, device = context.options.side, context.ranks.device
    network = pretrained.load(DINOV2, img_size=side).to(device)
    mean, std = (
        torch.tensor(network.pretrained_cfg[key], device=device)[:, None, None]
        for key in ("mean", "std")
    )
    precision = pick_precision("auto", device)

    def extract(pixels: Tensor) -> Features:
        images = F.interpolate(as_colour(pixels) / 255, side, mode="bicubic", antialias=True)
        with torch.autocast(device.type, torch.bfloat16, precision == "bfloat16"):
            values = network((images.clamp(0, 1) - mean) / std).float()
        return Features(values, values[:, :0])

    batch_size = 32 if device.type == "cpu" else 128
    return LoadedExtractor(extract, PINNED[DINOV2].sha256, batch_size, precision=precision)
