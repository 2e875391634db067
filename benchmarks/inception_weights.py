"""Seeded weights for torch-fidelity's Inception, for machines that lack the official ones."""

from pathlib import Path
from unittest import mock

import torch
from torch import nn
from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3


def write_seeded_weights(path: Path) -> Path:
    torch.manual_seed(0)
    # Its constructor insists on loading weights.
    with (
        mock.patch("torch.load"),
        mock.patch.object(FeatureExtractorInceptionV3, "load_state_dict"),
    ):
        network = FeatureExtractorInceptionV3("inception-v3-compat", ["2048"], "none")
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            # Keeps the signal's scale through all the layers, so that features tell images apart.
            nn.init.kaiming_normal_(module.weight)
        if isinstance(module, nn.BatchNorm2d):
            module.running_mean.normal_(0, 0.02)
            module.running_var.uniform_(0.8, 1.2)
            module.bias.normal_(0, 0.02)
    network.fc.weight.mul_(10)
    torch.save(network.state_dict(), path)
    return path
