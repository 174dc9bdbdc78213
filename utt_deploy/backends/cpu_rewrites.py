"""A bundle's graphs suit TensorRT. These changes give the same values faster on a CPU."""

import onnx
from onnx import helper

from utt_deploy.bundle import RELU_ZERO_POINT, SIGNED_ZERO_POINT, GraphFile

# The rows that this many sums read, 16 kB for each, stay in the cache.
SUMS_AT_ONCE = 512


def rewritten(graph: GraphFile) -> bytes:
    model = onnx.load(graph.path)
    if graph.precision == "int8":
        _make_unsigned(model.graph)
    if graph.sums_rows:
        _sum_rows_in_parts(model.graph)
    return model.SerializeToString()


def _make_unsigned(graph: onnx.GraphProto) -> None:
    """TensorRT takes only signed int8 values, and the fast CPU kernels only unsigned ones."""
    # With zero as its lowest level, a kernel also does the ReLU.
    levels = {SIGNED_ZERO_POINT: 128, RELU_ZERO_POINT: 0}
    for tensor in graph.initializer:
        if tensor.name in levels:
            tensor.data_type, tensor.raw_data = onnx.TensorProto.UINT8, bytes([levels[tensor.name]])


def _sum_rows_in_parts(graph: onnx.GraphProto) -> None:
    """Put each Gather and the MatMul that sums its rows into a loop over parts of the input."""
    gathers = {node.output[0]: node for node in graph.node if node.op_type == "Gather"}
    replaced: dict[str, list[onnx.NodeProto]] = {}
    for node in graph.node:
        if node.op_type == "MatMul" and node.input[1] in gathers:
            (shares, read), (result,) = node.input, node.output
            table, rows = gathers[read].input
            replaced[read], replaced[result] = [], _loop(table, rows, shares, result)
    nodes = [new for node in graph.node for new in replaced.get(node.output[0], [node])]
    del graph.node[:]
    graph.node.extend(nodes)


def _loop(table: str, rows: str, shares: str, result: str) -> list[onnx.NodeProto]:
    size, row_parts, share_parts, sums, some_rows, some_shares, read, summed = (
        f"{result}.loop{index}" for index in range(8)
    )
    declare, types = helper.make_tensor_value_info, onnx.TensorProto
    body = helper.make_graph(
        [
            helper.make_node("Gather", [table, some_rows], [read]),
            helper.make_node("MatMul", [some_shares, read], [summed]),
        ],
        sums,
        [declare(some_rows, types.INT32, None), declare(some_shares, types.FLOAT, None)],
        [declare(summed, types.FLOAT, None)],
    )
    return [
        helper.make_node("Constant", [], [size], value_int=SUMS_AT_ONCE),
        helper.make_node("SplitToSequence", [rows, size], [row_parts]),
        helper.make_node("SplitToSequence", [shares, size], [share_parts]),
        helper.make_node("SequenceMap", [row_parts, share_parts], [sums], body=body),
        helper.make_node("ConcatFromSequence", [sums], [result], axis=0),
    ]
