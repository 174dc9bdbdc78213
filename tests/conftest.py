import os
import shutil
import signal
from pathlib import Path

import onnx
import pytest
import safetensors.torch
import scene
import torch
from authors_checkpoint import make_state
from hypothesis import settings

from utt_deploy import Model
from utt_deploy.cli.export import main as export
from utt_deploy.export import tracker
from utt_deploy.model.checkpoint import load_model
from utt_deploy.storage import SHIPPED_MODEL

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.pluginmanager.hasplugin("xdist"):
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))
        # The longest group has to start first.
        items.sort(key=lambda item: group_of(item) != "paper_folder")


def group_of(item):
    """A worker takes a file at a time, or all tests that share an export, so none is made twice."""
    needs = set(item.fixturenames)
    # These two ask for the paper's model only once they run.
    if ("paper" in needs and "resnet50" in item.name) or "paper-model.md" in item.name:
        needs.add("paper_folder")
    return min(needs & {"paper_folder", "lowered"}, default=item.path.stem)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    # The workers' folders lie side by side, and they share one export.
    cache = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    # CI shares the demo's export.
    cache = os.environ.get("UTT_TEST_CACHE", cache)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("UTT_CACHE", str(cache))
        patch.setenv("HF_HUB_OFFLINE", "1")
        # By default Ray's workers give way to any other process, and would starve beside the tests.
        patch.setenv("RAY_worker_niceness", "0")
        yield


@pytest.fixture(scope="session", autouse=True)
def trace_once(private_cache):
    """Tracing takes most of an export's time, and several tests export the shipped network."""
    write_onnx, shipped = tracker.write_onnx, load_model(SHIPPED_MODEL)
    stored = safetensors.torch.save(shipped.state_dict())

    def remembering(part, example, axes, outputs, path):
        network = part.network
        if (
            network.config != shipped.config
            or safetensors.torch.save(network.state_dict()) != stored
        ):
            return write_onnx(part, example, axes, outputs, path)
        shutil.copy(Model(device="cpu").bundle.graphs[path.stem].path, path)
        return onnx.load(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tracker, "write_onnx", remembering)
        yield


@pytest.fixture(autouse=True)
def keep_threads():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def model(private_cache):
    return Model(device="cpu")


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "scene.mp4"
    scene.write_video(path, map(scene.picture, range(scene.FRAMES)))
    return path


@pytest.fixture(scope="session", params=["fp16", "int8"])
def lowered(request, video, tmp_path_factory):
    options = {
        "fp16": ["--config", str(Path(__file__).parents[1] / "export/jetson-orin.toml")],
        "int8": ["--precision", "int8", "--calibrate", str(video)],
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp(request.param))
        assert export(["--ckpt", "utt-nano", *options[request.param]]) == 0
        return Model(Path(f"engines/utt-nano-{request.param}").resolve(), device="cpu")


@pytest.fixture(scope="session")
def det_file(video):
    path = video.with_name("det.txt")
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in scene.det_rows()))
    return path


@pytest.fixture
def trt():
    # CI has to run the real builder; elsewhere it may not exist for the platform.
    return __import__("tensorrt_rtx") if os.getenv("CI") else pytest.importorskip("tensorrt_rtx")


@pytest.fixture(scope="session")
def paper_folder(tmp_path_factory):
    """The full-size ResNet-50 model: `model.pth`, and its bundle in `engines/model`."""
    folder = tmp_path_factory.mktemp("paper")
    torch.save({"model": make_state("resnet50")}, folder / "model.pth")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        assert export(["--ckpt", "model.pth"]) == 0
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def paper_model(paper_folder):
    # A second thread would spin while it waits for the other worker's core.
    return Model(paper_folder / "engines/model", device="cpu", threads=1)
