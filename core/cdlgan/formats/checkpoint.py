"""Checkpoints and models: safetensors files with a JSON header in their metadata.

A model holds the tensors of one generator. A checkpoint holds `generator.*`, `discriminator.*`,
`average.*` (with EMA), `terms.*`, `augment.*` and both optimisers' moments, but no frozen weights.
It needs no random state, since every draw derives from the seed and the step.

Version 1 has no `augment.*`, and holds a second moment and a count for Muon that nothing read.
"""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, model_validator
from safetensors import SafetensorError, safe_open

from cdlgan.errors import CheckpointError
from cdlgan.formats.dataset import RESOLUTIONS
from cdlgan.formats.events import CopyReport, Preferred, ScoreReport
from cdlgan.formats.inherited import Inherited
from cdlgan.specs.backbones import BACKBONES
from cdlgan.specs.train import MAX_STEPS, TrainSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

FORMAT_VERSION = 2
METADATA_KEY = "cdlgan"
MODEL_FILE = "generator.safetensors"
# The best of many noisy scores is a little better than the last by chance alone.
_CLEARLY_BETTER = 0.1
# An import keeps 200 characters of a name, and may spell each as an escape of ten.
_LONGEST_CLASS_NAME = 2000


class DataShape(BaseModel, frozen=True):
    """What the networks need to know of a dataset."""

    resolution: int
    channels: int
    classes: tuple[str, ...] = ()
    """Empty unless the model is conditional."""
    class_sizes: tuple[int, ...] = ()
    """Samples of no stated class follow these proportions."""


class History(BaseModel):
    """What a run has found so far, beside its tensors."""

    train_seconds: float = 0
    warmup_seconds: float = 0
    run_seconds: float = 0
    """All of its running time, which `max_seconds` limits."""
    scored_step: int | None = None
    score_report: ScoreReport | None = None
    best_step: int | None = None
    best_score: float | None = None
    """The first score, signed so that lower is better."""
    best_report: ScoreReport | None = None
    last_score: float | None = None
    precision: str | None = None
    score_tries: int = 0
    """How many processes have begun to score this step, and have not lived to say how it went."""
    varied_step: int | None = None
    """The last step at which the samples were seen to differ from each other as the data do."""
    inherited: Inherited | None = None
    copies: list[CopyReport] = []
    """The checks for copies of training pictures: the newest, and that of the best step."""

    def copies_at(self, step: int | None) -> CopyReport | None:
        return next((report for report in self.copies if report.step == step), None)

    def preferred(self, step: int) -> Preferred | None:
        """The best step, if the model at `step` was scored, and is clearly worse."""
        best, last = self.best_score, self.last_score
        if self.scored_step != step or best is None or last is None or not self.best_report:
            return None
        if not self.best_step or last - best <= _CLEARLY_BETTER * abs(best):
            return None
        copies = self.copies_at(self.best_step)
        return Preferred(step=self.best_step, score_report=self.best_report, copies=copies)


class Header(BaseModel):
    format_version: int = FORMAT_VERSION
    step: int
    spec: TrainSpec
    shape: DataShape
    dataset_sha256: str
    extra_terms: tuple[str, ...] | None = None
    """The user's own loss terms, which a spec cannot name. Null where they were not recorded."""
    plugins: dict[str, str] = {}
    """The package and version of each part that is not built in."""
    frozen_weights: dict[str, str] = {}
    """The SHA-256 of each pretrained network that D reads."""
    history: History
    resumable: bool
    """True in a checkpoint, false in a model."""

    @model_validator(mode="after")
    def _could_have_been_trained(self) -> Self:
        shape, model, sizes = self.shape, self.spec.model, self.shape.class_sizes
        sides, channels = ((1,), (1,)) if model.makes_numbers else ((1, *RESOLUTIONS), (1, 3))
        if shape.resolution not in sides or shape.channels not in channels:
            raise ValueError("its networks cannot make pictures of that shape")
        if shape.resolution == 1 and model.backbone in BACKBONES and not model.makes_numbers:
            raise ValueError("its networks cannot make numbers")
        if model.conditional != bool(shape.classes) or len(sizes) != len(shape.classes):
            raise ValueError("its classes do not agree with its spec")
        if sizes and not (min(sizes) >= 0 and 0 < sum(sizes) < 2**53):
            raise ValueError("its classes have impossible sizes")
        if any(len(name) > _LONGEST_CLASS_NAME for name in shape.classes):
            raise ValueError(f"a class has a name of over {_LONGEST_CLASS_NAME:,} characters")
        if not 0 <= self.step <= MAX_STEPS:
            raise ValueError("no run has that step")
        return self


def read_header(path: Path) -> Header:
    """Also checks that the file is as long as its tensors."""
    try:
        with safe_open(path, "numpy") as file:
            fields = json.loads((file.metadata() or {})[METADATA_KEY])
        if fields["format_version"] > FORMAT_VERSION:
            raise CheckpointError(f"{path.name} was written by a newer cdlgan. Upgrade to open it.")
        return Header.model_validate(fields)
    except (KeyError, TypeError):
        raise CheckpointError(f"{path.name} was not written by cdlgan.") from None
    except (OSError, SafetensorError, ValueError, RecursionError) as error:
        raise CheckpointError(f"{path.name} is missing or damaged: {error!s:.500}") from error


def checkpoints_to_drop(steps: Iterable[int], keep: int, best: int | None) -> list[int]:
    """All but the newest `keep` and the best."""
    return [step for step in sorted(steps)[:-keep] if step != best]


def sampled_generator(header: Header) -> str:
    """Which of a checkpoint's generators makes the samples."""
    return "generator" if header.spec.ema is None else "average"


def arrays_sha256(arrays: Mapping[str, "NDArray[Any]"]) -> str:
    """Covers names, shapes, types and values, whatever their order or memory layout."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.shape} torch.{array.dtype}".encode())
        digest.update(array.ravel().data)
    return digest.hexdigest()


def checkpoint_file(step: int) -> str:
    return f"checkpoint-{step:08d}.safetensors"
