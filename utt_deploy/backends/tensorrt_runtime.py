"""TensorRT: engines are built on first use, checked against reference outputs, and cached."""

import logging
import platform
from typing import Any

import numpy as np

from utt_deploy.backends import engine_check
from utt_deploy.backends.base import Backend, Graph, Job
from utt_deploy.backends.gpu import Gpu, Memory, open_gpu
from utt_deploy.backends.programs import RecordedJob
from utt_deploy.backends.tensorrt_build import (
    BUILD_SETTINGS,
    Form,
    build_engine,
    forms_of,
    import_tensorrt,
    shared_logger,
)
from utt_deploy.backends.tensorrt_runner import Runner
from utt_deploy.bundle import GraphFile
from utt_deploy.errors import BackendError
from utt_deploy.storage import SealedFile, cache_folder, locked, short_hash

log = logging.getLogger(__name__)


class TensorRT(Backend):
    name = "tensorrt"
    device = "cuda"

    def __init__(self) -> None:
        super().__init__()
        # The GPU comes first: without one, creating a runtime can crash the process.
        self.gpu = open_gpu()
        self.trt = trt = import_tensorrt()
        self._runner = Runner(self.gpu)
        with self.gpu.current():
            self._library = Library(trt, self.gpu)
        system = platform.system(), platform.machine(), self.gpu.description
        self._setting = short_hash(trt.__name__, trt.__version__, system, BUILD_SETTINGS)

    def job(self) -> Job:
        return RecordedJob(self._runner.execute)

    def load(self, graph: GraphFile) -> Graph:
        key = short_hash(graph.sha256, graph.inputs, self._setting)
        cached = SealedFile(cache_folder() / "engines" / f"{graph.path.stem}-{key}.engine")
        with locked(cached.path), self._runner.lock, self.gpu.current():
            stored, forms = cached.read(), forms_of(graph)
            # The first byte says which form passed the check.
            engine = self._open(graph, stored[1:]) if stored else None
            if engine is None:
                engine, stored = self._build(graph, forms)
                cached.write(stored)
        if form := stored[0] and forms[stored[0]]:
            log.warning("%s runs %s: the usual engine was wrong on this GPU", graph.path.name, form)
            if form.is_widened:
                self.widened.add(graph.path.stem)
        return engine

    def _build(self, graph: GraphFile, forms: list[Form]) -> tuple["Engine", bytes]:
        """The first form whose engine gives the right outputs."""
        timings = SealedFile(cache_folder() / "engines" / f"timings-{self._setting}")
        inputs, expected = engine_check.reference_call(graph)

        def attempt(index: int) -> tuple[Engine, bytes]:
            form = forms[index]
            log.info("building the TensorRT engine for %s, %s (first use)", graph.path.name, form)
            plan = build_engine(self.trt, graph, form, timings)
            engine = self._open(graph, plan)
            self._library.require(engine is not None, f"load the engine for {graph.path}")
            assert engine
            engine_check.compare(graph, engine.run(inputs), expected)
            return engine, bytes([index]) + plan

        for index in range(len(forms) - 1):
            try:
                return attempt(index)
            except BackendError as error:
                log.warning("%s; trying a safer form", error)
        return attempt(len(forms) - 1)

    def _open(self, graph: GraphFile, plan: bytes) -> "Engine | None":
        engine = self._library.runtime.deserialize_cuda_engine(plan)
        return None if engine is None else Engine(self, self._library, engine, graph)


class Library:
    def __init__(self, trt: Any, gpu: Gpu) -> None:
        self.runtime, self.trt, self.gpu = trt.Runtime(shared_logger(trt)), trt, gpu

    def require(self, succeeded: bool, action: str) -> None:
        """TensorRT reports failure by a return value, and the reason through its logger."""
        if not succeeded:
            reasons = "; ".join(shared_logger(self.trt).messages[-3:])
            raise BackendError(f"TensorRT failed to {action}: {reasons}")


class Engine(Graph):
    """Its own `context` runs the programs that are not captured."""

    def __init__(self, backend: Backend, library: Library, engine: Any, graph: GraphFile) -> None:
        super().__init__(backend, graph.outputs)
        self._engine, self._library = engine, library
        self.dtypes = {
            name: np.dtype(library.trt.nptype(engine.get_tensor_dtype(name)))
            for name in (*graph.inputs, *graph.outputs)
        }
        self.context = self.new_context()

    def new_context(self) -> Any:
        # Left to itself, each context would take the memory of the largest shapes in the profile.
        strategy = self._library.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = self._engine.create_execution_context(strategy)
        self._library.require(context is not None, "create a context")
        return context

    def set_shapes(self, context: Any, shapes: dict[str, tuple[int, ...]]) -> int:
        """Returns the bytes of scratch memory that these shapes need."""
        for name, shape in shapes.items():
            self._library.require(context.set_input_shape(name, shape), f"take {name} as {shape}")
        return context.update_device_memory_size_for_shapes()

    def output_shape(self, name: str) -> tuple[int, ...]:
        shape = tuple(self.context.get_tensor_shape(name))
        self._library.require(min(shape, default=0) >= 0, f"tell the shape of {name} in advance")
        return shape

    def bind(self, context: Any, addresses: dict[str, int], scratch: Memory) -> None:
        context.set_device_memory(scratch.address, scratch.size)
        for name, address in addresses.items():
            self._library.require(context.set_tensor_address(name, address), f"bind {name}")

    def enqueue(self, context: Any) -> None:
        self._library.require(context.execute_async_v3(self._library.gpu.stream), "run")
