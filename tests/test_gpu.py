"""Real GPUs. A backend that the machine lacks is skipped, unless $UTT_REQUIRE_GPU asks for it.

That variable is 1, for at least one backend, or a list such as tensorrt,torch.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scene import unified_run

from utt_deploy import BackendError, Model
from utt_deploy.backends import open_backend
from utt_deploy.backends.gpu import LIBRARIES, open_gpu

BACKENDS = ["tensorrt", "pycuda", "onnxruntime", "torch"]
REQUIRED = os.environ.get("UTT_REQUIRE_GPU", "").lower().replace(",", " ").split()
PIXELS = {"fp32": 0.2, "fp16": 1, "int8": 3}


def choose(name, monkeypatch):
    """The backend's name for `Model`, or why it cannot run."""
    monkeypatch.setenv("UTT_CUDA", "pycuda" if name == "pycuda" else "cuda-bindings")
    name = name.replace("pycuda", "tensorrt")
    try:
        open_backend(name, "cuda").check_device()
    except BackendError as error:
        return error
    return name


@pytest.fixture(params=BACKENDS)
def backend(request, monkeypatch):
    chosen = choose(request.param, monkeypatch)
    if isinstance(chosen, BackendError):
        (pytest.fail if request.param in REQUIRED else pytest.skip)(str(chosen))
    return chosen


@pytest.mark.skipif(REQUIRED in ([], ["0"]), reason="no GPU is required")
def test_some_backend_has_a_gpu(monkeypatch):
    assert set(REQUIRED) <= {"1", *BACKENDS}
    reasons = [choose(name, monkeypatch) for name in BACKENDS]
    assert not all(isinstance(one, BackendError) for one in reasons), reasons


def check_against_the_cpu(cpu, backend):
    on_gpu = Model(cpu.bundle.folder, backend=backend, device="cuda")
    # Later runs replay what the first ones captured.
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(unified_run, [on_gpu] * 6))
    np.testing.assert_allclose(runs, [unified_run(cpu)] * 6, atol=PIXELS[cpu.precision])
    assert on_gpu.precision == cpu.precision


def test_fp32(backend, model):
    check_against_the_cpu(model, backend)


def test_lower_precision(backend, lowered):
    if (backend, lowered.precision) == ("torch", "int8"):
        pytest.skip("PyTorch runs no int8 bundle")
    check_against_the_cpu(lowered, backend)


@pytest.mark.parametrize("library", LIBRARIES)
def test_memory_and_captures_of_a_cuda_library(library, monkeypatch):
    """All that TensorRT's runner asks of CUDA, which can be checked without TensorRT."""
    monkeypatch.setenv("UTT_CUDA", library)
    try:
        gpu = open_gpu()
    except (BackendError, ImportError) as error:
        pytest.skip(str(error))

    def round_trips(size):
        with gpu.current():
            memory, sent, back = gpu.allocate(size), *map(gpu.allocate_pinned, [size] * 2)

            def enqueue():
                gpu.upload(memory.address, sent)
                gpu.download(back, memory.address)

            replay = gpu.capture(enqueue) if gpu.can_capture else enqueue
            for seed, launch in enumerate([enqueue, replay, replay]):
                sent[:] = np.random.default_rng(seed).integers(0, 256, size)
                launch()
                gpu.synchronise()
                np.testing.assert_array_equal(back, sent)

    with ThreadPoolExecutor(1) as pool:  # Not the thread that opened it.
        list(pool.map(round_trips, [1, 1920 * 1080 * 3]))
