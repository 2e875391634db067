"""Going on from a checkpoint."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from cdlgan.errors import CheckpointError
from cdlgan.formats.checkpoint import Header, read_header
from cdlgan.ranks import Ranks
from cdlgan.runtime.device import pick_precision
from cdlgan.specs import TrainSpec
from cdlgan.training.gan import Gan

# These say how long a run lasts, where it runs and what it reports. All else is the run itself.
_MAY_CHANGE: Any = {
    **dict.fromkeys(("dataset", "recipe", "evaluation", "resources", "priority"), True),
    **dict.fromkeys(("fine_tune", "fine_tune_checkpoint"), True),
    **dict.fromkeys(("steps", "max_seconds", "spent_seconds", "grid_every", "metrics_every"), True),
    **dict.fromkeys(("checkpoint_every", "checkpoint_seconds", "keep_checkpoints"), True),
    "optimizer": {"decay_plan"},
}


def _differences(old: Any, new: Any, path: str = "") -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in filter(new.__contains__, old):
            yield from _differences(old[name], new[name], f"{path}.{name}".lstrip("."))
    elif old != new:
        yield f"{path} is {json.dumps(old)}, not {json.dumps(new)}"


def _checkpoint_header(path: Path) -> Header:
    header = read_header(path)
    if not header.resumable:
        raise CheckpointError(f"{path.name} holds only a generator. Give a checkpoint.")
    return header


def precision_of(spec: TrainSpec, ranks: Ranks, resume: Path | None) -> str:
    """A run keeps the one that it began with. Ranks take bfloat16 only if all of them have it."""
    if resume and (began_with := read_header(resume).history.precision):
        return began_with
    # The paper's recipes, and runs from before precision was recorded, use float32 on a CPU.
    on_cpu = spec.recipe == "default" and not resume
    own = pick_precision(spec.precision, ranks.device, on_cpu=on_cpu)
    return "float32" if ranks.largest(own == "float32")[0] else own


def restore(gan: Gan, path: Path, dataset_sha256: str, reference_sha256: str) -> Header:
    header = _checkpoint_header(path)
    if header.dataset_sha256 != dataset_sha256:
        raise CheckpointError(f"{path.name} was trained on other images than these.")
    if header.step > (gan.spec.steps or header.step):
        raise CheckpointError(
            f"{path.name} is at step {header.step}. Ask for at least that many steps."
        )
    old, new = (
        spec.model_dump(mode="json", exclude=_MAY_CHANGE) for spec in (header.spec, gan.spec)
    )
    if differences := "; ".join(_differences(old, new)):
        raise CheckpointError(
            f"{path.name} does not fit this spec: its {differences}. "
            "Leave that as it was, or fine-tune from it in a new run."
        )
    if header.extra_terms not in (None, gan.extra_terms):
        names = ", ".join(header.extra_terms or ())
        raise CheckpointError(
            f"{path.name} was trained with the extra terms [{names}]. "
            "Give the same extra_terms, or fine-tune from it in a new run."
        )
    if header.frozen_weights != gan.frozen_weights:
        names = ", ".join(header.frozen_weights)
        raise CheckpointError(f"{path.name} was trained on other weights of {names} than these.")
    if gan.spec.max_seconds and header.spec.max_seconds:
        gan.spec = gan.spec.model_copy(update={"optimizer": header.spec.optimizer})
    tensors = load_file(path)
    if header.format_version == 1:
        tensors = {name: tensors.get(name, fresh) for name, fresh in gan.state_dict().items()}
    try:
        gan.load_state_dict(tensors)
    except RuntimeError as error:
        raise CheckpointError(f"{path.name} does not fit these loss terms: {error}") from error
    report = header.history.score_report
    if header.spec.evaluation != gan.spec.evaluation:
        header.history.scored_step = None
    elif report and report.reference_sha256 != reference_sha256:
        raise CheckpointError(
            f"{path.name} was scored against other images than this reference. "
            "Give the same reference again."
        )
    return header
