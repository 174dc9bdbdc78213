"""Building a TensorRT engine from an ONNX file. With TensorRT-RTX this needs no GPU."""

import functools
import importlib
import importlib.util
from typing import Any

from utt_deploy.bundle import GraphFile
from utt_deploy.errors import BackendError


def import_tensorrt() -> Any:
    """TensorRT or else TensorRT-RTX; they have the same interface."""
    has_only_rtx = importlib.util.find_spec("tensorrt_rtx") and not importlib.util.find_spec(
        "tensorrt"
    )
    return importlib.import_module("tensorrt_rtx" if has_only_rtx else "tensorrt")


@functools.cache
def shared_logger(trt: Any) -> Any:
    """One for the process, since TensorRT ignores a second. It keeps recent `messages`."""

    class Recorder(trt.ILogger):  # type: ignore[misc]
        def __init__(self) -> None:
            trt.ILogger.__init__(self)
            self.messages: list[str] = []

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.WARNING):
                self.messages = [*self.messages[-200:], " ".join(message.split())]

    return Recorder()


def build_engine(trt: Any, graph: GraphFile) -> bytes:
    """A serialised engine for every shape that the graph's inputs may have."""
    logger = shared_logger(trt)
    logger.messages = []
    builder = trt.Builder(logger)
    # Precision is the graph's own. The flag's bit differs between versions 10 and 11.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse_from_file(str(graph.path)):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse {graph.path}: {' '.join(errors.split())}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    profile = builder.create_optimization_profile()
    for name, shapes in graph.inputs.items():
        profile.set_shape(name, shapes.min, shapes.opt, shapes.max)
    config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    # A size baked into the graph draws only this warning, and an engine that fails later.
    if plan is None or any("not self-consistent" in message for message in logger.messages):
        raise BackendError(f"TensorRT cannot build {graph.path}: {'; '.join(logger.messages)}")
    return bytes(plan)
