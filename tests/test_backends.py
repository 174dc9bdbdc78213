from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from scene import picture, truth

from utt_deploy import BackendError, InputError, Model, Tracker
from utt_deploy.backends.tensorrt_build import build_engine
from utt_deploy.bundle import TRACKING_GRAPHS, ShapeRange

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")


def unified_run(model):
    tracker = Tracker(model, detector=None)
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    return [
        tracker.update(picture(number), detections=None if number % 4 else truth(number)).xyxy
        for number in range(8)
    ]


@pytest.fixture
def fake_gpu(trt, monkeypatch):
    import fake_gpu

    from utt_deploy.backends import cuda, tensorrt_runtime

    device = fake_gpu.Cuda()
    library = SimpleNamespace(
        __name__="fake",
        __version__="1",
        Runtime=lambda logger: fake_gpu.Runtime(device),
        nptype=lambda dtype: dtype,
    )
    monkeypatch.setattr(cuda, "runtime", device)
    monkeypatch.setattr(tensorrt_runtime, "import_tensorrt", lambda: library)
    monkeypatch.setattr(tensorrt_runtime, "shared_logger", lambda _: SimpleNamespace(messages=[]))
    monkeypatch.setattr(tensorrt_runtime, "build_engine", fake_gpu.build_engine)
    monkeypatch.setenv("UTT_CACHE", "cache")
    return fake_gpu


def test_pytorch_gives_the_same_tracks(model):
    eager = Model(backend="torch", device="cpu")
    np.testing.assert_allclose(unified_run(eager), unified_run(model), atol=0.01)


@pytest.mark.parametrize("name", TRACKING_GRAPHS)
def test_tensorrt_builds_each_graph_with_its_dynamic_profile(model, trt, name):
    graph = model.bundle.graphs[name]
    assert all(shapes.min != shapes.max for shapes in graph.inputs.values())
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


def test_auto_takes_tensorrt_and_gives_the_same_tracks(model, fake_gpu):
    on_gpu = Model(model.bundle.folder)
    assert str(on_gpu.backend) == "tensorrt on cuda"
    np.testing.assert_allclose(unified_run(on_gpu), unified_run(model), atol=0.01)


def test_only_a_damaged_engine_is_built_again(model, fake_gpu, caplog):
    Model(model.bundle.folder, backend="tensorrt")
    (engine,) = Path("cache/engines").glob("decoder-*")
    engine.write_bytes(engine.read_bytes()[:-1])
    caplog.clear()
    with caplog.at_level("INFO", "utt_deploy"):
        Model(model.bundle.folder, backend="tensorrt")
    (message,) = (message for message in caplog.messages if "building" in message)
    assert "decoder.onnx" in message


def test_the_fakes_have_only_names_that_nvidia_has(fake_gpu, trt):
    for name in ("Runtime", "ICudaEngine", "IExecutionContext"):
        methods = {key for key in vars(getattr(fake_gpu, name)) if not key.startswith("_")}
        assert methods <= set(dir(getattr(trt, name)))
    assert {key for key in vars(fake_gpu.Cuda) if "cuda" in key} <= set(dir(fake_gpu.runtime))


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
