"""Small changes to an ONNX graph."""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from utt_deploy.bundle import GraphFile
from utt_deploy.storage import file_sha256


def add_constant(graph: ir.Graph, name: str, array: np.ndarray) -> ir.Value:
    if name not in graph.initializers:
        tensor = ir.tensor(array, name=name)
        value = ir.val(name, tensor.dtype, tensor.shape, const_value=tensor)
        graph.register_initializer(value)
    return graph.initializers[name]


def add_before(
    place: ir.Node, op_type: str, inputs: list[ir.Value], name: str, **attributes: Any
) -> ir.Value:
    """The result of a new node, which runs just before `place`."""
    node = ir.node(op_type, inputs, attributes, outputs=[ir.val(name)], name=name)
    place.prepend(node)
    return node.outputs[0]


def save_edited(model: ir.Model, file: GraphFile, precision: str) -> GraphFile:
    """Replace the file's graph with this one, less what the edits left unused."""
    RemoveUnusedNodesPass()(model)
    ir.save(model, file.path)
    return replace(file, sha256=file_sha256(file.path), precision=precision)
