"""torch-fidelity's `inception-v3-compat`: the only extractor whose distance is called FID."""

import os
import pickle
import shutil
import urllib.request
from http.client import HTTPException
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torch_fidelity import feature_extractor_inceptionv3 as compat

from cdlgan.errors import ScoreError
from cdlgan.formats.files import file_sha256, written_whole
from cdlgan.scores.extractor import ExtractorContext, Features, LoadedExtractor, as_colour

WEIGHTS_VARIABLE = "CDLGAN_INCEPTION_WEIGHTS"
# As torch.hub has it, a weights file's name ends in the start of its SHA-256.
OFFICIAL_SHA256_PREFIX = "6726825d"
_DOWNLOAD_TIMEOUT_SECONDS = 15
_MEND = (
    f"Download {compat.URL_INCEPTION_V3} and set {WEIGHTS_VARIABLE} to its path "
    "where the job runs, or choose another extractor, such as classifier or timm:resnet18."
)


def _weights_file() -> Path:
    if named := os.environ.get(WEIGHTS_VARIABLE):
        return Path(named).expanduser()
    # The same place as torch-fidelity's own download, so that either serves both.
    path = Path(torch.hub.get_dir(), "checkpoints", compat.URL_INCEPTION_V3.rpartition("/")[2])
    if not path.exists():
        with (
            urllib.request.urlopen(
                compat.URL_INCEPTION_V3, timeout=_DOWNLOAD_TIMEOUT_SECONDS
            ) as reply,
            written_whole(path) as partial,
        ):
            with partial.open("wb") as file:
                shutil.copyfileobj(reply, file)
            if not file_sha256(partial).startswith(OFFICIAL_SHA256_PREFIX):
                raise OSError("the download is not the official file")
    return path


def _made_fast(network: nn.Module) -> nn.Module:
    """The same function, with each BatchNorm folded into its convolution, channels-last."""
    for unit in list(network.modules()):
        if isinstance(unit, compat.BasicConv2d):
            unit.conv, unit.bn = fuse_conv_bn_eval(unit.conv, unit.bn), nn.Identity()
    return network.to(memory_format=torch.channels_last)


def load(context: ExtractorContext) -> LoadedExtractor:
    try:
        path = _weights_file()
        # torch-fidelity would run any code in the file, so first prove that it holds only tensors.
        torch.load(path, weights_only=True)
        network = compat.FeatureExtractorInceptionV3(
            "inception-v3-compat", ["2048", "logits_unbiased"], str(path)
        )
    except (OSError, HTTPException, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0][:200]
        raise ScoreError(f"The Inception weights cannot be loaded ({cause}). {_MEND}") from error
    network = _made_fast(network).to(context.ranks.device)

    def extract(pixels: Tensor) -> Features:
        return Features(*network(as_colour(pixels)))

    sha256, warning = file_sha256(path), None
    if not sha256.startswith(OFFICIAL_SHA256_PREFIX):
        warning = (
            f"{WEIGHTS_VARIABLE} is not the official file, "
            "so these scores cannot be compared with published ones."
        )
    return LoadedExtractor(
        extract, sha256, 4 if context.ranks.device.type == "cpu" else 64, warning
    )
