"""The checks that every bundle passes before it appears."""

import logging
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from utt_deploy.backends import Graph, open_backend
from utt_deploy.bundle import Bundle
from utt_deploy.errors import BackendError
from utt_deploy.export.onnx_file import check_close
from utt_deploy.export.samples import Call, blotted_images, run_parts
from utt_deploy.model.graphs import NetworkPart
from utt_deploy.storage import file_sha256

# What TensorRT 10.3's parser takes without a plugin, as far as these networks need it.
TENSORRT_OPERATORS = frozenset(
    """Abs Add And ArgMax BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv Cos
    CumSum DequantizeLinear
    Div Equal Erf Exp Expand Flatten Floor Gather GatherElements Gemm Greater
    GreaterOrEqual Identity LayerNormalization
    Less LessOrEqual Log MatMul Max MaxPool Min Mod Mul Neg Pad Pow QuantizeLinear
    Range Reciprocal ReduceMax
    ReduceMean ReduceSum Relu Reshape Resize Shape Sigmoid Sin Slice Softmax Split Sqrt Squeeze Sub
    Tile TopK Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
# There, these take no integers.
FLOAT_OPERATORS = (
    "Clip",
    "Conv",
    "CumSum",
    "Floor",
    "MatMul",
    "MaxPool",
    "Relu",
    "Resize",
    "Softmax",
)
# Views, targets in each, view height and width.
CASES = ((1, 1, 128, 128), (3, 1, 112, 64), (2, 2, 32, 32), (1, 17, 208, 368), (1, 100, 96, 128))
BOX_OUTPUTS = ("proposals", "moved", "candidates")
PIXEL_TOLERANCE, FEATURE_TOLERANCE = 0.02, 2e-3
# A tie between two cells, or a sample on the very edge of a map, can fall either way. A fault in a
# graph shows on every draw.
DRAWS = 3

log = logging.getLogger(__name__)


def check_operators(name: str, model: ir.Model) -> None:
    unknown = {node.op_type for node in model.graph} - TENSORRT_OPERATORS
    for node in model.graph:
        dtype = node.inputs[0].dtype if node.inputs and node.inputs[0] else None
        is_float = dtype in (None, ir.DataType.FLOAT, ir.DataType.FLOAT16)
        takes_bytes = node.op_type in ("Cast", "Shape")
        if not is_float and (
            node.op_type in FLOAT_OPERATORS or (dtype == ir.DataType.UINT8 and not takes_bytes)
        ):
            unknown.add(f"{node.op_type} of {dtype}")
    if unknown:
        raise BackendError(f"{name} uses operators not cleared for TensorRT: {sorted(unknown)}")


def check_parity(bundle: Bundle, parts: dict[str, NetworkPart]) -> None:
    """Run each graph on ONNX Runtime and in PyTorch, with the same inputs."""
    graphs = _load(bundle)
    rng, worst_pixels = np.random.default_rng(0), 0.0
    # Where any size is allowed, odd ones are the harder test.
    odd = (5, 3) if bundle.views.side_multiple == 1 else (0, 0)
    for views, count, *sides in CASES:
        height, width = np.add(sides, odd).tolist()
        for draw in range(1, DRAWS + 1):
            # Centres anywhere in the view, so that many boxes hang over the edge.
            centres = rng.random((views, count, 2)) * (width, height)
            halves = rng.uniform(4, 34, centres.shape)
            xyxy = np.concatenate([centres - halves, centres + halves], -1)
            calls = run_parts(parts, blotted_images(rng, views, height, width), xyxy)
            try:
                worst_pixels = max(worst_pixels, _compare(graphs, calls, count))
                break
            except BackendError:
                if draw == DRAWS:
                    raise
    counts = ", ".join(map(str, sorted({case[1] for case in CASES})))
    log.info("boxes match PyTorch within %.1g px at N = %s", worst_pixels, counts)


def report_deviation(bundle: Bundle, calls: dict[str, Call]) -> None:
    """Run the graphs of a lower precision one after the other, and say how far the boxes move."""
    values: dict[str, np.ndarray] = {}
    for name, graph in _load(bundle).items():
        inputs, expected = calls[name]
        for key in inputs.keys() & values.keys():
            inputs[key] = np.ascontiguousarray(values[key][tuple(map(slice, inputs[key].shape))])
        values |= graph.run(inputs)
        for key in expected:
            if not np.isfinite(values[key]).all():
                raise BackendError(f"export check failed: {key} overflows {bundle.precision}")
    errors = np.abs(values["moved"] - calls["target_transformer"].outputs["moved"])
    log.info(
        "in %s, box edges are a median %.2g px and at most %.2g px from fp32 in a %d px crop",
        *(bundle.precision, np.median(errors), errors.max(), bundle.views.crop_size),
    )


def with_references(bundle: Bundle, parts: dict[str, NetworkPart]) -> Bundle:
    """Store a small call of each graph beside it, with the outputs that its file gives here."""
    rng, graphs = np.random.default_rng(0), {}
    views = min(bundle.views.max_views, 2)
    centres, halves = rng.uniform(20, 44, (views, 3, 2)), rng.uniform(10, 20, (views, 3, 2))
    xyxy = np.concatenate([centres - halves, centres + halves], -1)
    calls = run_parts(parts, blotted_images(rng, views, 64, 96), xyxy)
    for name, file in bundle.graphs.items():
        # The decoder takes no more targets than views.
        limits = {key: tuple(map(slice, shapes.max)) for key, shapes in file.inputs.items()}
        inputs = {key: one[limits[key]].copy() for key, one in calls[name].inputs.items()}
        outputs = open_backend("onnxruntime", "cpu").load(file).run(inputs)
        np.savez_compressed(file.reference_path, **inputs, **outputs)  # type: ignore[arg-type]
        graphs[name] = replace(file, reference_sha256=file_sha256(file.reference_path))
    return replace(bundle, graphs=graphs)


def _load(bundle: Bundle) -> dict[str, Graph]:
    return open_backend("onnxruntime", "cpu").load_bundle(bundle, bundle.graphs)


def _compare(graphs: dict[str, Graph], calls: dict[str, Call], count: int) -> float:
    """The largest difference in any box."""
    worst_pixels = 0.0
    for name, (inputs, outputs) in calls.items():
        actual = graphs[name].run(inputs)
        for key, expected in outputs.items():
            is_box = key in BOX_OUTPUTS
            # Rounding errors grow with the values, and a backbone's can be large.
            scale = max(float(np.abs(expected).max()) / (1000 if is_box else 20), 1)
            tolerance = scale * (PIXEL_TOLERANCE if is_box else FEATURE_TOLERANCE)
            tolerance += key == "images"  # A grey level may round either way.
            error = check_close(f"{key} at N = {count}", actual[key], expected, tolerance)
            worst_pixels = max(worst_pixels, error * is_box)
    return worst_pixels
