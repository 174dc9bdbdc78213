"""Small random-weight models of each family, through export, the cache and the tracker."""

import json
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from huggingface_hub import constants
from scene import picture

from utt_deploy import Detections, InputError, Tracker
from utt_deploy.cli.track import main as track
from utt_deploy.detectors.hub import HubDetector
from utt_deploy.export.hub_detector import export_detector
from utt_deploy.tracking.sight import Sight

LABELS = {"id2label": {0: "cat", 1: "dog", 2: "emu"}}
SMALL = {
    "encoder_layers": 1,
    "decoder_layers": 2,
    "d_model": 32,
    "encoder_ffn_dim": 32,
    "decoder_ffn_dim": 32,
    "num_queries": 12,
    **LABELS,
}
HYBRID = {"encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3, "num_denoising": 0, **SMALL}
SQUARE = {"height": 128, "width": 128}


def detr():
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4}
    backbone = hf.ResNetConfig(**sizes, out_features=["stage4"])
    config = hf.DetrConfig(backbone_config=backbone, init_std=0.2, **SMALL)
    return config, hf.DetrImageProcessor(size={"shortest_edge": 384, "longest_edge": 672})


def rt_detr():
    sizes = {"embedding_size": 16, "hidden_sizes": [16, 16, 32, 32], "depths": [1] * 4}
    backbone = hf.RTDetrResNetConfig(**sizes, out_indices=[2, 3, 4])
    config = hf.RTDetrConfig(backbone_config=backbone, encoder_in_channels=[16, 32, 32], **HYBRID)
    return config, hf.RTDetrImageProcessor(size=SQUARE)


def d_fine():
    backbone = hf.HGNetV2Config(
        stem_channels=[3, 8, 8],
        hidden_sizes=[16, 16, 32, 32],
        stage_in_channels=[8, 16, 16, 32],
        stage_mid_channels=[8] * 4,
        stage_out_channels=[16, 16, 32, 32],
        stage_num_blocks=[1] * 4,
        stage_numb_of_layers=[1] * 4,
        out_indices=[2, 3, 4],
    )
    config = hf.DFineConfig(backbone_config=backbone, encoder_in_channels=[16, 32, 32], **HYBRID)
    return config, hf.RTDetrImageProcessor(size=SQUARE)


def randomise(network):
    """Default initialisation gives every query the same score, and TopK only ties to break."""
    for parameter in network.parameters():
        if parameter.ndim > 1:
            torch.nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
    if hasattr(network, "class_labels_classifier"):  # DETR has to be sure to report anything.
        network.class_labels_classifier.bias.data[1] += 7
    return network.eval()


@pytest.mark.parametrize("family", [detr, rt_detr, d_fine])
def test_export_agrees_with_transformers(model, family, tmp_path, monkeypatch):
    torch.manual_seed(0)
    config, processor = family()
    network = randomise(hf.AutoModelForObjectDetection.from_config(config))
    network.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    # The size that the network takes, so that no resampling tells the two apart.
    frame = cv2.resize(picture(0), (672, 384) if family is detr else (128, 128))

    detector = HubDetector(str(tmp_path), model.backend)
    found = detector.detect(Sight(model, frame), 0)
    with torch.no_grad():
        outputs = network(**processor(frame[..., ::-1].copy(), return_tensors="pt"))
    (expected,) = processor.post_process_object_detection(outputs, 0.1, [frame.shape[:2]])
    expected["scores"] **= 12 if family is detr else 1
    best, theirs = found.scores.argmax(), expected["scores"].argmax()
    assert found.scores[best] == pytest.approx(expected["scores"][theirs].item(), abs=1e-3)
    assert found.labels[best] == config.id2label[expected["labels"][theirs].item()]
    # Random weights leave several queries all but tied for first place.
    tied = expected["boxes"][expected["scores"] > found.scores[best] - 1e-3].numpy()
    assert np.abs(tied - found.xyxy[best]).max(1).min() < 0.5

    trt = pytest.importorskip("tensorrt_rtx")
    from utt_deploy.backends.tensorrt_build import build_engine

    assert build_engine(trt, detector.graph_file)

    monkeypatch.setattr("subprocess.run", lambda *_, **__: pytest.fail("exported twice"))
    tracker = Tracker(model, detector=tmp_path)
    assert set(tracker.update(picture(0)).labels) <= {"cat", "dog", "emu"}
    with pytest.raises(InputError, match="no class 'cats'; did you mean cat"):
        Tracker(model, detector=tmp_path, classes=["cats"]).load_detector()


@pytest.fixture(scope="module")
def small_detr(tmp_path_factory):
    torch.manual_seed(0)
    (config, processor), folder = detr(), tmp_path_factory.mktemp("detr")
    randomise(hf.AutoModelForObjectDetection.from_config(config)).save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def as_default(small_detr, monkeypatch):
    monkeypatch.setattr("utt_deploy.detectors.schedule.DEFAULT_DETECTOR", small_detr)
    return small_detr


def test_int8_agrees_with_fp32(model, small_detr):
    exact, lowered = (HubDetector(small_detr, model.backend, int8=one) for one in (False, True))
    graph = onnx.load(lowered.graph_file.path).graph
    makers = {node.output[0]: node.op_type for node in graph.node}
    weights = [makers.get(node.input[1]) for node in graph.node if node.op_type == "Conv"]
    assert weights == [None] + ["DequantizeLinear"] * (len(weights) - 1)
    for frame in (picture(0), picture(9, size=(240, 320)) // 4):
        expected, found = (one.detect(Sight(model, frame), 0) for one in (exact, lowered))
        assert len(found) == len(expected) > 0
        np.testing.assert_allclose(found.xyxy, expected.xyxy, atol=3)
        np.testing.assert_allclose(found.scores, expected.scores, atol=0.03)


def test_the_command_says_when_it_detects_in_int8(as_default, video, capsys):
    for options, name in ([], f"{as_default} in int8"), (["--detector", as_default], as_default):
        assert track([str(video), "--frames", "1", "--stats", "stats.json", *options]) == 0
        assert f"detecting with {name}\n" in capsys.readouterr().err
        assert json.loads(Path("stats.json").read_bytes())["detector"] == name


@pytest.mark.parametrize(
    ("fps", "options", "every"),
    [
        (7, {}, 10),
        (24, {}, 12),
        (30, {}, 15),
        (1e9, {}, 15),
        (30, {"detect_every": 4}, 4),
        (30, {"detector": "named"}, 10),
    ],
)
def test_the_default_detector_waits_half_a_second(as_default, monkeypatch, fps, options, every):
    seen = []
    monkeypatch.setattr(HubDetector, "detect", lambda *a: seen.append(a[2]) or Detections([]))
    options = {key: as_default if key == "detector" else value for key, value in options.items()}
    tracker = Tracker(mode="mot", device="cpu", **options)
    for number in range(31):
        tracker.update(picture(0), time_seconds=number / fps)
    assert seen == list(range(0, 31, every))


def test_a_download_can_wait_and_its_failure_is_named(monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 10**9)

    def fail(*_, **__):
        # The client waits in milliseconds that fit 32 bits.
        assert 3600 < constants.HF_HUB_ETAG_TIMEOUT < 2**31 / 1000
        raise OSError("Can't load the model.") from ConnectionResetError("reset by peer")

    monkeypatch.setattr(hf.AutoModelForObjectDetection, "from_pretrained", fail)
    with pytest.raises(InputError, match="reset by peer"):
        export_detector("some/detector", Path("out"))


def test_a_folder_that_is_no_detector(model, tmp_path):
    hf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="cannot load the detector"):
        Tracker(model, detector=tmp_path).load_detector()
