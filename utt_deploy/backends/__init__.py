"""Choosing a backend. Each library is imported only when it is tried."""

import logging
import os
from typing import Literal, get_args

from utt_deploy.backends.base import Backend, Graph, Job
from utt_deploy.bundle import CROPPER, TRACKING_GRAPHS, Bundle
from utt_deploy.errors import BackendError, InputError, needs_extra

__all__ = ["Backend", "BackendName", "Device", "Graph", "Job", "load_bundle", "open_backend"]

BackendName = Literal["auto", "tensorrt", "onnxruntime", "torch"]
Device = Literal["auto", "cpu", "cuda"]

FASTEST_FIRST = (
    ("tensorrt", "cuda"),
    ("onnxruntime", "cuda"),
    ("onnxruntime", "cpu"),
    ("torch", "cuda"),
    ("torch", "cpu"),
)

log = logging.getLogger(__name__)

# ONNX Runtime would report on each model to its maker. It reads this when it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def open_backend(name: str, device: str, threads: int | None = None) -> Backend:
    """Exactly that backend on that device, or a `BackendError`."""
    if name == "tensorrt":
        with needs_extra("tensorrt", "the tensorrt backend"):
            from utt_deploy.backends.tensorrt_runtime import TensorRT

            return TensorRT()
    if name == "torch":
        with needs_extra("export", "the torch backend"):
            from utt_deploy.backends.pytorch import PyTorch

            return PyTorch(device, threads)
    with needs_extra("gpu" if device == "cuda" else "cpu", "the onnxruntime backend"):
        from utt_deploy.backends.onnx_runtime import OnnxRuntime

        return OnnxRuntime(device, threads)


def load_bundle(
    bundle: Bundle, name: BackendName, device: Device, threads: int | None
) -> tuple[Backend, dict[str, Graph]]:
    """Load the tracking graphs on the fastest backend that works and that the arguments allow."""
    for value, kind in ((name, BackendName), (device, Device)):
        if value not in get_args(kind):
            raise InputError(f"expected one of {', '.join(get_args(kind))}, got {value!r}")
    # PyTorch is the reference: it is slow to import and to run, so it has to be asked for.
    names = ("tensorrt", "onnxruntime") if name == "auto" else (name,)
    choices = [pair for pair in FASTEST_FIRST if pair[0] in names and device in ("auto", pair[1])]
    if not choices:
        raise InputError(f"the {name} backend cannot run on {device}")
    failures = []
    for choice in choices:
        backend = None
        try:
            backend = open_backend(*choice, threads)
            crops = backend.device == "cuda" and CROPPER in bundle.graphs
            graphs = backend.load_bundle(bundle, TRACKING_GRAPHS + (CROPPER,) * crops)
        except BackendError as error:
            failures.append(f"{' on '.join(choice)}: {error}")
            # A missing GPU is ordinary; one that is there and fails is worth a warning.
            is_surprise = backend is not None and choice != choices[-1]
            log.log(logging.WARNING if is_surprise else logging.DEBUG, failures[-1])
        else:
            if (bundle.precision, *choice) == ("fp16", "onnxruntime", "cpu"):
                log.warning("a CPU widens fp16 to fp32 as it goes; an fp32 bundle is faster")
            return backend, graphs
    raise BackendError("; ".join(failures))
