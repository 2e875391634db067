"""Any pretrained model in timm's own list, as an extractor."""

import timm
import torch
from timm.data.config import resolve_model_data_config
from torch import Tensor
from torch.nn import functional as F

from cdlgan.errors import ScoreError
from cdlgan.runtime.tensors import tensors_sha256
from cdlgan.scores.extractor import ExtractorContext, Features, LoadedExtractor, as_colour
from cdlgan.specs.base import nearest


def load(context: ExtractorContext) -> LoadedExtractor:
    name, device = context.name.removeprefix("timm:"), context.ranks.device
    known = {*timm.list_pretrained(), *timm.list_models(pretrained=True, include_tags=False)}
    if name not in known:
        example = nearest(name, known) or "resnet18.a1_in1k"
        raise ScoreError(f"timm has no pretrained model '{name}'. Try timm:{example}.")
    try:
        network = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # The hub's client and its transports share no base class.
        raise ScoreError(
            f"The weights of {context.name} cannot be loaded ({type(error).__name__}). "
            "Let the machine reach huggingface.co, or copy the model into its Hugging Face cache."
        ) from error
    sha256 = tensors_sha256(network.state_dict())
    network.eval().requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    config = resolve_model_data_config(network)
    mean, std = (
        255 * torch.tensor(config[key], device=device)[:, None, None] for key in ("mean", "std")
    )

    def extract(pixels: Tensor) -> Features:
        images = ((as_colour(pixels) - mean) / std).contiguous(memory_format=torch.channels_last)
        size = config["input_size"][1:]
        images = F.interpolate(images, size, mode="bilinear", antialias=images.shape[-1] > size[-1])
        return Features(network(images), images.new_empty(len(images), 0))

    return LoadedExtractor(extract, sha256, 16 if device.type == "cpu" else 64)
