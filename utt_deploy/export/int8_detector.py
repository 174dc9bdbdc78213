"""An exported DETR with its convolutions in int8, for CPUs. It needs no PyTorch and no video."""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx_ir as ir
import onnxruntime

from utt_deploy.backends.cpu_rewrites import rewritten
from utt_deploy.detectors.hub import read_description, write_description
from utt_deploy.export.edits import save_edited
from utt_deploy.export.int8 import to_int8
from utt_deploy.storage import file_sha256, staged

CALIBRATION_PICTURES, LEAVES = 8, 3000
SMALLEST_LEAF, LARGEST_LEAF = 16, 1600
# With more contrast, sharp edges excite the first layers twice as much as a photograph does.
LEAF_GREYS, LEAF_TINT = (50, 200), 21
# The levels above it are left for pictures that excite a layer more.
RELU_TOP = 210


def export_int8_detector(exported: Path, out: Path) -> None:
    graph, labels = read_description(exported)
    rng, (_, height, width, _) = np.random.default_rng(0), graph.inputs["images"].opt
    feeds = [{"images": _dead_leaves(rng, width, height)} for _ in range(CALIBRATION_PICTURES)]
    with staged(out) as folder:
        folder.mkdir()
        lowered = replace(graph, path=folder / graph.path.name, precision="int8")
        _fold_normalisation(graph.path, lowered.path)
        model = ir.load(lowered.path)
        # The transformer would save another tenth of the time, but lose several times the accuracy.
        layers = [node for node in model.graph if node.op_type == "Conv"]
        to_int8(model, layers, lowered, feeds, RELU_TOP)
        # Stored as a CPU runs it, which saves rewriting it at every start.
        lowered.path.write_bytes(rewritten(save_edited(model, lowered, "int8")))
        unsigned = replace(lowered, sha256=file_sha256(lowered.path), precision="uint8")
        write_description(unsigned, labels)


def _fold_normalisation(source: Path, folded: Path) -> None:
    """Into the convolutions' weights, so that their maps can stay in int8 from one to the next."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.intra_op_num_threads = str(folded), 1
    onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def _dead_leaves(rng: np.random.Generator, width: int, height: int) -> np.ndarray:
    """Overlapping ellipses of all sizes, which have the edges and contrasts of a photograph."""
    picture = np.full((2 * height, 2 * width, 3), rng.uniform(*LEAF_GREYS), np.uint8)
    for length in rng.uniform(LARGEST_LEAF**-2, SMALLEST_LEAF**-2, LEAVES) ** -0.5:
        centre = rng.uniform(0, picture.shape[1::-1]).tolist()
        leaf = centre, (length, length * rng.uniform(0.1, 1)), rng.uniform(0, 180)
        colour = rng.normal(rng.uniform(*LEAF_GREYS), LEAF_TINT, 3)
        cv2.ellipse(picture, leaf, colour.tolist(), cv2.FILLED)
    return cv2.resize(picture, (width, height), interpolation=cv2.INTER_AREA)[None]
