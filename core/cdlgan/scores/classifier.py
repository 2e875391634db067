"""An extractor that needs no download: a small classifier, trained on the reference's labels."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from cdlgan.data.stacked import Stacked, stored_behind
from cdlgan.formats.dataset import Dataset
from cdlgan.networks.layers import Flatten
from cdlgan.runtime.seeds import seeded
from cdlgan.runtime.tensors import from_pixels, snapshot, tensors_sha256
from cdlgan.scores import cache
from cdlgan.scores.extractor import ExtractorContext, Features, LoadedExtractor

# Part of the cached file's name. Raise it when the network or its training changes.
VERSION = 1
_SIDE = 32
_BATCH_SIZE = 128
_MAX_STEPS = 1000
_MAX_EPOCHS = 20


class Classifier(nn.Module):
    def __init__(self, channels: int, classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([channels, 16, 32, 64]):
            layers += [
                nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False),
                nn.BatchNorm2d(outputs),
                nn.ReLU(True),
            ]
        self.body = nn.Sequential(*layers, Flatten(), nn.Linear(1024, 128), nn.ReLU(True))
        self.head = nn.Linear(128, classes)

    def forward(self, pixels: Tensor) -> Features:
        images = from_pixels(pixels)
        if images.shape[-1] != _SIDE:
            images = F.interpolate(images, (_SIDE, _SIDE), mode="bilinear", antialias=True)
        values = self.body(images)
        return Features(values, self.head(values))


def _fit(network: Classifier, dataset: Dataset) -> None:
    """On one CPU thread, so that workers of any size come to the same weights."""
    assert dataset.labels is not None
    steps = max(50, min(_MAX_STEPS, _MAX_EPOCHS * len(dataset) // _BATCH_SIZE))
    optimizer = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=steps)
    order = torch.randint(len(dataset), (steps, _BATCH_SIZE), generator=seeded("classifier"))
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        for rows in order.numpy():
            logits = network(torch.from_numpy(dataset.take(rows))).logits
            F.cross_entropy(logits, torch.from_numpy(dataset.labels[rows]).long()).backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
    finally:
        torch.set_num_threads(threads)


def load(context: ExtractorContext) -> LoadedExtractor:
    dataset = stored_behind(context.reference)
    assert isinstance(dataset, Dataset)
    network = Classifier(dataset.info.channels, len(dataset.info.classes))
    network.to(memory_format=torch.channels_last)
    path = context.cache / f"classifier-{VERSION}-{dataset.info.sha256}.safetensors"
    tensors = cache.read(path) if context.ranks.is_first else {}
    if tensors is None:
        _fit(network, dataset)
        cache.write(path, tensors := snapshot(network))
    tensors = context.ranks.gather(tensors)[0]
    assert tensors
    network.load_state_dict(tensors)
    network.eval().requires_grad_(False).to(context.ranks.device)

    def classify_each_channel(pixels: Tensor) -> Features:
        values, logits = network(pixels.permute(0, 3, 1, 2).flatten(0, 1)[..., None])
        return Features(values.view(len(pixels), -1), logits.unflatten(0, (len(pixels), -1)))

    extract = classify_each_channel if isinstance(context.reference, Stacked) else network
    return LoadedExtractor(extract, tensors_sha256(tensors), batch_size=256)
