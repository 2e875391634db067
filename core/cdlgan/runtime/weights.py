"""The pretrained weights that the defaults use: timm's files, in timm's cache, pinned by hash."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cdlgan.errors import WeightsError
from cdlgan.formats.files import file_sha256


class Pinned(NamedTuple):
    sha256: str
    licence: str
    use: str


FEATURES, DINOV2 = "efficientnet_lite0.ra_in1k", "vit_small_patch14_dinov2.lvd142m"
PINNED = {
    FEATURES: Pinned(
        "96c33bc4ce15e6f834b0f7da41d4bae33547fff1e88e0ba1e812a148693d5dd4",
        "Apache-2.0",
        "The features that D's heads read",
    ),
    DINOV2: Pinned(
        "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081",
        "Apache-2.0",
        "The default score",
    ),
}
_FILE = "model.safetensors"
_ANSWER_SECONDS = 5


@cache
def fetch(name: str) -> Path:
    """Uses the network only if the file is missing or damaged."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url

    repository, sha256 = f"timm/{name}", PINNED[name].sha256
    with suppress(OSError):
        path = Path(hf_hub_download(repository, _FILE, local_files_only=True))
        if file_sha256(path) == sha256:
            return path
    try:
        # A download tries for over 20 s before it admits that there is no network.
        get_hf_file_metadata(hf_hub_url(repository, _FILE), timeout=_ANSWER_SECONDS)
        path = Path(hf_hub_download(repository, _FILE, force_download=True))
    except Exception as error:  # The hub's client and its transports share no base class.
        raise WeightsError(
            f"The weights of {name} are not on this machine, and huggingface.co did not give them "
            f"({type(error).__name__}). Run `cdlgan weights fetch` while it is online."
        ) from error
    if file_sha256(path) != sha256:
        raise WeightsError(
            f"huggingface.co gave other weights of {name} than cdlgan was made with."
        )
    return path
