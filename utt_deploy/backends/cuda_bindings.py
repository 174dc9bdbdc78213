"""A GPU through NVIDIA's bindings of the CUDA runtime, which always uses the primary context."""

import ctypes
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from cuda.bindings import runtime

from utt_deploy.backends.gpu import Gpu, Memory
from utt_deploy.errors import BackendError


def _call(function: Any, *arguments: Any) -> Any:
    """The bindings return a status first; raise on it, and return the value that follows."""
    status, *values = function(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        runtime.cudaGetLastError()  # Or TensorRT would take it for an error of its own.
        raise BackendError(f"{function.__name__} failed with {status.name}")
    return values[0] if values else None


def _release(owner: object, function: Any, handle: Any) -> None:
    # At exit the driver takes everything back, and TensorRT may still refer to it until then.
    weakref.finalize(owner, function, handle).atexit = False


class CudaBindings(Gpu):
    library, can_capture = "cuda-bindings", True

    def __init__(self) -> None:
        try:
            self._device = _call(runtime.cudaGetDevice)
            self.stream = int(
                _call(runtime.cudaStreamCreateWithFlags, runtime.cudaStreamNonBlocking)
            )
        except RuntimeError as error:
            raise BackendError(f"no usable NVIDIA GPU and driver ({error})") from error
        _release(self, runtime.cudaStreamDestroy, self.stream)
        device = _call(runtime.cudaGetDeviceProperties, self._device)
        name, driver = device.name.split(b"\0")[0].decode(), _call(runtime.cudaDriverGetVersion)
        self.description = f"{name}, sm{device.major}{device.minor}, driver for CUDA {driver}"

    @contextmanager
    def current(self) -> Iterator[None]:
        before = _call(runtime.cudaGetDevice)
        _call(runtime.cudaSetDevice, self._device)
        try:
            yield
        finally:
            if before != self._device:
                runtime.cudaSetDevice(before)

    def allocate(self, size: int) -> Memory:
        memory = Memory(int(_call(runtime.cudaMalloc, size)), size)
        _release(memory, runtime.cudaFree, memory.address)
        return memory

    def allocate_pinned(self, size: int) -> np.ndarray:
        address = int(_call(runtime.cudaHostAlloc, size, runtime.cudaHostAllocDefault))
        block = (ctypes.c_uint8 * size).from_address(address)
        _release(block, runtime.cudaFreeHost, address)
        return np.frombuffer(memoryview(block), np.uint8)

    def upload(self, address: int, pinned: np.ndarray) -> None:
        kind = runtime.cudaMemcpyKind.cudaMemcpyHostToDevice
        _call(runtime.cudaMemcpyAsync, address, pinned.ctypes.data, pinned.size, kind, self.stream)

    def download(self, pinned: np.ndarray, address: int) -> None:
        kind = runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost
        _call(runtime.cudaMemcpyAsync, pinned.ctypes.data, address, pinned.size, kind, self.stream)

    def synchronise(self) -> None:
        _call(runtime.cudaStreamSynchronize, self.stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        # In the global mode, an allocation on any other thread would spoil the capture.
        mode = runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _call(runtime.cudaStreamBeginCapture, self.stream, mode)
        try:
            enqueue()
        finally:
            graph = _call(runtime.cudaStreamEndCapture, self.stream)
        try:
            executable = _call(runtime.cudaGraphInstantiate, graph, 0)
        finally:
            runtime.cudaGraphDestroy(graph)

        def replay() -> None:
            _call(runtime.cudaGraphLaunch, executable, self.stream)

        _release(replay, runtime.cudaGraphExecDestroy, executable)
        return replay
