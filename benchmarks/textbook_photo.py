"""The `photo` networks and step as a textbook writes them, with timm's network as it ships."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.textbook import Tensors, _batch_norm, _conv, _linear, _project, _up

SLOPE, D_LEAK, D_GAIN, HEAD_WEIGHT, REACH = 0.2, 0.05, 4, 0.75, 1.25
_MAPS_AFTER_STAGES = (1, 2, 4, 5)


def generate(p: Tensors, z: Tensor) -> Tensor:
    style = F.leaky_relu(_linear(p, "mapping.0", z), SLOPE)
    x, index = F.leaky_relu(_batch_norm(p, "stem.1", _project(p, "stem.0", z)), SLOPE), 0
    while f"{(block := f'blocks.{index}')}.conv.weight" in p:
        x = _batch_norm(p, f"{block}.norm", _conv(p, f"{block}.conv", _up(x)))
        x = x + p[f"{block}.noise.strength"][:, None, None] * torch.randn_like(x[:, :1])
        gains = 2 * torch.sigmoid(0.2 * _linear(p, f"{block}.gains", style))
        x, index = F.leaky_relu(x * gains[..., None, None], SLOPE), index + 1
        if f"{block}.residual.0.weight" in p:
            h = _batch_norm(p, f"{block}.residual.1", _conv(p, f"{block}.residual.0", x))
            x = x + F.leaky_relu(h, SLOPE)
    return (REACH * torch.tanh(_conv(p, "to_image", x))).clamp(-1, 1)


def frozen_maps(p: Tensors, network: torch.nn.Module, images: Tensor) -> list[Tensor]:
    mean, std = (images.new_tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
    normalised = ((images + 1) / 2 - mean[:, None, None]) / std[:, None, None]
    x, maps = network.bn1(network.conv_stem(normalised)), []
    for index in range(_MAPS_AFTER_STAGES[-1] + 1):
        x = network.blocks[index](x)
        maps += [x] * (index in _MAPS_AFTER_STAGES)
    sizes = [each.shape[1] for each in maps]
    statistics = (p[f"frozen_maps.{name}"].split(sizes) for name in ("means", "scales"))
    return [(each - mean) * scale for each, mean, scale in zip(maps, *statistics, strict=True)]


def discriminate(p: Tensors, x: Tensor, maps: list[Tensor]) -> list[tuple[float, Tensor]]:
    """Each set of logits, with its weight."""
    index = 0
    while x.shape[-1] > 4:
        x, index = F.leaky_relu(_conv(p, f"pixels.body.{index}", x, 2), D_LEAK), index + 2
    logits = [(1.0, D_GAIN * _linear(p, "pixels.head", x.permute(0, 2, 3, 1).flatten(1)))]
    for head, x in enumerate(maps):
        index = 0
        while f"{(layer := f'heads.{head}.body.{index}')}.weight" in p:
            stride = 2 if p[f"{layer}.weight"].shape[-1] == 4 else 1
            x, index = F.leaky_relu(_conv(p, layer, x, stride), SLOPE), index + 2
        logits.append((HEAD_WEIGHT, D_GAIN * _linear(p, f"heads.{head}.shared", x.movedim(1, -1))))
    return logits


def hinge_training(
    g: Tensors, d: Tensors, network: torch.nn.Module, rate: float = 2e-4
) -> Callable[[Tensor, Tensor], None]:
    """One step, given the reals and the latents. One batch of fakes and its maps serve both."""
    g_adam, d_adam = (
        torch.optim.Adam([t for t in p.values() if t.requires_grad], rate, betas=(0.0, 0.9))
        for p in (g, d)
    )

    def cost(of: Callable[[Tensor], Tensor], images: Tensor, maps: list[Tensor]) -> Tensor:
        return sum(weight * of(logits).mean() for weight, logits in discriminate(d, images, maps))

    def step(real: Tensor, latents: Tensor) -> None:
        fake = generate(g, latents)
        of_real, of_fake = (frozen_maps(d, network, images) for images in (real, fake))
        d_adam.zero_grad()
        d_loss = cost(lambda logits: F.relu(1 - logits), real, of_real) + cost(
            lambda logits: F.relu(1 + logits), fake.detach(), [each.detach() for each in of_fake]
        )
        d_loss.backward()
        d_adam.step()
        g_adam.zero_grad()
        cost(torch.neg, fake, of_fake).backward()
        g_adam.step()

    return step
