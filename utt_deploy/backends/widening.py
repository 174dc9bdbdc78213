"""The fp32 form of an fp16 or int8 graph, for a GPU on which TensorRT gets the narrow one wrong."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def widened(path: Path) -> bytes:
    """Weights keep their rounded values, and nothing else is rounded."""
    model = onnx.load(path)
    graph = model.graph
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = []
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in constants:
            levels, scales = (constants[name] for name in node.input[:2])
            (axis,) = (attribute.i for attribute in node.attribute if attribute.name == "axis")
            constants[node.output[0]] = np.moveaxis(
                np.moveaxis(levels, axis, -1) * scales, -1, axis
            )
        elif node.op_type in ("QuantizeLinear", "DequantizeLinear", "Cast") and _narrows(node):
            nodes.append(helper.make_node("Identity", node.input[:1], node.output))
        else:
            nodes.append(node)
    used = {name for node in nodes for name in node.input} & constants.keys()
    weights = [
        numpy_helper.from_array(one.astype(np.float32) if one.dtype == np.float16 else one, name)
        for name, one in constants.items()
        if name in used
    ]
    wide = helper.make_graph(nodes, graph.name, graph.input, graph.output, weights)
    return helper.make_model(
        wide, opset_imports=model.opset_import, ir_version=model.ir_version
    ).SerializeToString()


def _narrows(node: onnx.NodeProto) -> bool:
    types = (attribute.i for attribute in node.attribute if attribute.name == "to")
    return node.op_type != "Cast" or TensorProto.FLOAT16 in types
