"""The maps of a frozen pretrained network, for D's heads."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from cdlgan.networks import pretrained
from cdlgan.networks.depthwise import HalvingDepthwise
from cdlgan.networks.frozen import Frozen
from cdlgan.runtime.weights import PINNED


class _Stages(nn.Module):
    """An EfficientNet, from images in [−1, 1] to maps of 1/4, 1/8, 1/16 and 1/32 the side."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str) -> None:
        super().__init__()
        network = pretrained.load(name)
        for block in [network, *(block for stage in network.blocks for block in stage)]:
            convs, norms = (
                [key for key, part in block.named_children() if isinstance(part, kind)]
                for kind in (nn.Conv2d, nn.BatchNorm2d)
            )
            for conv, norm in zip(convs, norms, strict=True):
                fused = fuse_conv_bn_eval(getattr(block, conv), getattr(block, norm))
                halves = fused.groups > 1 and fused.stride == (2, 2)
                setattr(block, conv, HalvingDepthwise(fused) if halves else fused)
                setattr(block, norm, getattr(block, norm).act)
        blocks, config = network.blocks, network.pretrained_cfg
        stem = nn.Sequential(network.conv_stem, network.bn1, blocks[:2])
        self.stages = nn.ModuleList([stem, blocks[2], blocks[3:5], blocks[5]])
        self.register_buffer("mean", 2 * torch.tensor(config["mean"])[:, None, None] - 1)
        self.register_buffer("std", 2 * torch.tensor(config["std"])[:, None, None])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[1:]


class FeatureMaps(nn.Module):
    """Each channel is standardised by its statistics on the reals, which checkpoints keep."""

    means: Tensor
    scales: Tensor

    def __init__(self, name: str, side: int) -> None:
        super().__init__()
        # Folding BatchNorm rounds differently on other processors, so the file's hash names it.
        self.side, self.frozen = side, Frozen(name, _Stages(name), PINNED[name].sha256)
        maps = self.frozen(torch.zeros(1, 3, side, side))
        self.channels, self.sides = ([each.shape[axis] for each in maps] for axis in (1, 2))
        self.register_buffer("means", torch.zeros(sum(self.channels), 1, 1))
        self.register_buffer("scales", torch.ones(sum(self.channels), 1, 1))

    @torch.no_grad()
    def calibrate(self, reals: Iterable[Tensor]) -> None:
        maps = map(torch.cat, zip(*map(self, reals), strict=True))
        variances, means = zip(*(torch.var_mean(each, (0, 2, 3)) for each in maps), strict=True)
        self.means[:, 0, 0], self.scales[:, 0, 0] = (
            torch.cat(means),
            (torch.cat(variances) + 1e-3).rsqrt(),
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        if images.shape[-1] > self.side:
            images = F.avg_pool2d(images, images.shape[-1] // self.side)
        elif images.shape[-1] < self.side:
            images = F.interpolate(images, self.side, mode="bilinear")
        statistics = (each.split(self.channels) for each in (self.means, self.scales))
        return [
            ((each - mean) * scale).to(each.dtype)
            for each, mean, scale in zip(self.frozen(images), *statistics, strict=True)
        ]
