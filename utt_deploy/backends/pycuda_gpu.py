"""A GPU through PyCUDA, which has no CUDA graphs."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from pycuda import driver

from utt_deploy.backends.gpu import Gpu, Memory
from utt_deploy.errors import BackendError

NON_BLOCKING = 1


@contextmanager
def _pushed(context: Any) -> Iterator[None]:
    """A context that is left on a thread's stack aborts the process at exit."""
    context.push()
    try:
        yield
    except driver.Error as error:
        raise BackendError(f"CUDA failed: {error}") from error
    finally:
        driver.Context.pop()


def _drop(context: Any, held: list) -> None:
    # PyCUDA frees an object with its last reference, but on another thread only if this is pushed.
    with _pushed(context):
        held.clear()


class PyCuda(Gpu):
    library = "pycuda"

    def __init__(self) -> None:
        try:
            driver.init()
            device = driver.Device(0)
            # pycuda.autoinit would make a private context, whose handles PyTorch cannot use.
            self._context = device.retain_primary_context()
        except driver.Error as error:
            raise BackendError(f"no usable NVIDIA GPU and driver ({error})") from error
        with self.current():
            self._streams = self._held_for(self, driver.Stream(NON_BLOCKING))
        self.stream = self._streams[0].handle
        (major, minor), version = device.compute_capability(), driver.get_driver_version()
        self.description = f"{device.name()}, sm{major}{minor}, driver for CUDA {version}"

    def current(self) -> Any:
        return _pushed(self._context)

    def allocate(self, size: int) -> Memory:
        allocation = driver.mem_alloc(size)
        memory = Memory(int(allocation), size)
        self._held_for(memory, allocation)
        return memory

    def allocate_pinned(self, size: int) -> np.ndarray:
        pinned = driver.pagelocked_empty(size, np.uint8)
        view = pinned[:]
        self._held_for(view, pinned)
        return view

    def upload(self, address: int, pinned: np.ndarray) -> None:
        driver.memcpy_htod_async(address, pinned, self._streams[0])

    def download(self, pinned: np.ndarray, address: int) -> None:
        driver.memcpy_dtoh_async(pinned, address, self._streams[0])

    def synchronise(self) -> None:
        self._streams[0].synchronize()

    def _held_for(self, owner: object, resource: object) -> list:
        held = [resource]
        weakref.finalize(owner, _drop, self._context, held).atexit = False
        return held
