"""Running a graph's heavy layers in int8, as the symmetric Q/DQ pairs that TensorRT takes."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from utt_deploy.backends import open_backend
from utt_deploy.bundle import RELU_ZERO_POINT, SIGNED_ZERO_POINT, GraphFile
from utt_deploy.export.edits import add_before, add_constant

SIGNED_TOP = 127


def to_int8(
    model: ir.Model,
    layers: list[ir.Node],
    file: GraphFile,
    feeds: list[dict[str, np.ndarray]],
    relu_top: int = SIGNED_TOP,
) -> None:
    """`relu_top` is the level of a ReLU's usual maximum. Only a CPU has levels up to 255."""
    graph = model.graph
    # The picture itself is already 8 bits; rounding it again would lose more than it saves.
    layers = [node for node in layers if node.op_type != "Conv" or node.inputs[0].shape[1] != 3]
    between = _between_convolutions(graph, layers)
    wanted = list(dict.fromkeys([*between, *(node.inputs[0] for node in layers)]))
    ranges = _measure(model, wanted, file, feeds)
    heavy, rounded = set(layers), {}
    for node in list(graph):
        for index, value in enumerate(node.inputs):
            if node.op_type != "Shape" and (value in between or (node in heavy and index == 0)):
                if value not in rounded:
                    top = relu_top if _is_after_relu(value) else SIGNED_TOP
                    rounded[value] = _round(graph, value, ranges[value] / top, node)
                node.replace_input_with(index, rounded[value])
                if node in heavy and index == 0:
                    _round_weights(graph, node, is_after_relu=_is_after_relu(value))


def _between_convolutions(graph: ir.Graph, layers: list[ir.Node]) -> dict[ir.Value, None]:
    """The maps to keep in int8: ONNX Runtime has no convolution from int8 to floats."""
    maps: dict[ir.Value, None] = {}
    convolutions = {node for node in layers if node.op_type == "Conv"}
    for node in graph:
        follows = node.op_type in ("Add", "MaxPool") and all(one in maps for one in node.inputs)
        if node in convolutions or follows:
            users = node.outputs[0].consumers()
            last = users[0] if [user.op_type for user in users] == ["Relu"] else node
            maps[last.outputs[0]] = None
    return maps


def _measure(
    model: ir.Model, values: list[ir.Value], file: GraphFile, feeds: list[dict[str, np.ndarray]]
) -> dict[ir.Value, float]:
    """How far from zero each value gets in a batch, on average: rare outliers are clipped."""
    outputs = list(model.graph.outputs)
    model.graph.outputs.extend(value for value in values if value not in outputs)
    ir.save(model, file.path)
    model.graph.outputs[:] = outputs
    names = [value.name for value in values]
    reach = np.full(len(values), 1e-6)
    if values:
        probe = open_backend("onnxruntime", "cpu").load(replace(file, outputs=names))
        for feed in feeds:
            found = probe.run(feed).values()
            reach += [max(one.max(), -one.min()) / len(feeds) for one in found]
    return dict(zip(values, reach.tolist(), strict=True))


def _is_after_relu(value: ir.Value) -> bool:
    producer = value.producer()
    return producer is not None and producer.op_type == "Relu"


def _round(graph: ir.Graph, value: ir.Value, step: float, user: ir.Node) -> ir.Value:
    scale = add_constant(graph, f"{value.name}.scale", np.array(step, np.float32))
    zero_name = RELU_ZERO_POINT if _is_after_relu(value) else SIGNED_ZERO_POINT
    zero = add_constant(graph, zero_name, np.array(0, np.int8))
    levels = add_before(user, "QuantizeLinear", [value, scale, zero], f"{value.name}.i8")
    return add_before(user, "DequantizeLinear", [levels, scale, zero], f"{value.name}.rounded")


def _round_weights(graph: ir.Graph, layer: ir.Node, *, is_after_relu: bool) -> None:
    weights, name = layer.inputs[1].const_value.numpy(), f"{layer.outputs[0].name}.weights"
    axis = 0 if layer.op_type == "Conv" else 1
    others = tuple(other for other in range(weights.ndim) if other != axis)
    # AVX2 adds pairs of products in 16 bits. A signed input is shifted up to 255 for it, which
    # leaves room for only 7 bits of weight.
    top = SIGNED_TOP if is_after_relu else SIGNED_TOP // 2
    scale = np.maximum(np.abs(weights).max(others, keepdims=True), 1e-12) / np.float32(top)
    parts = {
        "i8": np.rint(weights / scale).astype(np.int8),
        "scale": scale.ravel(),
        "zero": np.zeros(scale.size, np.int8),
    }
    inputs = [add_constant(graph, f"{name}.{part}", array) for part, array in parts.items()]
    layer.replace_input_with(1, add_before(layer, "DequantizeLinear", inputs, name, axis=axis))
