"""Every random draw derives from a seed and a purpose, so that a resumed run is the same run."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(repr(parts).encode(), digest_size=7).digest())


def seeded(*parts: int | str) -> torch.Generator:
    """A CPU generator, whose draws do not depend on the device that uses them."""
    return torch.Generator().manual_seed(derive_seed(*parts))


@contextmanager
def seeded_initialisation(*parts: int | str) -> Iterator[None]:
    """Seeds the modules built inside, and leaves the caller's random state as it was."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(*parts))
        yield
