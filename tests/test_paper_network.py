"""The paper's model, in PyTorch and as graphs, against what the authors' code computed."""

import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from authors_checkpoint import REFERENCE, make_state
from eager_paper import EagerPaper
from onnx.reference import ReferenceEvaluator

from utt_deploy.backends import open_backend
from utt_deploy.backends.pytorch import EagerGraph
from utt_deploy.backends.tensorrt_build import build_engine
from utt_deploy.export.precision import lower_precision
from utt_deploy.export.tracker import export_graph
from utt_deploy.model.checkpoint import load_model
from utt_deploy.model.config import PaperConfig
from utt_deploy.model.graphs import split_network
from utt_deploy.model.paper import PaperTracker
from utt_deploy.model.positions import position_codes

# About ten times the error of the authors' float32 against their float64.
FEATURES, EMBEDS, PIXELS, NORMALISED = 5e-4, 5e-3, 0.03, 2e-5


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module", params=["resnet50", "swin"])
def paper(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "resnet50":
        path = request.getfixturevalue("paper_folder") / "model.pth"
    else:
        torch.save(make_state("swin"), path := folder / "model.pth")
    network = load_model(path)
    parts = split_network(network)
    if request.param == "resnet50":
        files = request.getfixturevalue("paper_model").bundle.graphs
    else:  # Its other graphs are the same code as ResNet's.
        files = {name: export_graph(name, parts[name], folder) for name in parts if "backb" in name}
    eager = {name: EagerGraph(open_backend("torch", "cpu"), part) for name, part in parts.items()}
    backend = open_backend("onnxruntime", "cpu", 1)
    yield SimpleNamespace(
        golden=np.load(REFERENCE / f"{request.param}.npz"),
        network=network,
        path=path,
        files=files,
        graphs={"torch": eager, "onnx": eager | {n: backend.load(f) for n, f in files.items()}},
    )
    shutil.rmtree(folder)


@pytest.fixture(params=["torch", "onnx"])
def run(request, paper):
    def run(name, **tensors):
        wanted = paper.graphs["torch"][name].part.inputs
        inputs = {key: np.ascontiguousarray(tensors[key]) for key in wanted}
        return paper.graphs[request.param][name].run(inputs)

    return run


def close(actual, expected, tolerance):
    np.testing.assert_allclose(
        np.asarray(actual).reshape(expected.shape), expected, rtol=0, atol=tolerance
    )


def channels(maps, step):
    return np.moveaxis(np.asarray(maps)[0], -1, 0)[::step]


def pyramid(run, image):
    maps = run("backbone", images=image[None])
    return maps | run("deep_backbone", **maps)


def boxes_of(array):
    return array.reshape(1, -1, 4).astype(np.float32)


@pytest.mark.parametrize("case", ["sot", "sot_pad"])
def test_one_sot_step(paper, run, case):
    golden = {key.removeprefix(f"{case}."): paper.golden[key] for key in paper.golden}
    first, maps = (run("backbone", images=image[None]) for image in golden["frames"])
    close(channels(maps["stride16"], 64), golden["layer3"], FEATURES)
    close(channels(maps["features"], 32), golden["feat"], FEATURES)
    target = run("target_encoder", **first, boxes=boxes_of(golden["init_box"]))
    close(target["targets"], golden["target"], FEATURES)
    found = run("decoder", **maps, **target, padding=golden["masks"][1:].astype(np.uint8))
    close(found["decoded"], golden["decoded"], FEATURES)
    close(found["proposals"], golden["proposal"], PIXELS)
    moved = run("target_transformer", **maps, targets=found["decoded"], boxes=found["proposals"])
    close(moved["moved"], golden["boxes"][-1], PIXELS)

    features, decoded, proposal = map(torch.tensor, (maps["features"], *found.values()))
    close(paper.network.proposal(features, decoded), golden["heatmaps"], FEATURES)
    steps, states = paper.network.transformer(features, decoded, proposal)
    close(torch.stack(steps), golden["boxes"], PIXELS)
    close(torch.stack(states), golden["embeds"], EMBEDS)
    codes = position_codes(torch.tensor(~golden["mask16"]).float()[None], 512)
    close(channels(codes, 37), golden["pos"], FEATURES)


def test_one_mot_step(paper, run):
    golden = {key.removeprefix("mot."): paper.golden[key] for key in paper.golden}
    first, second = (pyramid(run, image) for image in golden["frames"])
    for stride, layer in ((8, "layer2"), (16, "layer3"), (32, "layer4")):
        close(channels(first[f"stride{stride}"], 64), golden[layer], FEATURES)
    close(channels(first["features"], 64), golden["feat1"], FEATURES)
    levels = run("detection_encoder", **first, boxes=boxes_of(golden["levels.boxes"]))
    close(levels["targets"], golden["levels.target"], FEATURES)
    for case in ("n1", "n3", "n17"):
        before = boxes_of(golden[f"{case}.ref_boxes"])
        targets = run("detection_encoder", **first, boxes=before)
        close(targets["targets"], golden[f"{case}.target"], FEATURES)
        moved = run("target_transformer", **second, **targets, boxes=before)["moved"]
        close(moved, golden[f"{case}.boxes"][-1], PIXELS)
        inputs = map(torch.tensor, (second["features"], targets["targets"], before))
        steps, states = paper.network.transformer(*inputs)
        close(torch.stack(steps), golden[f"{case}.boxes"], PIXELS)
        close(states[-1], golden[f"{case}.embeds"], EMBEDS)

    logits, (placed,) = run("detector", **second).values()
    close(logits, golden["det.logits"], FEATURES)
    close(placed, golden["det.boxes"][-1], NORMALISED)
    centre, extent = np.hsplit(placed[golden["det.kept"]] * (418, 250, 418, 250), 2)
    kept = boxes_of(np.hstack([centre - extent / 2, centre + extent / 2]))
    close(run("detection_encoder", **second, boxes=kept)["targets"], golden["det.target"], EMBEDS)


def test_inside_the_detector(paper):
    network, golden = paper.network, paper.golden
    _, *maps = network.features(torch.tensor(golden["mot.frames"]))
    both = [*maps[:2], network.backbone.deep(maps[-1])]
    for level, projected in enumerate(network.projection(both)):
        close(channels(projected, 64), golden[f"mot.feat{level}"], FEATURES)
    second = [level[1:] for level in both]
    source = torch.cat([level.flatten(0, 2) for level in network.detector.projection(second)])
    close(source[::3, ::32], golden["mot.det.src"], FEATURES)
    close(network.detector.encode(second)[0][0, ::3, ::32], golden["mot.det.memory"], FEATURES)
    queries, placed = map(torch.cat, zip(*network.detector(second), strict=True))
    close(queries[:, ::10, ::16], golden["mot.det.hidden"], FEATURES)
    close(placed, golden["mot.det.boxes"], NORMALISED)


@pytest.mark.parametrize(("height", "width", "count"), [(33, 301, 2), (191, 97, 40)])
def test_other_sizes_against_a_plain_implementation(paper, run, height, width, count):
    state = torch.load(paper.path, mmap=True)
    plain = EagerPaper(state.get("model", state), paper.network)
    image = paper.golden["mot.frames"][0, :height, :width].copy()
    rng, padding = np.random.default_rng(count), np.zeros((height, width), np.uint8)
    corners = rng.random((count, 2)) * (width, height)
    xyxy = boxes_of(np.hstack([corners, corners + rng.uniform(8, 60, corners.shape)]))
    maps, seen = pyramid(run, image), plain.see(torch.tensor(image), torch.tensor(padding))
    close(run("detector", **maps)["logits"], plain.detect(seen)[0], FEATURES)
    targets = plain.embed(seen, torch.tensor(xyxy[0]), by_size=True)
    ours = run("detection_encoder", **maps, boxes=xyxy)["targets"]
    moved = run("target_transformer", **maps, targets=ours, boxes=xyxy)["moved"]
    close(moved, plain.move(seen, targets, torch.tensor(xyxy[0])), PIXELS)

    padding[:, width // 2 :] = 1
    seen = plain.see(torch.tensor(image), torch.tensor(padding))
    decoded, proposal = run("decoder", **maps, targets=ours[:, :1], padding=padding[None]).values()
    moved = run("target_transformer", **maps, targets=decoded, boxes=proposal)["moved"]
    close(moved, plain.search(seen, targets[:1]), PIXELS)


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_tensorrt_builds_every_graph(paper, trt, precision):
    for graph in paper.files.values():
        if precision == "fp16":
            size, copy = graph.path.stat().st_size, Path(shutil.copy(graph.path, "copy.onnx"))
            graph = lower_precision(replace(graph, path=copy), precision, [])
            assert copy.stat().st_size < 0.65 * size or graph.outputs == ["images"]
        assert len(build_engine(trt, graph)) > 1000
    Path("copy.onnx").unlink(missing_ok=True)


@pytest.mark.parametrize("name", ["decoder", "target_transformer"])
def test_fp16_survives_correlations_far_beyond_its_range(name):
    torch.manual_seed(0)
    small = {"decoder_layers": 1, "iterations": 1, "encoder_layers": 0, "detector_layers": 0}
    network = PaperTracker(PaperConfig(width=64, ffn_width=64, **small))
    torch.nn.init.normal_(network.transformer.iterations[0].deltas.weight, std=0.05)
    # Training would have given this norm the statistics of its input.
    network.proposal.conv1[1].running_var.fill_(1e12)
    part = split_network(network)[name]
    tensors = {
        "features": 500 * torch.randn(1, 6, 6, 64),
        "targets": torch.randn(1, 1, 1, 64),
        "boxes": torch.tensor([[[20.0, 20, 70, 80]]]),
        "padding": torch.zeros(1, 96, 96, dtype=torch.uint8),
    }
    assert (tensors["features"] @ tensors["targets"].mT * tensors["features"]).max() > 1e6
    inputs = {key: tensors[key] for key in part.inputs}
    graph = lower_precision(export_graph(name, part, Path()), "fp16", [])
    # Unlike ONNX Runtime on a CPU, this rounds every fp16 value.
    evaluator = ReferenceEvaluator(str(graph.path))
    *_, found = evaluator.run(None, {key: value.numpy() for key, value in inputs.items()})
    close(found, part(**inputs)[-1].numpy(), 0.3)
