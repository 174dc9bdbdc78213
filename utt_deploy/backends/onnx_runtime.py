"""ONNX Runtime, on the CPU or on CUDA."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

from utt_deploy.backends.base import Backend, Graph, Job, Resident, Tensors
from utt_deploy.bundle import GraphFile
from utt_deploy.errors import BackendError, first_line

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
MAX_DEFAULT_THREADS = 8


class OnnxRuntime(Backend):
    name = "onnxruntime"

    def __init__(self, device: str, threads: int | None) -> None:
        super().__init__()
        self.device = device
        # Left to itself, ONNX Runtime pins threads to cores that a container may not have.
        self.threads = threads or min(cv2.getNumberOfCPUs(), MAX_DEFAULT_THREADS)
        if PROVIDERS[device] not in onnxruntime.get_available_providers():
            raise BackendError("this ONNX Runtime has no CUDA provider; install the 'gpu' extra")

    def load(self, graph: GraphFile) -> Graph:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = self.threads
        # Every graph has its own threads, which would spin while the next graph wants the cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        source: Path | bytes = graph.path
        if self.device == "cpu" and (graph.precision == "int8" or graph.sums_rows):
            # Imported late, since the onnx package is slow to import.
            from utt_deploy.backends.cpu_rewrites import rewritten

            source = rewritten(graph)
        # The first is slower on a CPU than its parts; the second can crash on an fp16 graph.
        unwanted = ["SkipLayerNormFusion"] * (self.device == "cpu")
        unwanted += ["NchwcTransformer"] * (graph.precision == "fp16")
        # This one would move a ResNet's first pooling into int8, where it is five times slower.
        unwanted += ["QDQPropagationTransformer"] * (self.device == "cpu")
        try:
            return Session(self, self._start(source, options, unwanted), graph.outputs)
        except BackendError:
            raise
        except Exception as error:  # Its errors share no base class.
            raise BackendError(f"cannot load {graph.path}: {first_line(error)}") from error

    def job(self) -> Job:
        return CudaJob() if self.device == "cuda" else CpuJob()

    def check_device(self) -> None:
        from onnx.parser import parse_model

        text = (
            '<ir_version: 8, opset_import: ["": 18]> g (float[1] x) => (float[1] y) {y = Relu(x)}'
        )
        try:
            self._start(parse_model(text).SerializeToString(), onnxruntime.SessionOptions(), [])
        except Exception as error:
            raise BackendError(first_line(error)) from error

    def _start(self, source: Path | bytes, options: Any, unwanted: list[str]) -> Any:
        provider = PROVIDERS[self.device]
        # TF32 is on by default, and is not the fp32 that the bundle promises.
        settings = {"use_tf32": "0"} if self.device == "cuda" else {}
        session = onnxruntime.InferenceSession(
            source,
            options,
            [(provider, settings)],
            enable_fallback=False,
            disabled_optimizers=unwanted,
        )
        # Without a working GPU it only logs, and then runs on the CPU.
        if session.get_providers()[0] != provider:
            raise BackendError("ONNX Runtime could not start CUDA")
        return session


class Session(Graph):
    def __init__(self, backend: Backend, session: Any, outputs: list[str]) -> None:
        super().__init__(backend, outputs)
        self.session = session


class CpuJob(Job):
    def call(self, graph: Session, inputs: Tensors, *, keep: bool = False) -> Tensors:
        return dict(zip(graph.outputs, graph.session.run(graph.outputs, inputs), strict=True))

    def finish(self, wanted: list[Tensors]) -> list[dict[str, np.ndarray]]:
        return wanted


class CudaJob(Job):
    """Every output is bound to the GPU, in ONNX Runtime's own pool of memory."""

    device = "cuda"

    def call(self, graph: Session, inputs: Tensors, *, keep: bool = False) -> Tensors:
        binding = graph.session.io_binding()
        for name, value in inputs.items():
            if isinstance(value, np.ndarray):
                binding.bind_cpu_input(name, value)
            else:
                binding.bind_ortvalue_input(name, self._on_device(value))
        for name in graph.outputs:
            binding.bind_output(name, self.device)
        graph.session.run_with_iobinding(binding)
        return dict(zip(graph.outputs, binding.get_outputs(), strict=True))

    def finish(self, wanted: list[Tensors]) -> list[dict[str, np.ndarray]]:
        return [{name: value.numpy().copy() for name, value in one.items()} for one in wanted]

    def _on_device(self, value: Any) -> Any:
        if not isinstance(value, Resident):
            return value
        if value.copy is None:
            value.copy = onnxruntime.OrtValue.ortvalue_from_numpy(value.array, self.device)
        return value.copy
