"""Building a TensorRT engine from an ONNX file. With TensorRT-RTX this needs no GPU."""

import functools
import importlib
import importlib.util
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

from utt_deploy.bundle import GraphFile
from utt_deploy.errors import BackendError
from utt_deploy.storage import SealedFile

# Part of the key of a cached engine. Change it with any setting of the builder.
BUILD_SETTINGS = "strongly typed, no TF32"


class Form(NamedTuple):
    is_widened: bool = False
    is_tuned: bool = True

    def __str__(self) -> str:
        changes = ["in fp32"] * self.is_widened + ["without tuning"] * (not self.is_tuned)
        return " and ".join(changes) or "as stored"


AS_STORED = Form()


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


def forms_of(graph: GraphFile) -> list[Form]:
    """From the fastest to the safest."""
    is_narrow = graph.precision != "fp32"
    return [AS_STORED, *[Form(is_widened=True)] * is_narrow, Form(is_narrow, is_tuned=False)]


def build_engine(
    trt: Any, graph: GraphFile, form: Form = AS_STORED, timings: SealedFile | None = None
) -> bytes:
    """A serialised engine for every shape that the graph's inputs may have."""
    logger = shared_logger(trt)
    logger.messages = []
    builder = trt.Builder(logger)
    # Precision is the graph's own. The flag's bit differs between versions 10 and 11.
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if form.is_widened:
        from utt_deploy.backends.widening import widened

        is_parsed = parser.parse(source := widened(graph.path))  # noqa: F841 (It must stay alive.)
    else:
        is_parsed = parser.parse_from_file(str(graph.path))
    if not is_parsed:
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise BackendError(f"TensorRT cannot parse {graph.path}: {' '.join(errors.split())}")
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)
    if not form.is_tuned:
        config.builder_optimization_level = 0
    profile = builder.create_optimization_profile()
    for name, shapes in graph.inputs.items():
        profile.set_shape(name, shapes.min, shapes.opt, shapes.max)
    config.add_optimization_profile(profile)
    # TensorRT-RTX times nothing while it builds, and has no use for the cache.
    cache = None
    if timings and form.is_tuned and trt.__name__ != "tensorrt_rtx":
        cache = config.create_timing_cache(timings.read())
        if cache is None or not config.set_timing_cache(cache, False):
            config.set_timing_cache(cache := config.create_timing_cache(b""), False)
    with _progress(trt) as monitor:
        config.progress_monitor = monitor
        plan = builder.build_serialized_network(network, config)
    # A size baked into the graph draws only this warning, and an engine that fails later.
    if plan is None or any("not self-consistent" in message for message in logger.messages):
        raise BackendError(f"TensorRT cannot build {graph.path}: {'; '.join(logger.messages)}")
    if timings and cache is not None:
        timings.write(bytes(cache.serialize()))
    return bytes(plan)


@contextmanager
def _progress(trt: Any) -> Iterator[Any]:
    """Bars for the builder's phases, on a terminal. Ctrl-C stops it at its next step."""
    console, tasks, stop = Console(stderr=True), {}, threading.Event()
    bars = Progress(console=console, transient=True, disable=not console.is_terminal)

    class Monitor(trt.IProgressMonitor):  # type: ignore[misc]
        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            tasks[name] = bars.add_task(escape(name), total=steps)

        def step_complete(self, name: str, step: int) -> bool:
            if name in tasks:
                bars.update(tasks[name], completed=step + 1)
            return not stop.is_set()

        def phase_finish(self, name: str) -> None:
            if name in tasks:
                bars.remove_task(tasks.pop(name))

    # The builder would swallow an exception from one of these callbacks.
    is_main = threading.current_thread() is threading.main_thread()
    before = is_main and signal.signal(signal.SIGINT, lambda *_: stop.set())
    try:
        with bars:
            yield Monitor()
    finally:
        if is_main:
            signal.signal(signal.SIGINT, before)  # type: ignore[arg-type]
    if stop.is_set():
        signal.raise_signal(signal.SIGINT)
