"""Device memory and one stream, through the CUDA runtime (so on the primary context)."""

import weakref
from typing import Any

import numpy as np
from cuda.bindings import runtime

from utt_deploy.errors import BackendError


def _call(function: Any, *arguments: Any) -> Any:
    """The bindings return a status first; raise on it, and return the value that follows."""
    status, *values = function(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        raise BackendError(f"{function.__name__} failed with {status.name}")
    return values[0] if values else None


class DeviceArray:
    """Device memory that grows to the largest array it has had to hold."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = np.dtype(dtype)
        self.shape: tuple[int, ...] = ()
        self.address = 0
        self._capacity = 0
        self._free: weakref.finalize | None = None

    def resize(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        # TensorRT wants an address even for an empty tensor.
        needed = max(int(np.prod(shape)) * self.dtype.itemsize, 1)
        if needed > self._capacity:
            address = int(_call(runtime.cudaMalloc, needed))
            if self._free:
                self._free()
            self.address, self._capacity = address, needed
            self._free = weakref.finalize(self, runtime.cudaFree, address)


class Stream:
    """A stream of its own: the default one makes TensorRT synchronise the whole device."""

    def __init__(self) -> None:
        try:
            self.device = _call(runtime.cudaGetDevice)
            stream = _call(runtime.cudaStreamCreateWithFlags, runtime.cudaStreamNonBlocking)
        except RuntimeError as error:
            raise BackendError(f"no usable NVIDIA GPU and driver ({error})") from error
        self.handle = int(stream)
        self._uploading: list[np.ndarray] = []
        weakref.finalize(self, runtime.cudaStreamDestroy, self.handle)

    def describe_device(self) -> str:
        device = _call(runtime.cudaGetDeviceProperties, self.device)
        name = device.name.split(b"\0")[0].decode()
        return f"{name} sm{device.major}{device.minor} CUDA {_call(runtime.cudaDriverGetVersion)}"

    def upload(self, array: np.ndarray, target: DeviceArray) -> None:
        array = np.ascontiguousarray(array, target.dtype)
        # CUDA may read the array at any time until the stream is synchronised.
        self._uploading.append(array)
        target.resize(array.shape)
        kind = runtime.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(target.address, array.ctypes.data, array.nbytes, kind)

    def download(self, source: DeviceArray) -> np.ndarray:
        """The array is valid after `synchronise`."""
        array = np.empty(source.shape, source.dtype)
        kind = runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(array.ctypes.data, source.address, array.nbytes, kind)
        return array

    def synchronise(self) -> None:
        _call(runtime.cudaStreamSynchronize, self.handle)
        self._uploading.clear()

    def _copy(self, target: int, source: int, size: int, kind: Any) -> None:
        _call(runtime.cudaMemcpyAsync, target, source, size, kind, self.handle)
