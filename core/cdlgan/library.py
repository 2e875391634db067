"""Training and scoring in one call each, with no server."""

import secrets
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from cdlgan.data import load_dataset
from cdlgan.data.stacked import Stacked, stored_behind
from cdlgan.errors import Problem, SpecError
from cdlgan.formats import events
from cdlgan.formats.checkpoint import MODEL_FILE, checkpoint_file, checkpoints_to_drop, read_header
from cdlgan.formats.dataset import Dataset, Images
from cdlgan.inference.model import Model, load_model
from cdlgan.methods import LossTerm
from cdlgan.runtime.device import best_device
from cdlgan.scores import evaluate
from cdlgan.specs import Hardware, TrainSpec
from cdlgan.specs.checks import check_scoring, check_training
from cdlgan.specs.names import BUILT_IN_DATASETS, GAUSSIAN, STACKED_PREFIX, is_stacked, stored_name
from cdlgan.specs.resolver import resolve_evaluation, resolve_training, resumed
from cdlgan.training import Trainer

Data = str | Path | NDArray[np.uint8] | Dataset | Stacked


@dataclass
class Log:
    """Keeps a run's events, and shows them unless `quiet`."""

    quiet: bool
    keep_checkpoints: int = 0
    metrics: list[dict[str, float]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    checkpoints: dict[int, Path] = field(default_factory=dict)
    best_step: int | None = None

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Started():
                self._show(f"Training on {event.device} in {event.precision}\n")
            case events.Warned():
                self.warnings.append(event.message)
                self._show(f"Warning: {event.message}\n")
            case events.Progress(eta_seconds=float(left)):
                end = "\n" if event.step == event.total else ""
                self._show(f"step {event.step:,} of {event.total:,}, {left:,.0f} s left{end}")
            case events.Working():
                self._show(f"{event.activity}: {event.done:,} of {event.total:,}")
            case events.Metrics():
                self.metrics.append({"step": event.step, **event.values})
            case events.Scored():
                self.metrics.append({"step": event.step, **event.report.scores})
                scores = ", ".join(
                    f"{name} {value:.4g}" for name, value in event.report.scores.items()
                )
                self._show(f"step {event.step:,}: {scores}\n")
            case events.FileWritten(role="checkpoint"):
                self.checkpoints[event.step] = event.path
                self.best_step = event.step if event.best else self.best_step
                for step in checkpoints_to_drop(
                    self.checkpoints, self.keep_checkpoints, self.best_step
                ):
                    self.checkpoints.pop(step).unlink()

    def _show(self, text: str) -> None:
        if not self.quiet:
            print(f"\r{'':50}\r{text}", end="", file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Run:
    model: Model
    """The last one, unless an earlier step scored clearly better."""
    latest: Model
    spec: TrainSpec
    """With the true `steps`, so that it repeats the run."""
    result: events.TrainResult
    metrics: list[dict[str, float]] = field(repr=False)
    """Losses and scores, each row with its `step`."""
    warnings: list[str]
    folder: Path
    """Holds the checkpoints, the grids and the model."""


def _open(data: Data) -> tuple[str, Images]:
    """A name for the spec, and the images."""
    if isinstance(data, str) and is_stacked(data):
        data = Stacked(load_dataset(stored_name(data)))
    if isinstance(data, Stacked):
        return f"{STACKED_PREFIX}digits", data
    if isinstance(data, Dataset):
        return "images" if data.info.is_pictures else GAUSSIAN, data
    built_in = isinstance(data, str) and data in BUILT_IN_DATASETS
    return str(data) if built_in else "images", load_dataset(data)


def _run_folder(given: str | Path | None, data: Data) -> Path:
    # The runs of a sweep start in the same second.
    new = Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(3)}")
    folder = Path(given or new).expanduser()
    is_path = isinstance(data, Path) or (isinstance(data, str) and data not in BUILT_IN_DATASETS)
    if is_path and folder.resolve().is_relative_to(Path(str(data)).expanduser().resolve()):
        message = f"{folder} lies among the pictures, so the next run would train on its grids."
        raise SpecError(Problem("folder", f"{message} Choose one outside {data}."))
    return folder


@contextmanager
def _claimed(folder: Path, resume: Path | None) -> Iterator[None]:
    """A folder holds one run, which only a resume of that run adds to."""
    folder.mkdir(parents=True, exist_ok=True)
    mend = "Choose another folder, or give resume= one of its checkpoints to go on with it."
    try:
        lock = FileLock(folder / ".lock", timeout=0).acquire()
    except Timeout:
        raise SpecError(Problem("folder", f"A run is under way in {folder}.")) from None
    with lock:
        is_own = resume is not None and resume.parent.samefile(folder)
        if not is_own and ((folder / MODEL_FILE).exists() or any(folder.glob("checkpoint-*"))):
            raise SpecError(Problem("folder", f"{folder} holds a run already. {mend}"))
        if (finished := folder / MODEL_FILE).exists():
            kept = finished.with_stem(f"{finished.stem}-{read_header(finished).step:08d}")
            if not kept.exists():
                shutil.copyfile(finished, kept)
        yield


def _resolved(
    name: str, images: Images, fine_tune: str | Path | None, request: dict[str, Any]
) -> TrainSpec:
    parent = read_header(Path(fine_tune).expanduser()).spec if fine_tune else None
    hardware = Hardware(best_device())
    return resolve_training(
        {"dataset": name, **request}, stored_behind(images).info, hardware, parent
    )


def resolve(data: Data, *, fine_tune: str | Path | None = None, **request: Any) -> TrainSpec:
    """The spec that `train` would run on this machine, with every value filled in."""
    name, images = _open(data)
    spec, stored = _resolved(name, images, fine_tune, request), stored_behind(images).info
    check_training(spec, stored)
    if spec.evaluation and not spec.evaluation.reference:
        check_scoring(spec.evaluation, spec.dataset, stored, "evaluation.")
    return spec


def train(
    data: Data,
    *,
    folder: str | Path | None = None,
    resume: str | Path | None = None,
    fine_tune: str | Path | None = None,
    reference: Data | None = None,
    extra_terms: Sequence[LossTerm] = (),
    quiet: bool = False,
    **fields: Any,
) -> Run:
    """Trains on a built-in's name, a path or an array. `fields` are those of a training spec.

    Files go into `folder`, by default a new one under `runs/`. `resume` and `fine_tune`
    are paths of checkpoints. A resumed run takes its spec from the checkpoint.
    """
    started, folder = time.monotonic(), _run_folder(folder, data)
    name, images = _open(data)
    resume = Path(resume).expanduser() if resume else None
    if resume:
        spec = resumed(
            read_header(resume).spec, fields, stored_behind(images).info, Hardware(best_device())
        )
    else:
        spec = _resolved(name, images, fine_tune, fields)
    if reference is None and spec.evaluation:
        reference = spec.evaluation.reference
    log = Log(quiet, spec.keep_checkpoints)
    trainer = Trainer(
        spec,
        images,
        folder,
        reference=None if reference is None else _open(reference)[1],
        resume=resume,
        fine_tune=Path(fine_tune).expanduser() if fine_tune else None,
        on_event=log,
        extra_terms=extra_terms,
        started=started,
    )
    with _claimed(folder, resume):
        result = trainer.run()
    model = latest = trainer.model()
    if result.preferred:
        # A run that is resumed into a new folder may have had its best step in the old one.
        homes = (folder, resume.parent) if resume else (folder,)
        files = (home / checkpoint_file(result.preferred.step) for home in homes)
        if file := next(filter(Path.exists, files), None):
            model = load_model(file, latest.device.type)
    return Run(model, latest, trainer.spec, result, log.metrics, log.warnings, folder)


def score(
    subject: Model | Data, reference: Data, *, quiet: bool = False, **fields: Any
) -> events.ScoreReport:
    """Scores a model or a set of images. `fields` are those of an evaluate spec."""
    name, real = _open(reference)
    spec = resolve_evaluation({"dataset": "samples", "reference": name, **fields})
    scored = subject if isinstance(subject, Model) else _open(subject)[1]
    return evaluate(spec, scored, real, on_event=Log(quiet))
