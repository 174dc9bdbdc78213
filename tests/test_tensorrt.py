"""The real TensorRT backend, over fakes of TensorRT and CUDA."""

import gc
import inspect
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scene import picture, texture, truth, unified_run

from utt_deploy import BackendError, InputError, Model, Tracker
from utt_deploy.backends import open_backend, tensorrt_runtime
from utt_deploy.backends.tensorrt_build import Form, build_engine
from utt_deploy.cli.track import main
from utt_deploy.storage import SealedFile

# The GPU cuts views in floating point and OpenCV in fixed point, so a grey level can differ.
PIXELS = 0.1


@pytest.fixture
def gpu(request, trt, model, monkeypatch):
    import fake_cuda
    import fake_tensorrt

    from utt_deploy.backends import cuda_bindings

    device, library = fake_cuda.Device(), getattr(request, "param", "cuda-bindings")
    device.is_wrong = lambda plan: False
    device.trt = fake_tensorrt.library(device, lambda plan: device.is_wrong(plan))
    monkeypatch.setattr(cuda_bindings, "runtime", fake_cuda.Runtime(device))
    if library == "pycuda":
        device.driver = fake_cuda.pycuda_driver(device)
        monkeypatch.setitem(sys.modules, "pycuda", SimpleNamespace(driver=device.driver))
        monkeypatch.delitem(sys.modules, "utt_deploy.backends.pycuda_gpu", raising=False)
    monkeypatch.setattr(tensorrt_runtime, "import_tensorrt", lambda: device.trt)
    monkeypatch.setattr("utt_deploy.backends.gpu.DRIVER", None)  # Then ctypes opens Python itself.
    monkeypatch.setenv("UTT_CUDA", library)
    monkeypatch.setenv("UTT_CACHE", "cache")
    return device


both_libraries = pytest.mark.parametrize("gpu", ["cuda-bindings", "pycuda"], indirect=True)


def on_tensorrt(model):
    return Model(model.bundle.folder, backend="tensorrt")


@both_libraries
def test_threads_get_the_tracks_of_the_cpu_and_leave_nothing_behind(model, gpu):
    on_gpu = Model(model.bundle.folder)
    assert str(on_gpu.backend) == "tensorrt on cuda"
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(unified_run, [on_gpu] * 3))
    np.testing.assert_allclose(runs, [unified_run(model)] * 3, atol=PIXELS)
    assert bool(gpu.counts["replay"]) == on_gpu.backend.gpu.can_capture
    del on_gpu
    gc.collect()
    assert not gpu.blocks
    assert not hasattr(gpu, "driver") or not any(gpu.driver.depths.values())


@both_libraries
@pytest.mark.parametrize(("mode", "count"), [("sot", 1), ("sot", 20), ("mot", 7)])
def test_a_steady_job_is_one_upload_one_launch_and_one_download(model, gpu, mode, count):
    tracker = Tracker(on_tensorrt(model), mode=mode, detector=None)
    paths = np.array([[10 + 42 * (n % 7), 20 + 60 * (n // 7), 30, 36, 0, 0] for n in range(count)])
    frames = [picture(0, paths) ^ np.uint8(flicker) for flicker in (0, 1)]
    if mode == "mot":
        tracker.update(frames[0], detections=truth(0, paths))
    else:
        for box in truth(0, paths):
            tracker.add_target(frames[0], xyxy=box)
    # Long enough for the rarest job to be captured, which takes one more wait.
    for number in range(1, 121):
        tracker.update(frames[number % 2])
    jobs = []
    for number in range(121, 141):
        gpu.counts.clear()
        before = gpu.uploaded
        assert tracker.update(frames[number % 2]).visible.sum() == count
        jobs.append(gpu.counts["synchronisation"])
        assert gpu.counts["upload"] == gpu.counts["download"] == jobs[-1]
        if tracker.model.backend.gpu.can_capture:
            assert (gpu.counts["replay"], gpu.counts["enqueue"]) == (jobs[-1], 0)
        assert (
            gpu.uploaded - before < frames[0].size + (64_000 if mode == "sot" else 16_000) * count
        )
    if mode == "mot":  # Unchanged tracks rest between their glances.
        assert set(jobs) == {0, 1}
    else:  # Flow carries most frames. A fit is one job, and a check of likeness another.
        assert set(jobs) == {0, 1, 2} and jobs.count(0) >= 16


def test_a_frame_of_several_jobs_is_still_uploaded_once(model, gpu):
    tracker, frame = (
        Tracker(on_tensorrt(model), detector=None, search="always"),
        picture(1, size=(1280, 720)),
    )
    tracker.add_target(picture(0, size=(1280, 720)), xyxy=truth(0)[0])
    tracker.update(frame, detections=truth(1))
    gpu.counts.clear()
    before = gpu.uploaded
    tracker.update(frame, detections=truth(1))
    assert gpu.counts["synchronisation"] >= 3
    assert frame.size < gpu.uploaded - before < 1.05 * frame.size


def test_the_papers_model_keeps_its_maps_on_the_device(paper_model, gpu, monkeypatch):
    import fake_tensorrt

    frames, runs = [texture(seed, 600, 14, cells=30) for seed in range(2)], []
    # Its engines would put another gigabyte in the cache.
    monkeypatch.setattr(SealedFile, "write", lambda *_: None)
    for one in (paper_model, on_tensorrt(paper_model)):
        tracker = Tracker(one, mode="mot", policy="paper", detector=None)
        found = np.array([[x, 2, x + 30, 12] for x in (50, 200, 400)])
        runs.append(
            [tracker.update(f, detections=None if n else found).xyxy for n, f in enumerate(frames)]
        )
    fake_tensorrt._session.cache_clear()
    np.testing.assert_allclose(*runs, atol=1)


def test_a_failed_capture_is_reported_and_tracking_goes_on(model, gpu, monkeypatch, caplog):
    from utt_deploy.backends.cuda_bindings import runtime

    def cudaGraphInstantiate(graph, flags):
        return runtime.cudaError_t.cudaErrorNotSupported, None

    monkeypatch.setattr(runtime, "cudaGraphInstantiate", cudaGraphInstantiate)
    np.testing.assert_allclose(unified_run(on_tensorrt(model)), unified_run(model), atol=PIXELS)
    assert caplog.text.count("without CUDA graphs") == 1


def test_engines_are_built_once_and_again_if_damaged_or_stale(model, gpu):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(on_tensorrt, [model] * 2))
    assert len(gpu.trt.built) == len(set(gpu.trt.built)) == 5
    assert max(gpu.trt.timings_read) > 0
    gpu.trt.built.clear()
    (damaged,), (stale,) = (Path("cache").rglob(f"{n}-*.engine") for n in ("decoder", "cropper"))
    damaged.write_bytes(damaged.read_bytes()[:-1])
    SealedFile(stale).write(b"\0from another release")
    on_tensorrt(model)
    assert gpu.trt.built == [("decoder", 3), ("cropper", 3)]
    gpu.trt.__version__ = "11.0.0"
    on_tensorrt(model)
    assert len(gpu.trt.built) == 7


def test_a_wrong_engine_is_replaced_by_its_fp32_form(lowered, gpu, trt, video, capsys):
    gpu.is_wrong = lambda plan: plan.name == "backbone"
    options = ["--mode", "sot", "--box", "30,30,40,50", "--out", "o.jsonl", "--stats", "s.json"]
    for _ in range(2):
        assert main([str(video), "--model", str(lowered.bundle.folder), *options]) == 0
        assert "backbone.onnx runs in fp32" in capsys.readouterr().err
    assert gpu.trt.built.count(("widened", 3)) == 1
    assert json.loads(Path("s.json").read_text())["precision"] == f"{lowered.precision}+fp32"
    last = json.loads(Path("o.jsonl").read_text().splitlines()[-1])["tracks"][0]
    np.testing.assert_allclose(last["xyxy"], truth(29)[0], atol=4)
    assert build_engine(trt, lowered.bundle.graphs["decoder"], Form(True, is_tuned=False))


def test_an_engine_that_is_wrong_in_every_form_is_never_used(model, gpu):
    gpu.is_wrong = lambda plan: plan.name == "decoder"
    with pytest.raises(BackendError, match=r"decoder\.onnx is wrong on this GPU"):
        on_tensorrt(model)
    assert gpu.trt.built[-2:] == [("decoder", 3), ("decoder", 0)]
    assert not list(Path("cache").rglob("decoder-*.engine"))


@pytest.mark.parametrize("has_onnx_runtime", [True, False])
def test_a_graph_without_reference_outputs_is_checked_too(
    model, gpu, monkeypatch, has_onnx_runtime
):
    graph = replace(model.bundle.graphs["backbone"], reference_sha256=None)
    backend = open_backend("tensorrt", "cuda")
    if not has_onnx_runtime:
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    gpu.is_wrong = lambda plan: plan.level > 0
    backend.load(graph)
    assert gpu.trt.built == [("backbone", 3), ("backbone", 0)]


def test_damaged_reference_outputs(model, gpu):
    shutil.copytree(model.bundle.folder, "bundle")
    Path("bundle/backbone.npz").write_text("?")
    with pytest.raises(InputError, match=r"backbone\.npz is missing or damaged"):
        Model("bundle")


def test_the_fakes_have_only_names_and_arguments_that_nvidia_has(trt):
    import fake_cuda
    import fake_tensorrt

    pairs = [(fake_cuda.Runtime, fake_cuda.runtime)]
    classes = inspect.getmembers(fake_tensorrt, inspect.isclass)
    pairs += [(fake, getattr(trt, name)) for name, fake in classes if hasattr(trt, name)]
    assert len(pairs) == 9
    for fake, real in pairs:
        for name, member in vars(fake).items():
            if not name.startswith("_"):
                described = getattr(real, name).__doc__ or ""
                if inspect.isfunction(member):
                    for argument in list(inspect.signature(member).parameters)[1:]:
                        assert argument in described, (name, argument)
