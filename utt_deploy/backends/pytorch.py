"""PyTorch on the weights stored in a bundle: the reference. On a GPU it replays CUDA graphs."""

import logging
import threading
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from utt_deploy.backends import open_backend
from utt_deploy.backends.base import Backend, Graph, Job, Resident
from utt_deploy.backends.programs import Captures, Program, RecordedJob
from utt_deploy.bundle import WEIGHTS, Bundle, GraphFile
from utt_deploy.errors import BackendError, InputError
from utt_deploy.model.checkpoint import load_model
from utt_deploy.model.graphs import NetworkPart, split_network
from utt_deploy.model.half import to_half

log = logging.getLogger(__name__)


class Capture(NamedTuple):
    """A CUDA graph, and the tensors that it reads and writes."""

    graph: Any
    inputs: dict[int, Tensor]
    results: list[Tensor]


class EagerGraph(Graph):
    def __init__(self, backend: Backend, part: NetworkPart) -> None:
        super().__init__(backend, part.outputs)
        self.part = part


class PyTorch(Backend):
    name = "torch"

    def __init__(self, device: str, threads: int | None) -> None:
        super().__init__()
        if device == "cuda" and not torch.cuda.is_available():
            raise BackendError("PyTorch finds no CUDA device")
        self.device, self.threads = device, threads
        self._parts: dict[str, NetworkPart] = {}
        self._captures, self._lock = Captures[Capture](), threading.Lock()
        # Captures take turns, so they share their working memory.
        self._pool = torch.cuda.graph_pool_handle() if device == "cuda" else None
        if threads:
            torch.set_num_threads(threads)

    @property
    def onnx_device(self) -> str:
        return "cpu"

    def load(self, graph: GraphFile) -> Graph:
        log.info("PyTorch cannot run ONNX, so the detector runs with onnxruntime on cpu")
        return open_backend("onnxruntime", self.onnx_device, self.threads).load(graph)

    def load_bundle(self, bundle: Bundle, names: Iterable[str]) -> dict[str, Graph]:
        if bundle.precision == "int8":
            raise InputError("the torch backend runs only fp32 and fp16 bundles, not int8")
        if not self._parts:
            network = load_model(bundle.folder / WEIGHTS).to(self.device)
            self._parts = split_network(to_half(network) if bundle.precision == "fp16" else network)
        return {name: EagerGraph(self, self._parts[name]) for name in names}

    def job(self) -> Job:
        return RecordedJob(self._execute)

    def _execute(self, program: Program, feeds: dict[int, Any]) -> tuple[list, list]:
        # cuDNN uses TF32 by default, which is not the fp32 that the bundle promises.
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        with self._lock, torch.inference_mode(), exact:
            inputs = {number: self._upload(value) for number, value in feeds.items()}
            if capture := self._captures.get(program):
                for number, tensor in inputs.items():
                    capture.inputs[number].copy_(tensor)
                capture.graph.replay()
                results = capture.results
            else:
                results = _run(program, inputs)
                if self._pool and self._captures.is_due(program):
                    self._capture(program, {n: tensor.clone() for n, tensor in inputs.items()})
            count = len(program.wanted)
            kept = [tensor.clone() if capture else tensor for tensor in results[count:]]
            return _download(results[:count]), kept

    def _capture(self, program: Program, inputs: dict[int, Tensor]) -> None:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._pool, capture_error_mode="thread_local"):
            results = _run(program, inputs)
        self._captures.add(program, Capture(graph, inputs, results))

    def _upload(self, value: np.ndarray | Resident | Tensor) -> Tensor:
        if isinstance(value, Resident):
            value.copy = self._upload(value.array) if value.copy is None else value.copy
            return value.copy
        if isinstance(value, Tensor):
            return value
        # PyTorch keeps pinned blocks for use again.
        staged = torch.empty(value.shape, dtype=_dtype(value), pin_memory=self.device == "cuda")
        staged.numpy()[...] = value
        return staged.to(self.device, non_blocking=True)


def _dtype(array: np.ndarray) -> torch.dtype:
    return torch.uint8 if array.dtype == np.uint8 else torch.float32


def _run(program: Program, inputs: dict[int, Tensor]) -> list[Tensor]:
    tensors = dict(inputs)
    for graph, reads, writes in program.calls:
        results = graph.part(**{name: tensors[number] for name, number in reads})
        tensors |= {number: one for (_, number), one in zip(writes, results, strict=True)}
    return [tensors[number] for number in program.wanted + program.kept]


def _download(tensors: list[Tensor]) -> list[np.ndarray]:
    """In one copy."""
    if not tensors:
        return []
    parts = torch.cat([one.flatten() for one in tensors]).cpu().split([t.numel() for t in tensors])
    return [part.view(one.shape).numpy() for part, one in zip(parts, tensors, strict=True)]
