import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from scene import unified_run
from torch.utils._python_dispatch import TorchDispatchMode

from utt_deploy import BackendError, InputError, Model
from utt_deploy.backends import onnx_runtime
from utt_deploy.backends.tensorrt_build import build_engine
from utt_deploy.bundle import CROPPER, REFINER, SEARCH_GRAPHS, TRACKING_GRAPHS, ShapeRange
from utt_deploy.cli import doctor
from utt_deploy.export.shapes import BYTE_INPUTS, GraphShapes
from utt_deploy.model.checkpoint import build_model
from utt_deploy.model.config import PRESETS, SearchConfig
from utt_deploy.model.graphs import split_network

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def test_pytorch_gives_the_same_tracks(model):
    eager = Model(backend="torch", device="cpu")
    # The flow works on whole grey levels, which magnifies the last digits of a box.
    np.testing.assert_allclose(unified_run(eager), unified_run(model), atol=0.05)


@pytest.mark.parametrize("name", [*TRACKING_GRAPHS, *SEARCH_GRAPHS, REFINER, CROPPER])
def test_tensorrt_builds_each_graph_with_its_dynamic_profile(model, trt, name):
    graph = model.bundle.graphs[name]
    assert any(shapes.min != shapes.max for shapes in graph.inputs.values())
    assert len(build_engine(trt, graph)) > 1000


def test_tensorrt_refuses_a_graph_with_n_baked_in(model, trt):
    text = """<ir_version: 9, opset_import: ["": 18]>
        baked (float[N, 4] boxes) => (float[64] flat) <int64[1] size = {64}> {
            flat = Reshape(boxes, size)
        }"""
    onnx.save(onnx.parser.parse_model(text), "baked.onnx")
    shapes = {"boxes": ShapeRange([1, 4], [16, 4], [128, 4])}
    graph = replace(model.bundle.graphs["decoder"], path=Path("baked.onnx"), inputs=shapes)
    with pytest.raises(BackendError, match="not self-consistent"):
        build_engine(trt, graph)


@without_gpu
def test_auto_without_a_gpu(model):
    assert str(Model().backend) == "onnxruntime on cpu"


@without_gpu
@pytest.mark.parametrize("backend", ["auto", "tensorrt", "onnxruntime", "torch"])
def test_a_gpu_that_is_asked_for_is_never_replaced(model, backend):
    with pytest.raises(BackendError, match="on cuda: "):
        Model(backend=backend, device="cuda")


def test_impossible_choices(model):
    with pytest.raises(InputError, match="cannot run on cpu"):
        Model(backend="tensorrt", device="cpu")
    with pytest.raises(InputError, match="got 'tpu'"):
        Model(backend="tpu")


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_the_resident_path_of_a_gpu_gives_the_same_tracks_on_the_cpu(model, backend, monkeypatch):
    expected, resident = unified_run(model), Model(backend=backend, device="cpu")
    if backend == "onnxruntime":
        monkeypatch.setattr(onnx_runtime.CudaJob, "device", "cpu")
        monkeypatch.setattr(resident.backend, "job", onnx_runtime.CudaJob)
    resident.load([CROPPER])
    resident.is_resident = True
    np.testing.assert_allclose(unified_run(resident), expected, atol=0.1)


class OnlyWhatCanBeCaptured(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert not any(word in str(func) for word in ("lift_fresh", "_local_scalar", "nonzero"))
        result = func(*args, **(kwargs or {}))
        assert not isinstance(result, torch.Tensor) or result.is_meta, func
        return result


@pytest.mark.parametrize("name", PRESETS)
def test_no_part_waits_for_the_gpu_or_makes_a_tensor_on_the_cpu(name):
    """Either would break a CUDA graph."""
    search = SearchConfig() if name == "utt-nano" else None
    with torch.device("meta"):
        network = build_model(replace(PRESETS[name], search=search))
    for graph, part in split_network(network.to("meta")).items():
        inputs = {
            key: torch.ones(shape, dtype=torch.uint8 if key in BYTE_INPUTS else None, device="meta")
            for key, shape in GraphShapes(graph, part, None).example().items()
        }
        with torch.no_grad(), OnlyWhatCanBeCaptured():
            assert len(part(**inputs)) == len(part.outputs)


@without_gpu
def test_the_doctor_says_why_a_backend_is_unavailable(capsys):
    assert doctor.main([]) == 0
    lines = {line[:20].strip(): line[21:] for line in capsys.readouterr().out.splitlines()}
    assert lines["onnxruntime on cpu"] == "available"
    assert lines["tensorrt on cuda"].startswith("unavailable: ")
    assert "CPUExecutionProvider" in lines["ONNX Runtime"]


def test_onnx_runtime_sends_no_telemetry(model):
    """With it on, its first act is to store an ID for the machine."""
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    environment |= dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(Path.cwd()))
    program = f"import utt_deploy; utt_deploy.Model({str(model.bundle.folder)!r}, device='cpu')"
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert not list(Path().rglob("Microsoft"))
