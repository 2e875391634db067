"""The backbones as a textbook writes them, over the same named tensors as cdlgan's.

Nothing is fused or reordered, and no code is shared with the library. Tests hold the library equal
to these, and the benchmarks time it beside them.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

Tensors = dict[str, Tensor]


def _weight(p: Tensors, layer: str) -> Tensor:
    weight = p[f"{layer}.weight"]
    if f"{layer}.u" not in p:
        return weight
    matrix = weight.reshape(len(weight), -1)
    with torch.no_grad():
        v = F.normalize(matrix.T @ p[f"{layer}.u"], dim=0)
        u = p[f"{layer}.u"] = F.normalize(matrix @ v, dim=0)
    return weight / (u @ matrix @ v)


def _conv(p: Tensors, layer: str, x: Tensor, stride: int = 1) -> Tensor:
    weight = _weight(p, layer)
    return F.conv2d(x, weight, p.get(f"{layer}.bias"), stride, min(1, weight.shape[-1] - 1))


def _transposed(p: Tensors, layer: str, x: Tensor) -> Tensor:
    weight = p[f"{layer}.weight"]
    return F.conv_transpose2d(x, weight, p.get(f"{layer}.bias"), 2, 1, weight.shape[-1] % 2)


def _linear(p: Tensors, layer: str, x: Tensor) -> Tensor:
    return F.linear(x, _weight(p, layer), p.get(f"{layer}.bias"))


def _batch_norm(p: Tensors, layer: str, x: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, p[f"{layer}.weight"], p[f"{layer}.bias"], training=True)


def _project(p: Tensors, layer: str, z: Tensor, side: int = 4) -> Tensor:
    return _linear(p, layer, z).view(len(z), side, side, -1).permute(0, 3, 1, 2).contiguous()


def _up(x: Tensor) -> Tensor:
    return F.interpolate(x, scale_factor=2, mode="nearest")


def _block(
    p: Tensors,
    name: str,
    x: Tensor,
    resample: str,
    before: Callable[[str, Tensor], Tensor],
    reads_image: bool = False,
) -> Tensor:
    h = x if reads_image else before(f"{name}.norm1", x)
    if resample == "up":
        h, x = _up(h), _up(x)
    h = _conv(p, f"{name}.conv2", before(f"{name}.norm2", _conv(p, f"{name}.conv1", h)))
    if f"{name}.shortcut.weight" in p:
        x = _conv(p, f"{name}.shortcut", x)
    return F.avg_pool2d(h, 2) + F.avg_pool2d(x, 2) if resample == "down" else h + x


def _adain_generator(p: Tensors, z: Tensor, resolution: int) -> Tensor:
    style = _linear(p, "mapping.2", F.leaky_relu(_linear(p, "mapping.0", z), 0.2))

    def before(layer: str, x: Tensor) -> Tensor:
        gain, bias = _linear(p, f"{layer}.affine", style)[..., None, None].chunk(2, 1)
        return F.leaky_relu((1 + gain) * F.instance_norm(x) + bias, 0.2)

    x = F.interpolate(_project(p, "projection", z, 16), resolution)
    levels = {16: 2, 32: 3}.get(resolution, 4)
    for index, resample in enumerate(["down"] * levels + [""] * 4 + ["up"] * levels):
        x = _block(p, f"blocks.{index}", x, resample, before)
    return torch.tanh(_conv(p, "to_image", before("norm", x)))


def generate(backbone: str, p: Tensors, z: Tensor, resolution: int) -> Tensor:
    def before(layer: str, x: Tensor) -> Tensor:
        return F.relu(_batch_norm(p, layer, x))

    if backbone == "adain":
        return _adain_generator(p, z, resolution)
    x, index = _project(p, "0", z), 1
    if backbone == "sngan":
        while x.shape[-1] < resolution:
            x, index = _block(p, str(index), x, "up", before), index + 1
    else:
        while x.shape[-1] < resolution:
            x, index = _transposed(p, str(index + 2), before(str(index), x)), index + 3
    return torch.tanh(x if backbone == "dcgan" else _conv(p, str(index + 2), before(str(index), x)))


def discriminate(backbone: str, p: Tensors, x: Tensor) -> Tensor:
    if backbone in ("dcgan", "unrolled"):
        index = 0
        while x.shape[-1] > 4:
            x = _conv(p, f"body.{index}", x, stride=2)
            if backbone == "dcgan":
                x, index = F.leaky_relu(x, 0.2), index + 2
            else:
                x, index = F.leaky_relu(_batch_norm(p, f"body.{index + 1}", x), 0.3), index + 3
        return _linear(p, "head", x.permute(0, 2, 3, 1).flatten(1))

    def activate(layer: str, x: Tensor) -> Tensor:
        return F.relu(x) if backbone == "sngan" else F.leaky_relu(x, 0.2)

    side = x.shape[-1]
    blocks = {16: 4, 32: 4, 64: 5, 128: 6, 256: 7}[side] if backbone == "sngan" else 6
    smallest = {32: 8, 64: 2}.get(side, 4) if backbone == "sngan" else 4
    for index in range(blocks):
        resample = "down" if x.shape[-1] > smallest else ""
        x = _block(p, f"body.{index}", x, resample, activate, reads_image=index == 0)
    return _linear(p, "head", activate("", x).sum((2, 3)))


def tensors_of(network: torch.nn.Module) -> Tensors:
    """Copies in the usual memory layout. Those of parameters take gradients."""
    parameters = dict(network.named_parameters())
    return {
        name: tensor.clone(memory_format=torch.contiguous_format).requires_grad_(name in parameters)
        for name, tensor in network.state_dict().items()
    }


def hinge_training(
    backbone: str, g: Tensors, d: Tensors, rate: float = 2e-4
) -> Callable[[Tensor, Tensor, Tensor], None]:
    """One step of the usual loop, given the reals, D's latents and G's latents."""
    g_adam, d_adam = (
        torch.optim.Adam([t for t in p.values() if t.requires_grad], rate, betas=(0.0, 0.9))
        for p in (g, d)
    )

    def step(real: Tensor, d_latents: Tensor, g_latents: Tensor) -> None:
        d_adam.zero_grad()
        fake = generate(backbone, g, d_latents, real.shape[-1]).detach()
        on_real, on_fake = discriminate(backbone, d, real), discriminate(backbone, d, fake)
        (F.relu(1 - on_real).mean() + F.relu(1 + on_fake).mean()).backward()
        d_adam.step()
        g_adam.zero_grad()
        fake = generate(backbone, g, g_latents, real.shape[-1])
        (-discriminate(backbone, d, fake).mean()).backward()
        g_adam.step()

    return step
