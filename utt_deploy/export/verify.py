"""The checks that every bundle passes before it appears."""

import logging

import onnx
import torch
from torch.nn import functional as F

from utt_deploy.backends import open_backend
from utt_deploy.bundle import Bundle
from utt_deploy.errors import BackendError
from utt_deploy.export.onnx_file import check_close
from utt_deploy.model.graphs import NetworkPart

# What TensorRT's parser takes without a plugin, as far as these networks need it.
TENSORRT_OPERATORS = frozenset(
    """Abs Add ArgMax Cast Clip Concat Constant ConstantOfShape Conv Div Equal Exp
    Expand Flatten Gather GatherElements Gemm Identity
    LayerNormalization LessOrEqual MatMul Max Min Mul Neg Pow Range Reciprocal ReduceMean
    ReduceSum Relu Reshape Resize Shape Sigmoid Slice Softmax Split Sqrt Squeeze Sub Tile
    Transpose Unsqueeze Where""".split()  # noqa: SIM905
)
# Views, targets in each, view height and width.
CASES = ((1, 1, 128, 128), (3, 1, 112, 64), (2, 2, 128, 128), (1, 17, 208, 368), (1, 100, 96, 128))
PIXEL_TOLERANCE, FEATURE_TOLERANCE = 0.02, 2e-3

log = logging.getLogger(__name__)


def check_operators(name: str, model: onnx.ModelProto) -> None:
    if unknown := {node.op_type for node in model.graph.node} - TENSORRT_OPERATORS:
        raise BackendError(f"{name} uses operators not cleared for TensorRT: {sorted(unknown)}")


@torch.no_grad()
def check_parity(bundle: Bundle, parts: dict[str, NetworkPart]) -> None:
    """Run each graph on ONNX Runtime and in PyTorch, with the same inputs."""
    backend = open_backend("onnxruntime", "cpu")
    graphs = backend.load_bundle(bundle)
    random = torch.Generator().manual_seed(0)
    worst_pixels = 0.0
    for views, count, height, width in CASES:
        blots = torch.rand(views, 3, height // 8, width // 8, generator=random)
        images = 255 * F.interpolate(blots, (height, width), mode="bilinear")
        # Centres anywhere in the view, so that many boxes hang over the edge.
        centres = torch.rand(views, count, 2, generator=random) * torch.tensor([width, height])
        halves = 4 + 30 * torch.rand(views, count, 2, generator=random)
        values = {
            "images": images.permute(0, 2, 3, 1).byte().contiguous(),
            "boxes": torch.cat([centres - halves, centres + halves], -1),
        }
        for name, part in parts.items():
            inputs = {key: values[key] for key in bundle.graphs[name].inputs}
            actual = graphs[name].run({key: value.numpy() for key, value in inputs.items()})
            for key, expected in zip(part.outputs, part(**inputs), strict=True):
                is_box = key in ("proposals", "moved")
                tolerance = PIXEL_TOLERANCE if is_box else FEATURE_TOLERANCE
                error = check_close(f"{key} at N = {count}", actual[key], expected, tolerance)
                worst_pixels = max(worst_pixels, error * is_box)
                values[key] = expected.contiguous()
    counts = ", ".join(map(str, sorted({case[1] for case in CASES})))
    log.info("boxes match PyTorch within %.1g px at N = %s", worst_pixels, counts)
