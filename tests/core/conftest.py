import pytest
import torch
from huggingface_hub.constants import HF_HUB_CACHE
from hypothesis import settings

from tests.core.helpers import SHARED_DATA

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="module")
def isolated(tmp_path_factory):
    """No shared cache but that of pretrained weights, and one thread: tests run side by side."""
    home = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_CACHE", HF_HUB_CACHE)
        patch.setenv("XDG_CACHE_HOME", str(home / "cache"))
        patch.setenv("CDLGAN_INCEPTION_WEIGHTS", str(home / "no-such-weights.pth"))
        torch.set_num_threads(1)
        yield


@pytest.fixture(scope="module")
def digits(isolated):
    from cdlgan import load_dataset

    return load_dataset("digits")


@pytest.fixture(scope="module")
def shared(isolated):
    """Imports real data that is kept beside the project."""
    from cdlgan import load_dataset

    def load(name):
        if not (SHARED_DATA / name).exists():
            pytest.skip(f"needs {name} in ../shared/data")
        return load_dataset(SHARED_DATA / name)

    return load
