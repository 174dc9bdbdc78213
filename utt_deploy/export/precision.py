"""Lower precision is written into the graph, since TensorRT 11 has no other way to ask for it.

Only the layers that multiply by weights change. Boxes, sampling positions, correlation products,
attention, normalisation, and a graph's inputs and outputs stay in fp32.
"""

import onnx_ir as ir

from utt_deploy.bundle import GraphFile
from utt_deploy.export.edits import save_edited
from utt_deploy.export.fp16 import to_fp16
from utt_deploy.export.int8 import to_int8
from utt_deploy.export.samples import Call
from utt_deploy.export.verify import check_operators
from utt_deploy.model.half import MIN_OUTPUTS


def lower_precision(
    graph: GraphFile, precision: str, calibration: list[dict[str, Call]]
) -> GraphFile:
    """Rewrite an fp32 graph's file."""
    model = ir.load(graph.path)
    layers = [node for node in model.graph if _is_heavy(node)]
    if not layers:
        return graph
    if precision == "fp16":
        to_fp16(model.graph, layers)
    else:
        to_int8(model, layers, graph, [calls[graph.path.stem].inputs for calls in calibration])
    lowered = save_edited(model, graph, precision)
    check_operators(graph.path.stem, model)
    return lowered


def _is_heavy(node: ir.Node) -> bool:
    if node.op_type not in ("Conv", "MatMul"):
        return False
    weight = node.inputs[1].const_value
    if weight is None or (node.op_type == "MatMul" and len(weight.shape) != 2):
        return False
    return weight.shape[0 if node.op_type == "Conv" else 1] >= MIN_OUTPUTS
