"""BatchNorm over the batches of all ranks.

torch's own runs only on a GPU, and there it fails on bfloat16 unless it keeps running statistics.
"""

import torch
from torch import Tensor, nn

from cdlgan.ranks import Ranks

_Norm = nn.BatchNorm1d | nn.BatchNorm2d


class _SharedNorm(nn.SyncBatchNorm):
    """Has the tensors of `norm`, under the same names, and never updates its running ones."""

    def __init__(self, norm: _Norm, ranks: Ranks) -> None:
        super().__init__(norm.num_features, norm.eps, norm.momentum, affine=False)
        self._ranks = ranks
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(self, name, getattr(norm, name))

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        x = input.float().movedim(1, -1)
        # Ranks have equal shares. In float64, taking the squared mean away again loses nothing.
        variance, mean = torch.stack(torch.var_mean(x, [*range(x.ndim - 1)], correction=0)).double()
        mean, square = self._ranks.mean(torch.stack([mean, variance + mean.square()]))
        scale = (square - mean.square() + self.eps).rsqrt()
        scale = scale if self.weight is None else scale * self.weight
        shift = -mean * scale if self.bias is None else self.bias - mean * scale
        return torch.addcmul(shift.float(), x, scale.float()).to(input.dtype).movedim(-1, 1)


def share_batch_norms(network: nn.Module, ranks: Ranks) -> None:
    """In place. Those of a frozen network use no batch's statistics, and stay as they are."""
    for name, child in network.named_children():
        if isinstance(child, _Norm) and child.training:
            setattr(network, name, _SharedNorm(child, ranks))
        else:
            share_batch_norms(child, ranks)
