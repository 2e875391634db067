"""Training and scoring in one call each, with no server."""

import secrets
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from cdlgan.data import load_dataset
from cdlgan.data.stacked import Stacked, stored_behind
from cdlgan.errors import Problem, SpecError
from cdlgan.formats import events
from cdlgan.formats.checkpoint import MODEL_FILE, checkpoint_file, read_header
from cdlgan.formats.dataset import Dataset, Images
from cdlgan.formats.files import written_whole
from cdlgan.inference.model import Model, load_model
from cdlgan.methods import LossTerm
from cdlgan.runtime.device import best_device
from cdlgan.scores import evaluate
from cdlgan.specs import Hardware, TrainSpec
from cdlgan.specs.checks import check_scoring, check_training
from cdlgan.specs.names import BUILT_IN_DATASETS, GAUSSIAN, STACKED_PREFIX, is_stacked, stored_name
from cdlgan.specs.resolver import resolve_evaluation, resolve_training, resumed
from cdlgan.training import Trainer
from cdlgan.training.log import Log, TensorBoardLog
from cdlgan.training.run import Run
from cdlgan.training.stopping import Callback, Stopper

Data = str | Path | NDArray[np.uint8] | Dataset | Stacked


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


def _bring_along(checkpoint: Path, folder: Path) -> None:
    """A run that is resumed into a new folder may have had its best step in the old one."""
    if checkpoint.exists() and not (folder / checkpoint.name).exists():
        with written_whole(folder / checkpoint.name) as partial:
            shutil.copyfile(checkpoint, partial)


def _resolved(
    name: str, images: Images, fine_tune: str | Path | None, request: dict[str, Any]
) -> TrainSpec:
    parent = read_header(Path(fine_tune).expanduser()) if fine_tune else None
    hardware = Hardware(best_device())
    request, stored = {"dataset": name, **request}, stored_behind(images).info
    if parent:
        return resolve_training(request, stored, hardware, parent.spec, parent.shape.resolution)
    return resolve_training(request, stored, hardware)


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
    on_event: Callback | None = None,
    tensorboard: bool | str | Path = False,
    quiet: bool = False,
    **fields: Any,
) -> Run:
    """Trains on a built-in's name, a path or an array. `fields` are those of a training spec.

    Files go into `folder`, by default a new one under `runs/`. `resume` and `fine_tune`
    are paths of checkpoints. A resumed run takes its spec from the checkpoint.

    `on_event` is given each event, and returns True to stop the run at a checkpoint.
    `tensorboard` is a folder for TensorBoard's file, or True for the run's own.
    """
    if on_event is not None and not callable(on_event):
        raise SpecError(Problem("on_event", "Give a function that takes one event."))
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
    callbacks = [on_event] if on_event else []
    if tensorboard:
        board = folder if tensorboard is True else Path(tensorboard).expanduser()
        callbacks.insert(0, TensorBoardLog(board))
    stopper = Stopper(callbacks)

    def report(event: events.Event) -> None:
        stopper(event)
        log(event)

    def should_stop() -> bool:
        if on_event:
            # It hears of events on the writer's thread, and must not fall behind the run.
            trainer.writer.drain()
        return stopper.is_asked

    trainer = Trainer(
        spec,
        images,
        folder,
        reference=None if reference is None else _open(reference)[1],
        resume=resume,
        fine_tune=Path(fine_tune).expanduser() if fine_tune else None,
        on_event=report,
        should_stop=should_stop,
        extra_terms=extra_terms,
        started=started,
    )
    with _claimed(folder, resume), stopper.holding_interrupt():
        result = trainer.run()
        if resume and result.best_step:
            _bring_along(resume.with_name(checkpoint_file(result.best_step)), folder)
    if stopper.error:
        saved = str(folder / checkpoint_file(result.step))
        if result.step:
            stopper.error.add_note(f"The run is saved. Go on with resume={saved!r}.")
        raise stopper.error
    latest = trainer.model()
    model = (
        load_model(folder, latest.device.type) if result.finished and result.preferred else latest
    )
    return Run(model, latest, trainer.spec, result, log.metrics, log.warnings, folder)


def score(
    subject: Model | Data,
    reference: Data,
    *,
    folder: str | Path | None = None,
    quiet: bool = False,
    **fields: Any,
) -> events.ScoreReport:
    """Scores a model or a set of images. `fields` are those of an evaluate spec.

    The metric `copies` writes `nearest.png` into `folder`, if one is given.
    """
    name, real = _open(reference)
    spec = resolve_evaluation({"dataset": "samples", "reference": name, **fields})
    scored = subject if isinstance(subject, Model) else _open(subject)[1]
    folder = Path(folder).expanduser() if folder else None
    return evaluate(spec, scored, real, on_event=Log(quiet), folder=folder)
