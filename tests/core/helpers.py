import hashlib
from pathlib import Path

import numpy as np
import torch

from cdlgan.formats.dataset import Dataset, DatasetInfo
from cdlgan.ranks import Ranks
from cdlgan.specs.base import merge
from cdlgan.specs.recipes import RECIPES
from cdlgan.specs.resolver import resolve_evaluation, resolve_training
from cdlgan.training import Trainer
from cdlgan.training.gan import Gan

ROOT = Path(__file__).parents[2]
SHARED_DATA = ROOT.parent / "shared" / "data"
TINY = {
    "dataset": "test",
    "model": {"backbone": "dcgan", "width": 4},
    "batch_size": 8,
    "steps": 6,
    "evaluation": None,
}
PHOTO = {"model": {"backbone": "photo", "d_options": {"feature_side": 32, "head_width": 4}}}
EVERY_OPTION = {
    "model": {"conditional": True},
    "loss": "relativistic",
    "r1": 1,
    "r2": 1,
    "augment": ["colour", "translation", "cutout"],
    "augment_ramp": 0.5,
    "options": {"density_weight": 1},
}


def dataset_of(pixels, labels=None):
    info = DatasetInfo(
        images=len(pixels),
        resolution=pixels.shape[1],
        channels=pixels.shape[3],
        classes=[] if labels is None else [str(label) for label in range(labels.max() + 1)],
        sha256=hashlib.sha256(pixels.tobytes()).hexdigest(),
        shard_images=len(pixels),
    )
    return Dataset(info, [pixels], labels)


def noise(count=40, resolution=16, channels=3):
    shape = (count, resolution, resolution, channels)
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    return dataset_of(pixels, np.arange(count) % 3)


def tiny_spec(**fields):
    if fields.get("recipe"):
        fields = merge({"model": RECIPES[fields["recipe"]]["model"]}, fields)
    return resolve_training(merge(TINY, {"resources": {"device": "cpu"}}, fields), noise().info)


def evaluate_spec(**fields):
    return resolve_evaluation(fields)


def tiny_gan(images=None, device="cpu", extra_terms=(), **fields):
    spec = tiny_spec(**fields)
    return Gan(
        spec,
        images or noise(),
        Ranks(torch.device(device)),
        bfloat16=spec.precision == "bfloat16",
        extra_terms=extra_terms,
    )


def run(folder, images=None, *, resume=None, fine_tune=None, stop=None, extra_terms=(), **fields):
    """The result and the events. `stop` is asked with the trainer."""
    events = []
    trainer = Trainer(
        tiny_spec(**fields),
        images or noise(),
        folder,
        resume=resume,
        fine_tune=fine_tune,
        on_event=events.append,
        should_stop=lambda: bool(stop and stop(trainer)),
        extra_terms=extra_terms,
    )
    return trainer.run(), events


def of_type(events, kind, role=None):
    return [e for e in events if e.type == kind and (role is None or e.role == role)]
