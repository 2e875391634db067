"""Going on from a checkpoint, or starting from another run's."""

from pathlib import Path

from safetensors.torch import load_file

from cdlgan.errors import CheckpointError
from cdlgan.formats.checkpoint import Header, read_header, sampled_generator
from cdlgan.specs.fit import check_fine_tuning
from cdlgan.specs.train import TrainSpec
from cdlgan.tensors import load_tensors
from cdlgan.training.gan import Gan


def _layout(spec: TrainSpec) -> tuple[object, ...]:
    """What decides which tensors a checkpoint holds, and what they mean."""
    return spec.model, spec.method, spec.optimizer.name, spec.ema is None


def _checkpoint_header(path: Path) -> Header:
    header = read_header(path)
    if not header.resumable:
        raise CheckpointError(f"{path.name} holds only a generator. Give a checkpoint.")
    return header


def take_weights(gan: Gan, path: Path) -> None:
    """For fine-tuning. The step and the optimisers start afresh."""
    header = _checkpoint_header(path)
    check_fine_tuning(gan.spec, header.spec, gan.shape.resolution, header.shape.resolution)
    for name, network in gan.named_children():
        if name in ("generator", "average", "discriminator"):
            # The averaged generator is the better one to go on from.
            source = name if name == "discriminator" else sampled_generator(header)
            try:
                network.load_state_dict(load_tensors(path, f"{source}."))
            except RuntimeError as error:
                raise CheckpointError(
                    f"The {name} of {path.name} has another shape. Fine-tune on pictures of the "
                    "same channels and number of classes, and use cfd in both runs or neither."
                ) from error


def restore(gan: Gan, path: Path, dataset_sha256: str) -> Header:
    header = _checkpoint_header(path)
    if header.dataset_sha256 != dataset_sha256:
        raise CheckpointError(f"{path.name} was trained on other images than these.")
    if header.step > gan.spec.steps:
        raise CheckpointError(
            f"{path.name} is at step {header.step}. Ask for at least that many steps."
        )
    if _layout(header.spec) != _layout(gan.spec):
        raise CheckpointError(
            f"{path.name} does not fit this spec. "
            "Keep the model, method, optimiser and use of ema that it was trained with."
        )
    try:
        gan.load_state_dict(load_file(path))
    except RuntimeError as error:
        raise CheckpointError(f"{path.name} does not fit these loss terms: {error}") from error
    if header.spec.evaluation != gan.spec.evaluation:
        # Scores of another kind cannot be compared with the ones to come.
        header.history.best_score = header.history.scored_step = header.history.score_report = None
    return header
