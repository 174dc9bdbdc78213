"""The checks that every bundle passes before it appears."""

import logging

import numpy as np
import onnx

from utt_deploy.backends import Graph, open_backend
from utt_deploy.bundle import Bundle
from utt_deploy.errors import BackendError
from utt_deploy.export.onnx_file import check_close
from utt_deploy.export.samples import Call, blotted_images, run_parts
from utt_deploy.model.graphs import NetworkPart

# What TensorRT's parser takes without a plugin, as far as these networks need it.
TENSORRT_OPERATORS = frozenset(
    """Abs Add And ArgMax BatchNormalization Cast Clip Concat Constant ConstantOfShape Conv Cos
    CumSum Div Equal Erf Exp Expand Flatten Floor Gather GatherElements Gemm Greater
    GreaterOrEqual Identity LayerNormalization
    Less LessOrEqual Log MatMul Max MaxPool Min Mod Mul Neg Pad Pow Range Reciprocal ReduceMax
    ReduceMean ReduceSum Relu Reshape Resize Shape Sigmoid Sin Slice Softmax Split Sqrt Squeeze Sub
    Tile TopK Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
# Views, targets in each, view height and width.
CASES = ((1, 1, 128, 128), (3, 1, 112, 64), (2, 2, 32, 32), (1, 17, 208, 368), (1, 100, 96, 128))
BOX_OUTPUTS = ("proposals", "moved", "candidates")
PIXEL_TOLERANCE, FEATURE_TOLERANCE = 0.02, 2e-3
# A tie between two cells, or a sample on the very edge of a map, can fall either way. A fault in a
# graph shows on every draw.
DRAWS = 3

log = logging.getLogger(__name__)


def check_operators(name: str, model: onnx.ModelProto) -> None:
    if unknown := {node.op_type for node in model.graph.node} - TENSORRT_OPERATORS:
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
            error = check_close(f"{key} at N = {count}", actual[key], expected, tolerance)
            worst_pixels = max(worst_pixels, error * is_box)
    return worst_pixels
