"""Small random-weight models of each family, through export, the cache and the tracker."""

import cv2
import numpy as np
import pytest
import torch
import transformers as hf
from scene import picture

from utt_deploy import InputError, Tracker
from utt_deploy.detectors.hub import HubDetector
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
        network.class_labels_classifier.bias.data[1] += 6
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
    expected["scores"] **= 5 if family is detr else 1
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


def test_a_folder_that_is_no_detector(model, tmp_path):
    hf.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="cannot load the detector"):
        Tracker(model, detector=tmp_path).load_detector()
