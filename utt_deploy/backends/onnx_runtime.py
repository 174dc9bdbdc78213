"""ONNX Runtime, on the CPU or on CUDA."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

from utt_deploy.backends.base import Backend, Graph
from utt_deploy.bundle import GraphFile
from utt_deploy.errors import BackendError, first_line

PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}
MAX_DEFAULT_THREADS = 8


class OnnxRuntime(Backend):
    name = "onnxruntime"

    def __init__(self, device: str, threads: int | None) -> None:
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
        provider = PROVIDERS[self.device]
        # TF32 is on by default, and is not the fp32 that the bundle promises.
        settings = {"use_tf32": "0"} if self.device == "cuda" else {}
        source: Path | bytes = graph.path
        if self.device == "cpu" and (graph.precision == "int8" or graph.sums_rows):
            # Imported late, since the onnx package is slow to import.
            from utt_deploy.backends.cpu_rewrites import rewritten

            source = rewritten(graph)
        # The first is slower on a CPU than its parts; the second can crash on an fp16 graph.
        unwanted = ["SkipLayerNormFusion"] * (self.device == "cpu")
        unwanted += ["NchwcTransformer"] * (graph.precision == "fp16")
        try:
            session = onnxruntime.InferenceSession(
                source,
                options,
                [(provider, settings)],
                enable_fallback=False,
                disabled_optimizers=unwanted,
            )
        except Exception as error:  # Its errors share no base class.
            raise BackendError(f"cannot load {graph.path}: {first_line(error)}") from error
        # Without a working GPU it only logs, and then runs on the CPU.
        if session.get_providers()[0] != provider:
            raise BackendError("ONNX Runtime could not start CUDA")
        return (CudaGraph if self.device == "cuda" else CpuGraph)(session, graph.outputs)


class CpuGraph:
    def __init__(self, session: onnxruntime.InferenceSession, outputs: list[str]) -> None:
        self.session, self.outputs = session, outputs

    def run(self, inputs: dict[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        return dict(zip(self.outputs, self.session.run(self.outputs, inputs), strict=True))


class CudaGraph(CpuGraph):
    def run(self, inputs: dict[str, Any], keep: Collection[str] = ()) -> dict[str, Any]:
        binding = self.session.io_binding()
        for name, value in inputs.items():
            if isinstance(value, np.ndarray):
                binding.bind_cpu_input(name, value)
            else:
                binding.bind_ortvalue_input(name, value)
        for name in self.outputs:
            binding.bind_output(name, "cuda" if name in keep else "cpu")
        self.session.run_with_iobinding(binding)
        values = zip(self.outputs, binding.get_outputs(), strict=True)
        return {name: value if name in keep else value.numpy().copy() for name, value in values}
