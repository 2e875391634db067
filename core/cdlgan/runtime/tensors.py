"""Tensors to and from pixels, files and hashes."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from cdlgan.formats.checkpoint import METADATA_KEY, Header, arrays_sha256
from cdlgan.formats.files import written_whole


def from_pixels(pixels: Tensor) -> Tensor:
    """Stored N × H × W × C as channels-last N × C × H × W in [−1, 1]. Numbers keep their scale."""
    images = pixels.permute(0, 3, 1, 2)
    return images.float().div_(127.5).sub_(1) if pixels.dtype == torch.uint8 else images


def to_pixels(images: Tensor) -> Tensor:
    """The inverse of `from_pixels`."""
    pixels = images.float().permute(0, 2, 3, 1)
    if pixels.shape[1] > 1:
        pixels = pixels.add(1).mul_(127.5).round_().clamp_(0, 255).to(torch.uint8)
    return pixels.contiguous()


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    """A copy on the host, which another thread can write while training goes on."""
    return {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in module.state_dict().items()
    }


def save_tensors(path: Path, tensors: dict[str, Tensor], header: Header) -> None:
    with written_whole(path) as partial:
        save_file(tensors, partial, {METADATA_KEY: header.model_dump_json()})


def load_tensors(path: Path, prefix: str) -> dict[str, Tensor]:
    """Reads only those whose names start with `prefix`, and takes it off."""
    with safe_open(path, "pt") as file:
        names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
        return {name.removeprefix(prefix): file.get_tensor(name) for name in names}


def tensors_sha256(tensors: Mapping[str, Tensor]) -> str:
    return arrays_sha256({name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()})
