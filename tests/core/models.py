import torch

from cdlgan import Model
from cdlgan.formats.checkpoint import DataShape, Header, History
from tests.core.helpers import tiny_spec


def scrambled(backbone="dcgan", width=4, resolution=16, classes=()):
    """Untrained, but with no bias left at zero or gain at one, which could hide a mistake."""
    spec = tiny_spec(
        model={"backbone": backbone, "width": width, "conditional": bool(classes)},
        **({"recipe": "toy"} if backbone == "mlp" else {}),
    )
    shape = DataShape(
        resolution=resolution,
        channels=1 if backbone == "mlp" else 3,
        classes=tuple(classes),
        class_sizes=(1,) * len(classes),
    )
    header = Header(
        step=0, spec=spec, shape=shape, dataset_sha256="0", history=History(), resumable=False
    )
    model, random = Model(header, torch.device("cpu")), torch.Generator().manual_seed(0)
    for weight in model.generator.parameters():
        weight += 0.05 * torch.randn(weight.shape, generator=random)
    if width < 100:
        model.calibrate()
    return model
