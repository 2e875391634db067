"""A generator as an ONNX graph.

The generator runs once on an empty batch, and each call on a tensor that depends on its inputs
becomes a node. Calls on weights alone just run, so their results are stored ready-made.
`torch.onnx.export` takes seconds to reason about shapes, where here only the first axis varies.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cdlgan.formats.checkpoint import METADATA_KEY
from cdlgan.formats.export import Config

OPSET = 17


class _Graph:
    """A public method has the name and the arguments of a torch call, after that call's result.

    It adds the nodes that do the same, and returns the name of their output.
    """

    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        self.names = {tensor: name for name, tensor in inputs.items()}
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def _name(self, value: Tensor | float | None) -> str:
        if value is None:
            return ""
        if not isinstance(value, Tensor):
            value = torch.tensor(float(value))
        if value in self.names:
            return self.names[value]
        self.weights.append(
            numpy_helper.from_array(value.detach().numpy(), f"w{len(self.weights)}")
        )
        return self.weights[-1].name

    def _node(self, operator: str, *inputs: Tensor | float | None, **attributes: Any) -> str:
        name, sources = f"x{len(self.nodes)}", list(map(self._name, inputs))
        while not sources[-1]:
            sources.pop()
        self.nodes.append(helper.make_node(operator, sources, [name], name, **attributes))
        return name

    def add(self, y: Tensor, a: Tensor, b: Tensor | float) -> str:
        return self._node("Add", a, b)

    def mul(self, y: Tensor, a: Tensor, b: Tensor | float) -> str:
        return self._node("Mul", a, b)

    def tanh(self, y: Tensor, x: Tensor) -> str:
        return self._node("Tanh", x)

    def hardtanh(self, y: Tensor, x: Tensor, min_val: float, max_val: float, inplace: bool) -> str:
        return self._node("Clip", x, min_val, max_val)

    def relu(self, y: Tensor, x: Tensor, inplace: bool = False) -> str:
        return self._node("Relu", x)

    def leaky_relu(self, y: Tensor, x: Tensor, negative_slope: float, inplace: bool) -> str:
        return self._node("LeakyRelu", x, alpha=negative_slope)

    def linear(self, y: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> str:
        return self._node("Gemm", x, weight, bias, transB=1)

    def embedding(self, y: Tensor, labels: Tensor, table: Tensor, **for_training: Any) -> str:
        return self._node("Gather", table, labels)

    def view(self, y: Tensor, x: Tensor, *shape: Any) -> str:
        assert math.prod(y.shape[1:]) == math.prod(x.shape[1:]), "only a change of shape"
        return self._node("Reshape", x, torch.tensor([-1, *y.shape[1:]]))

    unflatten = getitem = view

    def permute(self, y: Tensor, x: Tensor, *axes: int) -> str:
        return self._node("Transpose", x, perm=axes)

    def chunk(self, parts: Sequence[Tensor], x: Tensor, count: int, dim: int) -> list[str]:
        size = parts[0].shape[dim]
        bounds = ([[size * index], [size * (index + 1)], [dim]] for index in range(len(parts)))
        return [self._node("Slice", x, *torch.tensor(each)) for each in bounds]

    def conv2d(
        self,
        y: Tensor,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: int = 1,
        padding: int = 0,
    ) -> str:
        return self._node("Conv", x, weight, bias, strides=[stride] * 2, pads=[padding] * 4)

    def conv_transpose2d(
        self,
        y: Tensor,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: int = 1,
        padding: int = 0,
        output_padding: int = 0,
    ) -> str:
        sides = {"strides": [stride] * 2, "output_padding": [output_padding] * 2}
        return self._node("ConvTranspose", x, weight, bias, pads=[padding] * 4, **sides)

    def avg_pool2d(self, y: Tensor, x: Tensor, size: int) -> str:
        return self._node("AveragePool", x, kernel_shape=[size] * 2, strides=[size] * 2)

    def interpolate(self, y: Tensor, x: Tensor, scale_factor: float, mode: str, **_: Any) -> str:
        assert mode == "nearest"
        scales = torch.tensor([1.0, 1.0, scale_factor, scale_factor])
        rule = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self._node("Resize", x, None, scales, mode=mode, **rule)

    def batch_norm(
        self, y: Tensor, x: Tensor, mean: Tensor, variance: Tensor, eps: float, **given: Any
    ) -> str:
        affine = _affine(x, given["weight"], given["bias"])
        return self._node("BatchNormalization", x, *affine, mean, variance, epsilon=eps)

    def group_norm(self, y: Tensor, x: Tensor, groups: int, eps: float, **given: Any) -> str:
        assert groups == x.shape[1], "a group for each channel"
        affine = _affine(x, given["weight"], given["bias"])
        return self._node("InstanceNormalization", x, *affine, epsilon=eps)


def _affine(x: Tensor, gain: Tensor | None, bias: Tensor | None) -> tuple[Tensor, Tensor]:
    ones = torch.ones(x.shape[1])
    return ones if gain is None else gain, 0 * ones if bias is None else bias


class _Recorder(TorchFunctionMode):
    def __init__(self, graph: _Graph) -> None:
        super().__init__()
        self._graph = graph

    def __torch_function__(
        self, call: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        names, kwargs = self._graph.names, kwargs or {}
        if call == Tensor.is_cpu.__get__:  # type: ignore[attr-defined]
            # The graph may run anywhere, so the kernels that are only for our CPUs stay out of it.
            return False
        result = call(*args, **kwargs)
        outputs = _tensors(result)
        if not outputs or not any(tensor in names for tensor in _tensors([args, *kwargs.values()])):
            return result
        if call is Tensor.to and result is args[0]:
            return result
        # `add_` and `__radd__` make the same node as `add`.
        name = call.__name__.replace("__r", "").strip("_")
        if not hasattr(_Graph, name):
            raise NotImplementedError(f"onnx_graph.py has no node for {call.__name__}.")
        made = getattr(self._graph, name)(result, *args, **kwargs)
        names.update(zip(outputs, [made] if isinstance(made, str) else made, strict=True))
        return result


def _tensors(value: object) -> list[Tensor]:
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, Tensor) else []


def _described(name: str, tensor: Tensor) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(tensor.numpy().dtype)
    return helper.make_tensor_value_info(name, kind, ["batch", *tensor.shape[1:]])


def onnx_bytes(generator: nn.Module, config: Config) -> bytes:
    """`latents`, and `labels` if it is conditional, in; `images` out. It must be on the CPU."""
    inputs = {"latents": torch.empty(0, config.latent)}
    if config.classes:
        inputs["labels"] = torch.empty(0, dtype=torch.int64)
    graph = _Graph(inputs)
    with torch.no_grad(), _Recorder(graph):
        images = generator(*inputs.values())
    graph.nodes.append(helper.make_node("Identity", [graph.names[images]], ["images"]))
    described = [_described(*pair) for pair in inputs.items()], [_described("images", images)]
    model = helper.make_model_gen_version(
        helper.make_graph(graph.nodes, "generator", *described, graph.weights),
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="cdlgan",
    )
    helper.set_model_props(model, {METADATA_KEY: config.model_dump_json()})
    content: bytes = model.SerializeToString()
    return content
