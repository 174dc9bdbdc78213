"""Device memory and one stream on a GPU's primary context, whichever library provides them."""

import ctypes
import importlib.util
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np

from utt_deploy.errors import BackendError, InputError

LIBRARIES = ("cuda-bindings", "pycuda")
DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"


class Gpu(ABC):
    """All methods need `current`. Memory and graphs are given back once nothing refers to them.

    `stream` is not the default one, on which TensorRT would synchronise the whole device.
    """

    library: str
    description: str
    stream: int

    @abstractmethod
    def current(self) -> AbstractContextManager:
        """Lets this thread use the GPU."""

    @abstractmethod
    def allocate(self, size: int) -> "Memory": ...

    @abstractmethod
    def allocate_pinned(self, size: int) -> np.ndarray:
        """Bytes on the host that the GPU copies without the CPU."""

    @abstractmethod
    def upload(self, address: int, pinned: np.ndarray) -> None: ...

    @abstractmethod
    def download(self, pinned: np.ndarray, address: int) -> None: ...

    @abstractmethod
    def synchronise(self) -> None: ...

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A function that replays what `enqueue` puts on the stream, if `can_capture`."""
        raise NotImplementedError

    can_capture = False


class Memory:
    def __init__(self, address: int, size: int) -> None:
        self.address, self.size = address, size


def open_gpu() -> Gpu:
    """With the library that $UTT_CUDA names, or else the first that is installed."""
    library = os.environ.get("UTT_CUDA", "").lower() or LIBRARIES[_has_only_pycuda()]
    if library not in LIBRARIES:
        raise InputError(f"UTT_CUDA must be one of {', '.join(LIBRARIES)}, got {library!r}")
    try:  # This fails far sooner than a library is imported.
        ctypes.CDLL(DRIVER)
    except OSError as error:
        raise BackendError(f"no usable NVIDIA driver ({error})") from error
    if library == "pycuda":
        from utt_deploy.backends.pycuda_gpu import PyCuda

        return PyCuda()
    from utt_deploy.backends.cuda_bindings import CudaBindings

    return CudaBindings()


def _has_only_pycuda() -> bool:
    find = importlib.util.find_spec
    return bool(find("pycuda")) and not (find("cuda") and find("cuda.bindings"))
