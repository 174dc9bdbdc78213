"""Writing one module as an ONNX file, and comparing that file with the module."""

import contextlib
import io
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript.optimizer import optimize

from utt_deploy.errors import BackendError

# From opset 20, some TensorRT releases silently sample GridSample with nearest neighbours.
OPSET = 18


def write_onnx(
    module: torch.nn.Module,
    example: dict[str, torch.Tensor],
    dynamic_axes: dict[str, dict[int, Any]],
    outputs: Sequence[str],
    path: Path,
) -> onnx.ModelProto:
    # The tracer handles each weight that a module owns, used or not. This one owns none.
    caller = torch.nn.Module().eval()
    caller.forward = module.forward
    with torch.no_grad(), _quiet_exporter():
        program = torch.onnx.export(
            caller,
            tuple(example.values()),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_shapes=tuple(dynamic_axes[name] for name in example),
            opset_version=OPSET,
            dynamo=True,
            optimize=False,
            verbose=False,
        )
        if program is None:
            raise BackendError("PyTorch's exporter returned no graph")
        # By default only small constants are folded, and a slice of a weight has to be one.
        optimize(program.model, input_size_limit=sys.maxsize, output_size_limit=sys.maxsize)
    model = program.model_proto
    # The exporter records stack traces, which would carry this machine's paths into the bundle.
    graph = model.graph
    for item in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        item.ClearField("metadata_props")
    onnx.save(model, path)
    return model


def check_close(name: str, actual: np.ndarray, expected: np.ndarray, tolerance: float) -> float:
    """The largest difference, which must be within the tolerance."""
    if actual.shape != expected.shape:
        raise BackendError(
            f"export check failed: {name} has shape {actual.shape}, not {expected.shape}"
        )
    difference = float(np.abs(np.subtract(actual, expected, dtype=np.float32)).max())
    if not difference <= tolerance:
        raise BackendError(
            f"export check failed: {name} differs from PyTorch by {difference:.3g}, "
            f"more than {tolerance}"
        )
    return difference


@contextlib.contextmanager
def _quiet_exporter() -> Iterator[None]:
    """The exporter prints notes meant for its own developers; its failures still raise."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
