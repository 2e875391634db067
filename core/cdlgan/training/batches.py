"""Batches of real images, straight from uint8 arrays."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from cdlgan.formats.dataset import Images
from cdlgan.ranks import Ranks
from cdlgan.runtime.seeds import seeded
from cdlgan.specs.train import TrainSpec

_SHARE_OF_FREE_MEMORY = 0.25
_UPLOAD_BYTES = 64 << 20


class Batches:
    """Reads an endless chain of shuffles, so a set smaller than a batch is no special case."""

    def __init__(self, images: Images, spec: TrainSpec, ranks: Ranks) -> None:
        self._images, self._spec, self._ranks = images, spec, ranks
        self.total = images.info.images * (2 if spec.mirror else 1)
        """With `mirror`, the indices past the last image are those of the mirror images."""
        self._shuffle: tuple[int, NDArray[np.int64]] | None = None
        first = torch.from_numpy(images.take(np.zeros(1, np.int64)))[0]
        shape = (spec.d_steps, spec.batch_size // ranks.count, *first.shape)
        self.pixels = torch.empty(shape, dtype=first.dtype, device=ranks.device)
        """This rank's batch for each of D's updates in the current step."""
        self.labels = torch.zeros(shape[:2], dtype=torch.int64, device=ranks.device)
        """Their classes, in a conditional run."""
        self._resident = self._upload(first.nbytes) if self.pixels.is_cuda else None

    def move_to(self, step: int) -> None:
        is_mirrored, indices = np.divmod(self.indices(step).ravel(), self._images.info.images)
        pixels = self.pixels.flatten(0, 1)
        if self._resident is None:
            pixels.copy_(self._sent(self._images.take(indices)))
        else:
            pixels.copy_(self._resident[self._sent(indices)])
        if self._spec.mirror:
            chosen = self._sent(is_mirrored > 0)[:, None, None, None]
            pixels.copy_(pixels.flip(2).where(chosen, pixels))
        if self._spec.model.conditional and self._images.labels is not None:
            self.labels.view(-1).copy_(self._sent(self._images.labels[indices]))

    def _sent(self, array: NDArray[Any]) -> torch.Tensor:
        """To a GPU from pinned memory, so that the host does not wait for it."""
        tensor = torch.from_numpy(array)
        return (
            tensor.pin_memory().to(self.pixels.device, non_blocking=True)
            if self.pixels.is_cuda
            else tensor
        )

    def indices(self, step: int) -> NDArray[np.int64]:
        batch_size, total = self._spec.batch_size, self.total
        needed = self._spec.d_steps * batch_size
        epoch, start = divmod(step * needed, total)
        parts = []
        while needed:
            parts.append(self._order(epoch)[start : start + needed])
            epoch, start, needed = epoch + 1, 0, needed - len(parts[-1])
        return np.concatenate(parts).reshape(-1, batch_size)[:, self._ranks.share(batch_size)]

    def _order(self, epoch: int) -> NDArray[np.int64]:
        if self._shuffle is None or self._shuffle[0] != epoch:
            random = seeded(self._spec.seed, "shuffle", epoch)
            self._shuffle = (
                epoch,
                torch.randperm(self.total, generator=random).numpy(),
            )
        return self._shuffle[1]

    def _upload(self, image_bytes: int) -> torch.Tensor | None:
        total = self._images.info.images
        free, _ = torch.cuda.mem_get_info(self.pixels.device)
        if total * image_bytes > free * _SHARE_OF_FREE_MEMORY:
            return None
        resident = self.pixels.new_empty((total, *self.pixels.shape[2:]))
        chunk = _UPLOAD_BYTES // image_bytes
        for start in range(0, total, chunk):
            rows = np.arange(start, min(start + chunk, total))
            resident[start : start + chunk].copy_(torch.from_numpy(self._images.take(rows)))
        return resident
