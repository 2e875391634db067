"""The features of many samples, extracted in equal shares by all ranks."""

import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from cdlgan.errors import CdlganError, ScoreError
from cdlgan.formats.dataset import Images
from cdlgan.formats.events import EventSink, Working
from cdlgan.inference.model import Model
from cdlgan.ranks import Ranks
from cdlgan.runtime.device import tensor_float_32
from cdlgan.runtime.progress import Stopped
from cdlgan.runtime.seeds import seeded
from cdlgan.scores.extractor import Features, LoadedExtractor

_DATASET_BATCH_SIZE = 64
Classes = dict[str, list[int]]
"""The places of each class's pictures."""


class Source(NamedTuple):
    count: int  # type: ignore[assignment]
    batch_size: int
    batch: Callable[[int], Tensor]
    """Stored pixels, by the batch's index."""
    classes: Callable[[], Classes] = dict


def _by_class(names: Sequence[str], labels: list[int]) -> Classes:
    classes: Classes = {name: [] for name in names}
    for place, label in enumerate(labels):
        classes[names[label]].append(place)
    return classes


def model_source(model: Model, count: int, seed: int) -> Source:
    size = model.batch_size

    def classes() -> Classes:
        if not (names := model.header.shape.classes):
            return {}
        batches = range(math.ceil(count / size))
        labels = torch.cat([model._inputs(("samples", seed, index))[1] for index in batches])
        return _by_class(names, labels[:count].tolist())

    return Source(
        count, size, lambda index: model.batch(seed, index)[: count - index * size], classes
    )


def dataset_source(images: Images, most: int, *purpose: int | str) -> Source:
    """All of the images, or a seeded subset of `most`."""
    chosen = torch.randperm(images.info.images, generator=seeded(*purpose))[:most].sort().values
    rows, labels = chosen.split(_DATASET_BATCH_SIZE), images.labels
    return Source(
        len(chosen),
        _DATASET_BATCH_SIZE,
        lambda index: torch.from_numpy(images.take(rows[index].numpy())),
        lambda: _by_class(
            images.info.classes, [] if labels is None else labels[chosen.numpy()].tolist()
        ),
    )


@contextmanager
def failing_together(ranks: Ranks) -> Iterator[None]:
    """Any rank's failure is a `ScoreError` on all, so that none waits for ever for another."""
    failure = ""
    try:
        yield
    except CdlganError as error:
        failure = str(error)
    except Exception as error:
        traceback.print_exc()
        failure = f"Scoring failed with {type(error).__name__}: {error}"
    if ranks.largest(bool(failure))[0]:
        raise ScoreError(next(filter(None, ranks.gather(failure))))


def extract_features(
    source: Source,
    extractor: LoadedExtractor,
    ranks: Ranks,
    activity: str,
    on_event: EventSink,
    should_stop: Callable[[], bool],
) -> Features:
    """Every rank gets all of them, in an order that does not depend on the number of ranks."""
    batches = math.ceil(source.count / source.batch_size)
    mine: dict[int, Features] = {}
    reported = -math.inf
    for first in range(0, batches, ranks.count):
        if ranks.largest(should_stop())[0]:
            raise Stopped
        if time.monotonic() - reported >= 1:
            reported = time.monotonic()
            on_event(Working(activity=activity, done=first * source.batch_size, total=source.count))
        with failing_together(ranks), torch.no_grad(), tensor_float_32(False):
            if (index := first + ranks.index) < batches:
                parts = source.batch(index).to(ranks.device).split(extractor.batch_size)
                mine[index] = _joined(list(map(extractor.extract, parts)))
    everyone = {index: part for share in ranks.gather(mine) for index, part in share.items()}
    return _joined([everyone[index] for index in range(batches)])


def _joined(parts: list[Features]) -> Features:
    return Features(*(torch.cat(field).cpu() for field in zip(*parts, strict=True)))
