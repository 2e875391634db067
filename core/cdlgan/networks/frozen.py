"""Pretrained networks that D reads and never changes."""

from typing import Any

from torch import nn

from cdlgan.runtime.tensors import tensors_sha256


class Frozen(nn.Module):
    """Its weights become unsaved buffers, so they stay out of checkpoints, optimisers and DDP.

    A checkpoint records their hash instead, and a resume checks it.
    """

    def __init__(self, name: str, network: nn.Module, sha256: str | None = None) -> None:
        super().__init__()
        self.name, self.sha256 = name, sha256 or tensors_sha256(network.state_dict())
        for part in network.eval().modules():
            own = [*part.named_parameters(recurse=False), *part.named_buffers(recurse=False)]
            for key, tensor in own:
                delattr(part, key)
                part.register_buffer(key, tensor.detach(), persistent=False)
        self.network = network

    def train(self, mode: bool = True) -> "Frozen":
        return self

    def forward(self, *inputs: Any) -> Any:
        return self.network(*inputs)
