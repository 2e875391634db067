"""A generator as an ONNX graph."""

import copy
import warnings
from pathlib import Path

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from cdlgan.formats.checkpoint import METADATA_KEY
from cdlgan.formats.export import Config

OPSET = 18


def write_onnx(generator: nn.Module, config: Config, path: Path) -> None:
    """`latents`, and `labels` if it is conditional, in; `images` out."""
    inputs = {"latents": torch.zeros(2, config.latent)}
    if config.classes:
        inputs["labels"] = torch.zeros(2, dtype=torch.int64)
    shapes, batch = torch.export.ShapesCollection(), torch.export.Dim("batch")
    for tensor in inputs.values():
        shapes[tensor] = {0: batch}
    network, arguments = copy.deepcopy(generator).cpu(), tuple(inputs.values())
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            torch.export.export(network, arguments, dynamic_shapes=shapes),
            input_names=list(inputs),
            output_names=["images"],
            opset_version=OPSET,
            verbose=False,
        )
    assert program
    shape = program.model.graph.inputs[0].shape
    assert shape
    program.rename_axes({str(shape[0]): "batch"})
    # The exporter notes where each node came from, which would publish this machine's paths.
    ClearMetadataAndDocStringPass()(program.model)
    program.model.metadata_props[METADATA_KEY] = config.model_dump_json()
    path.write_bytes(program.model_proto.SerializeToString())
