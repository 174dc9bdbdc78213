"""A stand-in for TensorRT whose engines execute the ONNX graphs on a `fake_cuda.Device`.

It refuses what the documentation forbids: calls out of order, shapes outside the profile, unaligned
or missing addresses, too little scratch memory, and captures of contexts that are new or changed.
"""

import functools
import math
import pickle
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import tensorrt_rtx as real

TYPES = {"tensor(uint8)": real.uint8, "tensor(float)": real.float32}


def library(device, is_wrong=lambda plan: False):
    """The module. `is_wrong` says which engines give wrong numbers; `built` lists all."""
    module = _Module(__name__="tensorrt", __version__="10.3.0", built=[], timings_read=[])
    for name in ("BuilderFlag", "ExecutionContextAllocationStrategy", "ILogger", "nptype"):
        setattr(module, name, getattr(real, name))
    module.NetworkDefinitionCreationFlag = real.NetworkDefinitionCreationFlag
    module.IProgressMonitor, module.OnnxParser = real.IProgressMonitor, OnnxParser
    module.Builder = lambda logger: Builder(module)
    module.Runtime = lambda logger: Runtime(device, is_wrong)
    return module


class _Module(SimpleNamespace):
    __hash__ = object.__hash__


@functools.cache
def _session(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, disabled_optimizers=["NchwcTransformer"])


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network.model = model
        return True

    def parse_from_file(self, model):
        self._network.name = Path(model).stem
        return self.parse(Path(model).read_bytes())


class IOptimizationProfile:
    def __init__(self):
        self._shapes = {}

    def set_shape(self, input, min, opt, max):
        assert all(a <= b <= c for a, b, c in zip(min, opt, max, strict=True))
        self._shapes[input] = min, max


class ITimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return memoryview(self._content)


class IBuilderConfig:
    builder_optimization_level, progress_monitor = 3, None

    def __init__(self):
        self._flags, self._cache = {real.BuilderFlag.TF32}, None

    def clear_flag(self, flag):
        self._flags.discard(flag)

    def add_optimization_profile(self, profile):
        self._profile = profile._shapes

    def create_timing_cache(self, serialized_timing_cache):
        return ITimingCache(serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._cache = cache
        return True


class Builder:
    def __init__(self, module):
        self._module = module

    def create_network(self, flags):
        assert flags == 1 << int(real.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        return SimpleNamespace(name="widened")

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network, config):
        assert not config._flags
        assert config._profile.keys() == {one.name for one in _session(network.model).get_inputs()}
        config.progress_monitor.phase_start("Building [engine]", None, 1)
        assert config.progress_monitor.step_complete("Building [engine]", 0)
        config.progress_monitor.phase_finish("Building [engine]")
        if config._cache:
            self._module.timings_read.append(len(config._cache._content))
            config._cache._content += b"."
        level = config.builder_optimization_level
        self._module.built.append((network.name, level))
        plan = SimpleNamespace(**vars(network), profile=config._profile, level=level)
        return memoryview(pickle.dumps(plan))


class Runtime:
    def __init__(self, device, is_wrong):
        self._device, self._is_wrong = device, is_wrong

    def deserialize_cuda_engine(self, serialized_engine):
        self._device.check("allocation")
        if not serialized_engine.startswith(pickle.PROTO):
            return None
        plan = pickle.loads(serialized_engine)
        return ICudaEngine(self._device, plan, self._is_wrong(plan))


class ICudaEngine:
    def __init__(self, device, plan, is_wrong):
        self._device, self._profile, self._is_wrong = device, plan.profile, is_wrong
        self._session = session = _session(plan.model)
        self._outputs = [tensor.name for tensor in session.get_outputs()]
        self._types = {one.name: one.type for one in session.get_inputs() + session.get_outputs()}
        self._output_shapes = functools.cache(self._infer)

    def get_tensor_dtype(self, name):
        return TYPES[self._types[name]]

    def create_execution_context(self, strategy):
        assert strategy == real.ExecutionContextAllocationStrategy.USER_MANAGED
        self._device.check("allocation")
        return IExecutionContext(self)

    def _dtype(self, name):
        return real.nptype(self.get_tensor_dtype(name))

    def _infer(self, shapes):
        ones = {name: np.ones(shape, self._dtype(name)) for name, shape in shapes}
        results = self._session.run(self._outputs, ones)
        return {name: one.shape for name, one in zip(self._outputs, results, strict=True)}


class IExecutionContext:
    def __init__(self, engine):
        self._engine, self._shapes, self._addresses = engine, {}, {}
        self._sized_for = self._scratch = self._last_run = None

    def set_input_shape(self, name, shape):
        low, high = self._engine._profile[name]
        self._shapes[name] = tuple(shape)
        return all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True))

    def get_tensor_shape(self, name):
        if self._shapes.keys() != self._engine._profile.keys():
            return (-1,)
        return self._engine._output_shapes(tuple(self._shapes.items()))[name]

    def update_device_memory_size_for_shapes(self):
        assert self._shapes.keys() == self._engine._profile.keys()
        self._sized_for = dict(self._shapes)
        return sum(map(math.prod, self._shapes.values()))

    def set_device_memory(self, memory, size):
        assert memory % 256 == 0
        self._scratch = memory, size

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return name in self._engine._types and memory > 0 and memory % 256 == 0

    def execute_async_v3(self, stream_handle):
        engine, device, state = self._engine, self._engine._device, self._state()
        shapes, addresses, (scratch, size) = state
        if addresses.keys() != engine._types.keys() or self._sized_for != shapes:
            return False
        is_captured = device.captured is not None
        if size < self.update_device_memory_size_for_shapes() or (
            is_captured and self._last_run != state
        ):
            return False
        self._last_run = state
        device.counts["enqueue"] += not is_captured

        def tensor(name, shape):
            return device.view(addresses[name], shape, engine._dtype(name))

        def execute():
            assert not is_captured or self._state() == state, "a captured context has changed"
            device.view(scratch, size)[:256] = 0xFF
            inputs = {name: tensor(name, shape) for name, shape in shapes.items()}
            outputs = engine._session.run(engine._outputs, inputs)
            for name, value in zip(engine._outputs, outputs, strict=True):
                assert not any(
                    np.shares_memory(tensor(name, value.shape), i) for i in inputs.values()
                )
                tensor(name, value.shape)[...] = value[..., ::-1] if engine._is_wrong else value

        device.enqueue(execute, stream_handle)
        return True

    def _state(self):
        return dict(self._shapes), dict(self._addresses), self._scratch
