"""Stand-ins for the CUDA runtime's bindings and for PyCUDA, over one strict device.

Work is queued, and only done when the stream is synchronised. New memory holds garbage.
"""

import ctypes
import threading
from collections import Counter
from types import SimpleNamespace

import numpy as np
from cuda.bindings import runtime

SUCCESS = runtime.cudaError_t.cudaSuccess
STREAM = 77


class Device:
    def __init__(self):
        self.counts = Counter()
        self.uploaded = 0
        self.blocks, self.pinned, self.next_address = {}, {}, 1 << 20
        self.queued, self.captured = [], None
        self.is_current = lambda: True

    def check(self, action=None):
        assert self.is_current(), "this thread has no context"
        assert self.captured is None, f"{action} is not allowed during a capture"
        self.counts[action] += 1

    def allocate(self, size):
        self.check("allocation")
        assert size > 0
        address, self.next_address = self.next_address, self.next_address + (size // 256 + 9) * 256
        self.blocks[address] = np.full(size, 0xFF, np.uint8)
        return address

    def allocate_pinned(self, size):
        self.check("allocation")
        block = np.full(size, 0xFF, np.uint8)
        self.pinned[block.ctypes.data] = block
        return block.ctypes.data

    def view(self, address, shape, dtype=np.uint8, blocks=None):
        """Fails for memory that was freed or never allocated, and past a block's end."""
        blocks = dict(self.blocks if blocks is None else blocks)
        start = max(one for one in blocks if one <= address)
        return np.ndarray(shape, dtype, blocks[start], address - start)

    def copy(self, direction, address, host, size):
        self.check(direction)
        self.uploaded += size * (direction == "upload")

        def copy():
            ends = self.view(address, size), self.view(host, size, blocks=self.pinned)
            np.copyto(*(ends if direction == "upload" else ends[::-1]))

        self.queued.append(copy)

    def enqueue(self, work, stream):
        assert self.is_current() and stream == STREAM
        (self.queued if self.captured is None else self.captured).append(work)

    def synchronise(self):
        self.check("synchronisation")
        while self.queued:
            self.queued.pop(0)()


class Runtime:
    """`cuda.bindings.runtime`."""

    cudaError_t, cudaMemcpyKind = runtime.cudaError_t, runtime.cudaMemcpyKind
    cudaStreamCaptureMode = runtime.cudaStreamCaptureMode
    cudaStreamNonBlocking = runtime.cudaStreamNonBlocking
    cudaHostAllocDefault = runtime.cudaHostAllocDefault

    def __init__(self, device):
        self._device, self._graphs = device, []

    def cudaGetDevice(self):
        return SUCCESS, 0

    def cudaSetDevice(self, device):
        return (SUCCESS,)

    def cudaGetLastError(self):
        return (SUCCESS,)

    def cudaGetDeviceProperties(self, device):
        return SUCCESS, SimpleNamespace(name=b"Fake\0\0", major=8, minor=7)

    def cudaDriverGetVersion(self):
        return SUCCESS, 12060

    def cudaStreamCreateWithFlags(self, flags):
        return SUCCESS, STREAM

    def cudaStreamDestroy(self, stream):
        return (SUCCESS,)

    def cudaMalloc(self, size):
        return SUCCESS, self._device.allocate(size)

    def cudaFree(self, devPtr):
        del self._device.blocks[devPtr]
        return (SUCCESS,)

    def cudaHostAlloc(self, size, flags):
        return SUCCESS, self._device.allocate_pinned(size)

    def cudaFreeHost(self, ptr):
        del self._device.pinned[ptr]
        return (SUCCESS,)

    def cudaMemcpyAsync(self, dst, src, count, kind, stream):
        assert stream == STREAM
        if kind == self.cudaMemcpyKind.cudaMemcpyHostToDevice:
            self._device.copy("upload", dst, src, count)
        else:
            self._device.copy("download", src, dst, count)
        return (SUCCESS,)

    def cudaStreamSynchronize(self, stream):
        self._device.synchronise()
        return (SUCCESS,)

    def cudaStreamBeginCapture(self, stream, mode):
        assert stream == STREAM
        self._device.check("capture")
        self._device.captured = []
        return (SUCCESS,)

    def cudaStreamEndCapture(self, stream):
        graph, self._device.captured = self._device.captured, None
        return SUCCESS, graph

    def cudaGraphInstantiate(self, graph, flags):
        return SUCCESS, list(graph)

    def cudaGraphDestroy(self, graph):
        graph.clear()
        return (SUCCESS,)

    def cudaGraphExecDestroy(self, graphExec):
        graphExec[:] = [None]
        return (SUCCESS,)

    def cudaGraphLaunch(self, graphExec, stream):
        self._device.check("replay")
        for work in graphExec:
            self._device.enqueue(work, stream)
        return (SUCCESS,)


def pycuda_driver(device):
    """`pycuda.driver`, with a stack of contexts for each thread."""
    depths = Counter()
    device.is_current = lambda: depths[threading.get_ident()] > 0

    def push(change=1):
        depths[threading.get_ident()] += change

    class Allocation:
        def __init__(self, size):
            self.address = device.allocate(size)

        def __int__(self):
            return self.address

        def __del__(self):
            if device.is_current():  # Otherwise PyCUDA leaks it.
                del device.blocks[self.address]

    def pagelocked_empty(size, dtype):
        block = (ctypes.c_uint8 * size).from_address(device.allocate_pinned(size))
        return np.frombuffer(block, dtype)

    def copy(direction, address, host, stream):
        assert stream.handle == STREAM and host.flags.c_contiguous
        device.copy(direction, address, host.ctypes.data, host.nbytes)

    return SimpleNamespace(
        depths=depths,
        Error=ArithmeticError,
        init=lambda: None,
        get_driver_version=lambda: 12060,
        Device=lambda index: SimpleNamespace(
            name=lambda: "Fake",
            compute_capability=lambda: (8, 7),
            retain_primary_context=lambda: SimpleNamespace(push=push),
        ),
        Context=SimpleNamespace(pop=lambda: push(-1)),
        Stream=lambda flags: SimpleNamespace(handle=STREAM, synchronize=device.synchronise),
        mem_alloc=Allocation,
        pagelocked_empty=pagelocked_empty,
        memcpy_htod_async=lambda target, host, stream: copy("upload", target, host, stream),
        memcpy_dtoh_async=lambda host, source, stream: copy("download", source, host, stream),
    )
