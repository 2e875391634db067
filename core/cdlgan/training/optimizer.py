"""Muon, and Adam and RMSprop on torch's fused kernels.

The classes in `torch.optim` create their state at the first step and take a second to import
the compiler. Here the state is ordinary buffers from the start, which checkpoints and CUDA graphs
both need.
"""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from cdlgan.specs.train import OptimizerSpec
from cdlgan.training import muon


class _Moments(nn.Module):
    mean: Tensor
    square: Tensor
    steps: Tensor
    blur: Tensor | None

    def __init__(self, parameter: Tensor, spec: OptimizerSpec) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros_like(parameter))
        self.is_muon = spec.name == "muon" and muon.suits(parameter)
        if self.is_muon:
            self.register_buffer("blur", muon.blur_for(parameter, spec.smoothing), persistent=False)
        else:
            self.register_buffer("square", torch.zeros_like(parameter))
            self.register_buffer("steps", torch.zeros((), device=parameter.device))


class _Used(NamedTuple):
    weight: Tensor
    gradient: Tensor
    moments: _Moments


class Optimizer(nn.Module):
    def __init__(self, parameters: Mapping[str, nn.Parameter], spec: OptimizerSpec) -> None:
        super().__init__()
        self.spec = spec
        self.trained = [(weight, _Moments(weight, spec)) for weight in parameters.values()]
        for name, (_, moments) in zip(parameters, self.trained, strict=True):
            self.add_module(name.replace(".", "/"), moments)
        # A tensor, so that a replayed graph sees it change.
        self.learning_rate = torch.zeros((), device=self.trained[0][0].device)

    def track_gradients(self, wanted: bool) -> None:
        for parameter, _ in self.trained:
            parameter.requires_grad_(wanted)

    @torch.no_grad()
    def step(self) -> None:
        """Applies the gradients, and clears them."""
        used = [
            _Used(weight, weight.grad, moments)
            for weight, moments in self.trained
            if weight.grad is not None
        ]
        for each in used:
            each.weight.grad = None
        if matrices := [each for each in used if each.moments.is_muon]:
            self._muon(matrices)
        self._elementwise([each for each in used if not each.moments.is_muon])

    def _muon(self, used: list[_Used]) -> None:
        rate, weights = self.learning_rate, [each.weight for each in used]
        if self.spec.weight_decay:
            torch._foreach_mul_(weights, 1 - self.spec.weight_decay * rate)
        gradients = [each.gradient for each in used]
        means, blurs = [each.moments.mean for each in used], [each.moments.blur for each in used]
        muon.step(weights, gradients, means, blurs, rate, self.spec.momentum)

    def _elementwise(self, used: list[_Used]) -> None:
        rate = self.learning_rate
        weights = [weight for weight, _, _ in used]
        gradients = [gradient for _, gradient, _ in used]
        squares = [moments.square for _, _, moments in used]
        steps = [moments.steps for _, _, moments in used]
        if self.spec.name != "rmsprop":
            beta1, beta2 = self.spec.betas
            means = [moments.mean for _, _, moments in used]
            adam(
                weights, gradients, means, squares, [], steps, fused=True, capturable=rate.is_cuda,
                lr=rate, beta1=beta1, beta2=beta2, eps=1e-8, weight_decay=0, amsgrad=False,
                maximize=False,
            )  # fmt: skip
        else:
            rmsprop(
                weights, gradients, squares, [], [], steps, foreach=True, capturable=rate.is_cuda,
                lr=rate, alpha=0.99, eps=1e-8, weight_decay=0, momentum=0, centered=False,
            )  # fmt: skip
