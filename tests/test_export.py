import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from safetensors.torch import load_file
from scene import overlaps, picture, truth
from torchvision.ops import roi_align

from utt_deploy import BackendError, InputError, Model, Tracker
from utt_deploy.backends.tensorrt_build import build_engine
from utt_deploy.bundle import TRACKING_GRAPHS
from utt_deploy.cli.export import main
from utt_deploy.export import tracker as exporter
from utt_deploy.model.graphs import NanoTransformer
from utt_deploy.model.layers import Attention
from utt_deploy.model.pooling import pool_boxes
from utt_deploy.storage import SHIPPED_WEIGHTS


def one_step(model):
    tracker = Tracker(model, mode="sot")
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    tracker.update(picture(0), time_seconds=0)
    # After so long the network is due, however well the flow has done.
    return tracker.update(picture(3), time_seconds=1).xyxy[0].tolist()


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_wrapped_pth_replaces_an_earlier_bundle(model):
    weights = {f"module.{key}": value for key, value in load_file(SHIPPED_WEIGHTS).items()}
    torch.save({"model": weights, "step": 3}, "model.pth")
    shutil.copytree(model.bundle.folder, "engines/model")
    Path("engines/model/backbone.onnx").write_text("stale")
    assert main(["--ckpt", "model.pth"]) == 0
    assert one_step(Model("engines/model", device="cpu")) == pytest.approx(one_step(model))
    assert [path.name for path in Path("engines").iterdir()] == ["model"]


def test_graphs_are_opset_18_with_uint8_images_and_no_paths(model):
    for graph in model.bundle.graphs.values():
        proto = onnx.load(graph.path)
        assert {entry.domain: entry.version for entry in proto.opset_import} == {"": 18}
        assert b".py" + b'"' not in graph.path.read_bytes()
        for entry in proto.graph.input:
            tensor = entry.type.tensor_type
            assert (tensor.elem_type == onnx.TensorProto.UINT8) == (
                entry.name in ("images", "frame", "patches")
            )
            if entry.name == "boxes" and graph.path.stem != "global_search":
                assert tensor.shape.dim[1].dim_param == "N"


def test_a_mismatch_fails_and_keeps_the_earlier_bundle(model, monkeypatch):
    shutil.copytree(model.bundle.folder, "bundle")
    before, forward = contents("."), NanoTransformer.forward

    def wrong_in_crowds(self, features, targets, boxes):
        moved, presence = forward(self, features, targets, boxes)
        return moved + (boxes.shape[1] == 100), presence

    monkeypatch.setattr(exporter, "export_graph", lambda name, *_: model.bundle.graphs[name])
    monkeypatch.setattr(NanoTransformer, "forward", wrong_in_crowds)
    with pytest.raises(BackendError, match="moved at N = 100 differs"):
        exporter.export_bundle("utt-nano", "bundle")
    assert contents(".") == before


class RunsCode:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: None, "no such file"),
        (lambda path: path.touch(), "not a checkpoint"),
        (lambda path: path.write_text("hello"), "not a checkpoint"),
        (lambda path: path.write_bytes(SHIPPED_WEIGHTS.read_bytes()[:9999]), "not a checkpoint"),
        (lambda path: torch.save({"model": RunsCode()}, path), "only tensors"),
        (lambda path: torch.save({"fc.bias": torch.ones(2)}, path), "1 keys surplus (fc.bias)"),
    ],
)
def test_bad_checkpoints(write, message, capsys):
    write(Path("model.pth"))
    assert main(["--ckpt", "model.pth"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path.name for path in Path().iterdir()} <= {"model.pth"}


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json", "model.safetensors"])
def test_a_folder_of_other_files_is_not_replaced(name):
    Path(name).write_text("{}")
    assert main(["--ckpt", "utt-nano", "--out", "."]) == 2
    assert contents(".") == {Path(name): b"{}"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("decoder.onnx", "", r"decoder\.onnx is missing or damaged"),
        ("manifest.json", "[1]", "not a bundle's manifest"),
        ("manifest.json", json.dumps({"format": "utt-deploy-bundle", "version": 9}), "upgrade"),
    ],
)
def test_bad_bundles(model, name, text, message):
    shutil.copytree(model.bundle.folder, "bundle")
    Path("bundle", name).write_text(text)
    with pytest.raises(InputError, match=message):
        Model("bundle")


def test_pooling_equals_roi_align_over_the_edge_too():
    torch.manual_seed(0)
    features, corners = torch.randn(1, 4, 9, 13), torch.rand(50, 2) * 260 - 60
    xyxy = torch.cat([corners, corners + torch.rand(50, 2) * 150], 1)
    ours = pool_boxes(features.permute(0, 2, 3, 1), xyxy[None], stride=16, grid=7, samples=2)[0]
    theirs = roi_align(features, [xyxy], 7, 1 / 16, sampling_ratio=2, aligned=True)
    torch.testing.assert_close(ours, theirs.flatten(2).transpose(1, 2), atol=1e-4, rtol=0)


def test_attention_equals_pytorchs():
    torch.manual_seed(0)
    ours, theirs = Attention(16, 4), torch.nn.MultiheadAttention(16, 4, batch_first=True)
    torch.nn.init.normal_(theirs.in_proj_bias)
    ours.load_state_dict(theirs.state_dict())
    tokens, keys, values = torch.randn(2, 3, 16), torch.randn(2, 9, 16), torch.randn(2, 9, 16)
    torch.testing.assert_close(ours(tokens), theirs(tokens, tokens, tokens)[0])
    torch.testing.assert_close(ours.over_map(tokens, keys, values), theirs(tokens, keys, values)[0])


def test_a_version_1_bundle_opens(model):
    shutil.copytree(model.bundle.folder, "bundle")
    manifest = json.loads(Path("bundle/manifest.json").read_bytes()) | {"version": 1}
    del manifest["labels"], manifest["views"]["padding_value"], manifest["views"]["frame_sides"]
    manifest["graphs"] = {name: manifest["graphs"][name] for name in TRACKING_GRAPHS}
    for graph in manifest["graphs"].values():
        del graph["precision"], graph["sums_rows"], graph["reference_sha256"]
    Path("bundle/manifest.json").write_text(json.dumps(manifest))
    assert overlaps(one_step(Model("bundle", device="cpu")), truth(3)[0]) > 0.8


def test_lower_precision(model, lowered, trt):
    precision, pixels = lowered.precision, 0.2 if lowered.precision == "fp16" else 2
    assert lowered.bundle.folder.name == f"utt-nano-{precision}"
    assert one_step(lowered) == pytest.approx(one_step(model), abs=pixels)
    sizes = [one.bundle.graphs["backbone"].path.stat().st_size for one in (lowered, model)]
    assert sizes[0] < 0.7 * sizes[1]
    assert all(build_engine(trt, graph) for graph in lowered.bundle.graphs.values())
    if precision == "fp16":
        eager = Model(lowered.bundle.folder, backend="torch", device="cpu")
        assert 0 < max(np.abs(np.subtract(one_step(eager), one_step(model)))) < pixels
        assert lowered.bundle.graphs["backbone"].inputs["images"].max[0] == 4
    else:
        with pytest.raises(InputError, match="not int8"):
            Model(lowered.bundle.folder, backend="torch")


@pytest.mark.parametrize("name", ["cpu", "desktop-gpu", "jetson-orin"])
def test_a_recipe_as_windows_saves_it_gives_options_that_others_override(name, monkeypatch):
    text = (Path(__file__).parents[1] / "export" / f"{name}.toml").read_text()
    Path("mine.toml").write_text(
        text.replace("precision", "Precision"), "utf-8-sig", newline="\r\n"
    )
    given = {}
    monkeypatch.setattr(exporter, "export_bundle", lambda *_, **options: given.update(options))
    assert main(["--ckpt", "a.pth", "--no-tensorrt", "--config", "mine.toml", "--max-views=3"]) == 0
    precision = "fp32" if name == "cpu" else "fp16"
    assert given == {"precision": precision, "calibrate": None, "max_views": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("precision = fp16", "not a TOML recipe"),
        ("precison = 'fp16'", "precison is not one of"),
        ("tensorrt = 'no'", "tensorrt must be true or false"),
        ("precision = 'fp8'", "invalid choice"),
    ],
)
def test_bad_recipes(text, message, capsys):
    Path("mine.toml").write_text(text)
    assert main(["--ckpt", "utt-nano", "--config", "mine.toml"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("options", [["--precision", "int8"], ["--calibrate", "video.mp4"]])
def test_int8_and_calibration_go_together(options, capsys):
    assert main(["--ckpt", "utt-nano", *options]) == 2
    assert "needs --calibrate" in capsys.readouterr().err
