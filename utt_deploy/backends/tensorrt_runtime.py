"""TensorRT: engines are built on first use, cached, and run on one CUDA stream."""

import hashlib
import logging
import platform
import weakref
from collections.abc import Collection
from typing import Any

from utt_deploy.backends.base import Backend, Graph
from utt_deploy.backends.cuda import DeviceArray, Stream
from utt_deploy.backends.tensorrt_build import build_engine, import_tensorrt, shared_logger
from utt_deploy.bundle import GraphFile
from utt_deploy.errors import BackendError
from utt_deploy.storage import cache_folder, short_hash, staged

DIGEST_BYTES = hashlib.sha256().digest_size

log = logging.getLogger(__name__)


class TensorRT(Backend):
    name = "tensorrt"
    device = "cuda"

    def __init__(self) -> None:
        # The stream comes first: without a GPU, creating a runtime can crash the process.
        self.stream = Stream()
        self.trt = import_tensorrt()
        self.runtime = self.trt.Runtime(shared_logger(self.trt))

    def load(self, graph: GraphFile) -> Graph:
        engine = self.runtime.deserialize_cuda_engine(self._plan(graph))
        self.require(engine is not None, f"load the engine for {graph.path}")
        return Engine(self, engine, graph)

    def require(self, succeeded: bool, action: str) -> None:
        """TensorRT reports failure by a return value, and the reason through its logger."""
        if not succeeded:
            reasons = "; ".join(shared_logger(self.trt).messages[-3:])
            raise BackendError(f"TensorRT failed to {action}: {reasons}")

    def _plan(self, graph: GraphFile) -> bytes:
        machine = self.stream.describe_device(), platform.system(), platform.machine()
        key = short_hash(
            graph.sha256, graph.inputs, self.trt.__name__, self.trt.__version__, machine
        )
        path = cache_folder() / "engines" / f"{graph.path.stem}-{key}.engine"
        # TensorRT does not notice damage, so each file starts with a checksum of the rest.
        stored = path.read_bytes() if path.exists() else b""
        plan = stored[DIGEST_BYTES:]
        if hashlib.sha256(plan).digest() != stored[:DIGEST_BYTES]:
            log.info("building the TensorRT engine for %s (first use only)", graph.path.name)
            plan = build_engine(self.trt, graph)
            with staged(path) as partial:
                partial.write_bytes(hashlib.sha256(plan).digest() + plan)
        return plan


class Kept:
    """An output on the device. Its memory is used again once nothing refers to it."""

    def __init__(self, array: DeviceArray, spares: list[DeviceArray]) -> None:
        self.array, self.shape = array, array.shape
        weakref.finalize(self, spares.append, array)


class Engine:
    def __init__(self, backend: TensorRT, engine: Any, graph: GraphFile) -> None:
        self.context = engine.create_execution_context()
        backend.require(self.context is not None, f"create a context for {graph.path}")
        # The engine and its runtime have to outlive the context.
        self.engine, self.backend, self.outputs = engine, backend, graph.outputs
        self.buffers = {
            name: DeviceArray(backend.trt.nptype(engine.get_tensor_dtype(name)))
            for name in (*graph.inputs, *graph.outputs)
        }
        self.spares: dict[str, list[DeviceArray]] = {name: [] for name in graph.outputs}

    def run(self, inputs: dict[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        context, stream, require = self.context, self.backend.stream, self.backend.require
        tensors = dict(self.buffers)
        for name, value in inputs.items():
            if isinstance(value, Kept):
                tensors[name] = value.array
            else:
                stream.upload(value, tensors[name])
            require(context.set_input_shape(name, value.shape), f"give {name} shape {value.shape}")
        for name in self.outputs:
            shape = tuple(context.get_tensor_shape(name))
            require(min(shape) >= 0, f"tell the shape of {name} before running")
            if name in keep:
                spares = self.spares[name]
                tensors[name] = spares.pop() if spares else DeviceArray(tensors[name].dtype)
            tensors[name].resize(shape)
        for name, tensor in tensors.items():
            require(context.set_tensor_address(name, tensor.address), f"bind {name}")
        require(context.execute_async_v3(stream.handle), "run")
        results = {
            name: Kept(tensors[name], self.spares[name])
            if name in keep
            else stream.download(tensors[name])
            for name in self.outputs
        }
        stream.synchronise()
        return results
