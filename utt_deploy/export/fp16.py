"""Running a graph's heavy layers in fp16."""

import numpy as np
import onnx_ir as ir

from utt_deploy.errors import InputError
from utt_deploy.export.edits import add_before, add_constant

HALF, SINGLE = ir.DataType.FLOAT16, ir.DataType.FLOAT
# These stay in fp16 when their data is, which saves two casts between most layers.
FOLLOWERS = ("Add", "MaxPool", "Relu", "Reshape", "Transpose")


def to_fp16(graph: ir.Graph, layers: list[ir.Node]) -> None:
    casts: dict[ir.Value, ir.Value] = {}
    heavy = set(layers)

    def converted(value: ir.Value, dtype: ir.DataType, user: ir.Node) -> ir.Value:
        name = f"{value.name}.{dtype.short_name()}"
        if value.const_value is not None:
            weights = value.const_value.numpy()
            if np.abs(weights).max() > np.finfo(np.float16).max:
                raise InputError(f"{value.name} has weights too large for fp16; export fp32")
            return add_constant(graph, name, weights.astype(np.float16))
        if value not in casts:
            casts[value] = add_before(user, "Cast", [value], name, to=dtype)
            casts[value].dtype = dtype
        return casts[value]

    for node in list(graph):
        floats = {
            i: one for i, one in enumerate(node.inputs) if one and one.dtype in (HALF, SINGLE)
        }
        computed = {one.dtype for one in floats.values() if one.const_value is None}
        is_half = node in heavy or (node.op_type in FOLLOWERS and computed == {HALF})
        dtype = HALF if is_half and not node.outputs[0].is_graph_output() else SINGLE
        for index, value in floats.items():
            if value.dtype != dtype:
                node.replace_input_with(index, converted(value, dtype, node))
        if dtype == HALF:
            # Values can share a type object, so it is replaced and not changed.
            node.outputs[0].type = ir.TensorType(HALF)
