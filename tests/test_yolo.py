"""Each layout is a tiny ONNX file that reports one object, if it is given the right pixels."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from utt_deploy import InputError, Tracker

SIDE, CELLS, CLASSES = 64, 8 * 8 + 4 * 4 + 2 * 2, 3
# Pure red, twice as wide as high: it is scaled by a quarter and fills half of the input.
FRAME = np.full((128, 256, 3), (0, 0, 255), np.uint8)
BOX = [48, 16, 112, 80]


def write_detector(output, *, channel, full_scale, names=None):
    """The output is scaled by one pixel, which is 1 only for the right channel order and range."""
    constants = {
        "found": output[None].astype(np.float32),
        "at": np.array([[0, channel, 24, 24]]),
        "unit": np.float32(full_scale),
    }
    nodes = [
        helper.make_node("GatherND", ["images", "at"], ["pixel"]),
        helper.make_node("Div", ["pixel", "unit"], ["gain"]),
        helper.make_node("Mul", ["found", "gain"], ["output"]),
    ]
    graph = helper.make_graph(
        nodes,
        "detector",
        [helper.make_tensor_value_info("images", onnx.TensorProto.FLOAT, [1, 3, SIDE, SIDE])],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    detector = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
    helper.set_model_props(detector, {"names": repr(names)} if names else {})
    onnx.save(detector, "detector.onnx")
    return "detector.onnx"


def yolox():
    rows = np.zeros((CELLS, 5 + CLASSES))
    # Cell (2, 1) of stride 8, and a weaker twin beside it that NMS must remove.
    rows[8 + 2] = 0.5, 0.5, np.log(2), np.log(2), 0.9, 0, 1, 0
    rows[8 + 3] = -0.25, 0.5, np.log(2), np.log(2), 0.8, 0, 1, 0
    return write_detector(rows, channel=2, full_scale=255), "1"


def ultralytics(rows):
    names = {0: "cat", 1: "Dog", 2: "emu"}
    return write_detector(rows, channel=0, full_scale=1, names=names), "Dog"


def yolov5():
    rows = np.zeros((3 * CELLS, 5 + CLASSES))
    rows[5] = 20, 28, 16, 16, 0.9, 0, 1, 0
    return ultralytics(rows)


def yolov8():
    rows = np.zeros((CELLS, 4 + CLASSES))
    rows[5] = 20, 28, 16, 16, 0, 0.9, 0
    return ultralytics(rows.T)


def end_to_end():
    rows = np.zeros((300, 6))
    rows[0] = 12, 20, 28, 36, 0.9, 1
    return ultralytics(rows)


@pytest.mark.parametrize("layout", [yolox, yolov5, yolov8, end_to_end])
def test_layouts(model, layout):
    path, label = layout()
    tracks = Tracker(model, detector=path, classes=[label.lower()]).update(FRAME)
    np.testing.assert_allclose(tracks.xyxy, [BOX], atol=1e-3)
    assert tracks.labels.tolist() == [label]
    assert tracks.scores.tolist() == pytest.approx([0.9])


@pytest.mark.parametrize("layout", [yolox, yolov5, yolov8, end_to_end])
def test_a_frame_with_nothing_in_it(model, layout):
    assert len(Tracker(model, detector=layout()[0]).update(FRAME * 0)) == 0


def test_the_detector_runs_every_k_frames(model):
    tracker = Tracker(model, detector=yolov8()[0], detect_every=4)
    tracker.update(FRAME * 0)
    for _ in range(3):
        tracker.update(FRAME)
    # A track started in those frames would have taken the first ID.
    assert tracker.add_target(FRAME, xywh=(200, 90, 20, 20)) == 1
    tracker.update(FRAME)
    assert tracker.add_target(FRAME, xywh=(150, 90, 20, 20)) == 3


def test_a_classifier_is_refused(model):
    path = write_detector(np.zeros(1000), channel=0, full_scale=1)
    with pytest.raises(InputError, match=r"shape \(1, 1000\)"):
        Tracker(model, detector=path).load_detector()
