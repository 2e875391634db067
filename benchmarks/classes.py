"""How often a classifier of the real pictures names the class that a sample was asked for.

python -m benchmarks.classes MODEL cifar10-train.zip cifar10-test.zip
"""

import argparse
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

import cdlgan
from cdlgan.formats.dataset import Dataset

PASSES, BATCH, PER_CLASS = 3, 128, 200


def as_inputs(pixels: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1


def trained(data: Dataset) -> nn.Module:
    torch.manual_seed(0)
    layers = []
    for pair in pairwise([data.info.channels, 24, 64, 128]):
        layers += [nn.Conv2d(*pair, 3, padding=1), nn.MaxPool2d(2), nn.BatchNorm2d(pair[1])]
        layers.append(nn.ReLU())
    last = nn.Linear(128 * (data.info.resolution // 8) ** 2, len(data.info.classes))
    network = nn.Sequential(*layers, nn.Flatten(), last).to(memory_format=torch.channels_last)
    batches = torch.cat([torch.randperm(len(data)) for _ in range(PASSES)]).split(BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=len(batches))
    for rows in map(torch.Tensor.numpy, batches):
        labels = torch.from_numpy(data.labels[rows]).long()
        optimizer.zero_grad()
        F.cross_entropy(network(as_inputs(data.take(rows))), labels).backward()
        optimizer.step()
        schedule.step()
    return network.eval().requires_grad_(False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "train", "test"):
        parser.add_argument(name)
    options = parser.parse_args()
    model = cdlgan.load_model(options.model)
    shape = model.header.shape
    train, test = (
        cdlgan.load_dataset(path, resolution=shape.resolution)
        for path in (options.train, options.test)
    )
    network = trained(train)

    def named(pixels: np.ndarray) -> np.ndarray:
        return torch.cat([network(part) for part in as_inputs(pixels).split(256)]).argmax(1).numpy()

    print(f"Held-out reals: {(named(test.take(np.arange(len(test)))) == test.labels).mean():.1%}")
    shares = {
        name: (named(model.sample(PER_CLASS, classes=[name])) == label).mean()
        for label, name in enumerate(train.info.classes)
    }
    print(f"Samples: {np.mean(list(shares.values())):.1%}")
    print(", ".join(f"{name} {share:.0%}" for name, share in shares.items()))


if __name__ == "__main__":
    main()
