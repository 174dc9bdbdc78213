"""Eager PyTorch on the weights stored in a bundle: the reference for the other backends."""

import logging
from collections.abc import Collection, Iterable
from typing import Any

import torch

from utt_deploy.backends import open_backend
from utt_deploy.backends.base import Backend, Graph
from utt_deploy.bundle import WEIGHTS, Bundle, GraphFile
from utt_deploy.errors import BackendError, InputError
from utt_deploy.model.checkpoint import load_model
from utt_deploy.model.graphs import NetworkPart, split_network

log = logging.getLogger(__name__)


class PyTorch(Backend):
    name = "torch"

    def __init__(self, device: str, threads: int | None) -> None:
        if device == "cuda" and not torch.cuda.is_available():
            raise BackendError("PyTorch finds no CUDA device")
        self.device, self.threads = device, threads
        self._parts: dict[str, NetworkPart] = {}
        if threads:
            torch.set_num_threads(threads)

    def load(self, graph: GraphFile) -> Graph:
        log.info("PyTorch cannot run ONNX, so the detector runs with onnxruntime on cpu")
        return open_backend("onnxruntime", "cpu", self.threads).load(graph)

    def load_bundle(self, bundle: Bundle, names: Iterable[str]) -> dict[str, Graph]:
        if bundle.precision != "fp32":
            raise InputError(f"the torch backend runs only fp32 bundles, not {bundle.precision}")
        if not self._parts:
            self._parts = split_network(load_model(bundle.folder / WEIGHTS).to(self.device))
        return {name: EagerGraph(self._parts[name], self.device) for name in names}


class EagerGraph:
    def __init__(self, part: NetworkPart, device: str) -> None:
        self.part, self.device = part, device

    def run(self, inputs: dict[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        tensors = {name: torch.as_tensor(v, device=self.device) for name, v in inputs.items()}
        # cuDNN uses TF32 by default, which is not the fp32 that the bundle promises.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            values = zip(self.part.outputs, self.part(**tensors), strict=True)
        return {name: value if name in keep else value.cpu().numpy() for name, value in values}
