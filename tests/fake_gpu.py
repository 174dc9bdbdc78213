"""Stand-ins for CUDA's memory calls and TensorRT's runtime, which execute the ONNX graphs.

They refuse what the real ones would: unknown addresses, overruns, shapes outside the profile and
unbound tensors. Work is only done when the stream is synchronised.
"""

import ctypes
import pickle
from types import SimpleNamespace

import numpy as np
import onnxruntime
from cuda.bindings import runtime

SUCCESS = runtime.cudaError_t.cudaSuccess
STREAM = 77


class Cuda:
    cudaError_t = runtime.cudaError_t
    cudaMemcpyKind = runtime.cudaMemcpyKind
    cudaStreamNonBlocking = runtime.cudaStreamNonBlocking

    def __init__(self):
        self.memory = {}
        self.last_address = 0
        self.queued = []

    def cudaGetDevice(self):
        return SUCCESS, 0

    def cudaGetDeviceProperties(self, device):
        return SUCCESS, SimpleNamespace(name=b"Fake\0\0", major=8, minor=7)

    def cudaDriverGetVersion(self):
        return SUCCESS, 12060

    def cudaStreamCreateWithFlags(self, flags):
        return SUCCESS, STREAM

    def cudaStreamDestroy(self, stream):
        return (SUCCESS,)

    def cudaMalloc(self, size):
        self.last_address += 256
        self.memory[self.last_address] = np.zeros(size, np.uint8)
        return SUCCESS, self.last_address

    def cudaFree(self, address):
        del self.memory[address]
        return (SUCCESS,)

    def cudaMemcpyAsync(self, target, source, size, kind, stream):
        assert stream == STREAM
        if kind == self.cudaMemcpyKind.cudaMemcpyHostToDevice:
            device = self.view(target, [size], np.uint8)
            self.queued.append(lambda: ctypes.memmove(device.ctypes.data, source, size))
        else:
            device = self.view(source, [size], np.uint8)
            self.queued.append(lambda: ctypes.memmove(target, device.ctypes.data, size))
        return (SUCCESS,)

    def cudaStreamSynchronize(self, stream):
        while self.queued:
            self.queued.pop(0)()
        return (SUCCESS,)

    def view(self, address, shape, dtype):
        return np.ndarray(shape, dtype, self.memory[address])


def build_engine(trt, graph):
    return pickle.dumps(graph)


class Runtime:
    def __init__(self, cuda):
        self._cuda = cuda

    def deserialize_cuda_engine(self, plan):
        return ICudaEngine(self._cuda, pickle.loads(plan))


class ICudaEngine:
    def __init__(self, cuda, graph):
        self._cuda, self._graph = cuda, graph
        self._session = onnxruntime.InferenceSession(graph.path)

    def get_tensor_dtype(self, name):
        tensors = [*self._session.get_inputs(), *self._session.get_outputs()]
        (tensor,) = (tensor for tensor in tensors if tensor.name == name)
        return {"tensor(uint8)": np.uint8, "tensor(float)": np.float32}[tensor.type]

    def create_execution_context(self):
        return IExecutionContext(self)


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._shapes, self._addresses = engine, {}, {}

    def set_input_shape(self, name, shape):
        limits = self._engine._graph.inputs[name]
        self._shapes[name] = shape
        return all(a <= b <= c for a, b, c in zip(limits.min, shape, limits.max, strict=True))

    def get_tensor_shape(self, name):
        engine = self._engine
        if self._shapes.keys() != engine._graph.inputs.keys():
            return (-1,)
        ones = {k: np.ones(shape, engine.get_tensor_dtype(k)) for k, shape in self._shapes.items()}
        return engine._session.run([name], ones)[0].shape

    def set_tensor_address(self, name, address):
        self._addresses[name] = address
        return address in self._engine._cuda.memory

    def execute_async_v3(self, stream):
        engine = self._engine
        graph, cuda = engine._graph, engine._cuda

        def tensor(name, shape):
            return cuda.view(self._addresses[name], shape, engine.get_tensor_dtype(name))

        def execute():
            inputs = {name: tensor(name, shape) for name, shape in self._shapes.items()}
            outputs = engine._session.run(graph.outputs, inputs)
            for name, value in zip(graph.outputs, outputs, strict=True):
                tensor(name, value.shape)[...] = value

        cuda.queued.append(execute)
        return stream == STREAM and self._addresses.keys() == {*graph.inputs, *graph.outputs}
