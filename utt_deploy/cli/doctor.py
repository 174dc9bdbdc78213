"""Show which GPU and libraries this machine has, and why a backend is unavailable."""

import argparse
import importlib.metadata
import platform
from collections.abc import Callable, Sequence

from utt_deploy.backends import FASTEST_FIRST, Backend, open_backend
from utt_deploy.backends.gpu import open_gpu
from utt_deploy.backends.tensorrt_build import import_tensorrt
from utt_deploy.cli.command import Parser, run
from utt_deploy.errors import BackendError, first_line
from utt_deploy.storage import cache_folder


def main(argv: Sequence[str] | None = None) -> int:
    return run(Parser(prog="utt-doctor", description=__doc__), _report, argv)


def _report(_: argparse.Namespace) -> None:
    system = f"{platform.system()} {platform.machine()}, Python {platform.python_version()}"
    _show("utt-deploy", lambda: f"{importlib.metadata.version('utt-deploy')} on {system}")
    _show("cache", cache_folder)
    _show("GPU", lambda: f"{(gpu := open_gpu()).description}, through {gpu.library}")
    _show("TensorRT", lambda: f"{(trt := import_tensorrt()).__name__} {trt.__version__}")
    _show("ONNX Runtime", _onnx_runtime)
    _show("PyTorch", lambda: importlib.metadata.version("torch"))
    print()
    for name, device in FASTEST_FIRST:
        _show(f"{name} on {device}", lambda: _started(open_backend(name, device)))  # noqa: B023


def _show(title: str, find: Callable[[], object]) -> None:
    try:
        found = find()
    except (BackendError, ImportError, OSError) as error:
        found = f"unavailable: {first_line(error)}"
    print(f"{title:20} {found}")


def _onnx_runtime() -> str:
    import onnxruntime

    return (
        f"{onnxruntime.__version__}, built with {', '.join(onnxruntime.get_available_providers())}"
    )


def _started(backend: Backend) -> str:
    backend.check_device()
    return "available"
