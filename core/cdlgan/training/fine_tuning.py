"""Starting from another model's weights, layer by layer."""

from pathlib import Path

import torch
from torch import Tensor, nn

from cdlgan.formats.checkpoint import Header, read_header
from cdlgan.formats.inherited import Inherited, KeptLayers
from cdlgan.inference.model import generator_tensors
from cdlgan.networks.conditioning import ClassNorm
from cdlgan.runtime.tensors import load_tensors
from cdlgan.specs.checks import check_channels, check_fine_tuning
from cdlgan.training.gan import Gan

Tensors = dict[str, Tensor]
_OF_CLASS = {"weight": "gains", "bias": "biases"}


def gives_discriminator(parent: Header, resolution: int) -> bool:
    """D's layers count from the image, so at another size each would see another scale."""
    return parent.resumable and parent.shape.resolution == resolution


def take_weights(gan: Gan, path: Path) -> Inherited:
    """From a checkpoint or a generator alone. The step and the optimisers start afresh."""
    header = read_header(path)
    old, new = header.shape, gan.shape
    check_fine_tuning(gan.spec, header.spec, new.resolution, old.resolution)
    check_channels(gan.spec.dataset, new.channels, old.channels)
    old_label = {name: label for label, name in enumerate(old.classes)}
    rows = {label: old_label[name] for label, name in enumerate(new.classes) if name in old_label}
    # The averaged generator is the better one to go on from.
    tensors = _for_classes(gan.generator, generator_tensors(path, header), rows, len(old.classes))
    of_g, of_d = _take_layers(gan.generator, tensors), None
    if gan.average is not None:
        gan.average.load_state_dict(gan.generator.state_dict())
    if gives_discriminator(header, new.resolution):
        of_d = _take_layers(gan.discriminator, load_tensors(path, "discriminator."))
    return Inherited(
        step=header.step,
        resolution=old.resolution,
        generator=of_g,
        discriminator=of_d,
        kept_classes=tuple(new.classes[label] for label in rows),
        new_classes=tuple(name for name in new.classes if name not in old_label),
    )


def _for_classes(generator: nn.Module, old: Tensors, rows: dict[int, int], had: int) -> Tensors:
    """`old`, with its tables of classes made over. `rows` maps new labels to old ones."""
    tensors = dict(old)

    def carry(name: str, table: Tensor, source: Tensor) -> None:
        table[list(rows)] = source[list(rows.values())]
        tensors[name] = table

    for prefix, layer in generator.named_modules():
        if isinstance(layer, nn.Embedding):
            source = tensors.pop(name := f"{prefix}.weight", None)
            if rows and source is not None and source.shape == (had, layer.embedding_dim):
                carry(name, layer.weight.detach().cpu().clone(), source)
        # A plain norm, and the norm of a new class, start from the mean of the old classes.
        for plain, of_class in _OF_CLASS.items():
            plain, of_class = f"{prefix}.{plain}", f"{prefix}.{of_class}"
            source = old.get(of_class if had else plain)
            if source is None:
                continue
            source = torch.atleast_2d(source)
            if isinstance(layer, ClassNorm) and source.ndim == 2:
                carry(of_class, source.mean(0).repeat(len(layer.gains), 1), source)
            elif had and isinstance(layer, nn.BatchNorm2d | nn.SyncBatchNorm):
                tensors[plain] = source.mean(0)
    return tensors


def _take_layers(network: nn.Module, tensors: Tensors) -> KeptLayers:
    """A layer is kept whole or not at all."""
    layers: dict[str, Tensors] = {}
    for name, tensor in network.state_dict().items():
        layers.setdefault(name.rpartition(".")[0], {})[name] = tensor
    sizes = {name: weight.numel() for name, weight in network.named_parameters()}
    kept, fresh, count = list[str](), list[str](), 0
    for layer, own in layers.items():
        fitting = {
            name: tensors[name]
            for name, tensor in own.items()
            if name in tensors and tensors[name].shape == tensor.shape
        }
        weights = own.keys() & sizes.keys()
        if fits := weights <= fitting.keys():
            network.load_state_dict(fitting, strict=False)
            count += sum(sizes[name] for name in weights)
        if weights:
            (kept if fits else fresh).append(layer)
    return KeptLayers(share=count / sum(sizes.values()), kept=tuple(kept), fresh=tuple(fresh))
