"""Whole runs of the paper's model, and of the authors' policy."""

import json
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import scene
from authors_checkpoint import REFERENCE

from utt_deploy import Detections, InputError, Model, Tracker, boxes
from utt_deploy.cli.track import main
from utt_deploy.tracking.sight import Sight, Sighting

GOLDEN = np.load(REFERENCE / "resnet50.npz")
PIXELS = 0.03
# So narrow that the whole-frame view is small and quick.
STRIP = scene.texture(0, 600, 40, cells=30)


def track_folder(model, images, *options):
    Path("frames").mkdir()
    for number, image in enumerate(images):
        cv2.imwrite(f"frames/{number}.png", image[..., ::-1])
    fixed = ["frames", "--model", str(model.bundle.folder), "--policy", "paper", "--out", "o.jsonl"]
    assert main([*fixed, "--threads", "1", *options]) == 0
    return [json.loads(line)["tracks"] for line in Path("o.jsonl").read_text().splitlines()]


def check_tracks(golden, number, ids, xyxy, scores, labels):
    rows = golden[(golden[:, 0] == number) & (golden[:, 8] == 1)]
    rows = rows[rows[:, 1].argsort()]
    assert list(ids) == rows[:, 1].tolist()
    np.testing.assert_allclose(np.reshape(xyxy, (-1, 4)), rows[:, 2:6], atol=PIXELS)
    np.testing.assert_allclose(scores, rows[:, 6], atol=5e-4)
    assert [int(label.replace("person", "2")) for label in labels] == rows[:, 7].tolist()


@pytest.fixture
def calls(monkeypatch):
    """The graphs that run, and the images that the backbone is given."""
    counts, run = Counter(), Model.call
    counts.given = {"images": [], "padding": [], "moved": []}

    def counted(self, job, name, tensors, keep=False):
        counts[name] += 1
        results = run(self, job, name, tensors, keep=keep)
        for key in counts.given.keys() & {*self.bundle.graphs[name].inputs, *results}:
            counts.given[key].append((tensors | results)[key][0])
        return results

    monkeypatch.setattr(Model, "call", counted)
    return counts


def test_the_authors_sot_run(paper_model, calls):
    box = ",".join(map(str, GOLDEN["track_sot.init_box"]))
    frames = track_folder(paper_model, GOLDEN["track_sot.frames"], "--mode", "sot", "--box", box)
    expected = boxes.xywh_to_xyxy(GOLDEN["track_sot.boxes"])
    np.testing.assert_allclose([track["xyxy"] for (track,) in frames], expected, atol=PIXELS)
    crops = np.array(calls.given["images"])[:, ::8, ::8]
    np.testing.assert_array_equal(crops, GOLDEN["track_sot.crops"])
    np.testing.assert_array_equal(calls.given["padding"], GOLDEN["track_sot.crop_masks"][1:])
    assert calls == {"backbone": 6, "target_encoder": 1, "decoder": 5, "target_transformer": 5}


def test_the_authors_mot_run(paper_model, calls):
    frames = track_folder(paper_model, GOLDEN["track_mot.frames"], "--mode", "mot")
    for number, tracks in enumerate(frames):
        columns = ([track[key] for track in tracks] for key in ("id", "xyxy", "score", "label"))
        check_tracks(GOLDEN["track_mot.tracks_thresh0"], number, *columns)
    assert [image.shape[:2] for image in calls.given["images"]] == [(320, 1440)] * 6
    moved = np.concatenate(calls.given["moved"]) * 120 / 320
    np.testing.assert_allclose(moved, GOLDEN["track_mot.moved"][:, 1:], atol=0.2)


def test_the_authors_association_through_loss_recovery_and_expiry(paper_model, monkeypatch):
    logits, placed, moved = (GOLDEN[f"assoc.{key}"] for key in ("logits", "boxes", "moved"))
    frame = np.zeros((*GOLDEN["assoc.size"], 3), np.uint8)

    def locate(sight, expected, templates, search):
        centre, extent = np.hsplit(moved[number, : len(expected)] * np.tile(sight.size, 2), 2)
        return Sighting(boxes.from_centres(centre, extent), None, None, None)

    monkeypatch.setattr(Sight, "detect", lambda _: (logits[number], placed[number]))
    monkeypatch.setattr(Sight, "embed", lambda *_, **__: None)
    monkeypatch.setattr(Sight, "locate", locate)
    tracker = Tracker(paper_model, mode="mot", policy="paper")
    for number in range(len(logits)):
        tracks = tracker.update(frame)
        columns = tracks.ids, tracks.xyxy, tracks.scores, tracks.labels
        check_tracks(GOLDEN["assoc.tracks_thresh0"], number, *columns)


@pytest.mark.parametrize("policy", ["default", "paper"])
def test_unified_mode_runs_no_graph_twice_on_the_frame(paper_model, calls, policy):
    tracker = Tracker(paper_model, policy=policy)
    tracker.update(STRIP, detections=None)
    tracker.update(STRIP, detections=np.array([[400, 5, 440, 35]]))
    tracker.add_target(STRIP[::-1], xywh=(20, 5, 30, 30))
    calls.clear()
    calls.given["images"].clear()
    assert "user" in tracker.update(STRIP).sources
    assert sorted(image.shape[:2] for image in calls.given["images"]) == [(96, 1440), (352, 352)]
    assert calls["deep_backbone"] == calls["detector"] == calls["decoder"] == 1
    assert calls["target_encoder"] == 0


def test_where_the_authors_code_crashes(paper_model):
    """Frames with no candidates, with fewer than the last, and with outside detections."""
    tracker = Tracker(paper_model, mode="mot", policy="paper", detector=None)
    rows = np.array([[20, 5, 50, 35, 0.9], [500, 5, 540, 35, 0.8]])
    frames = [rows[:0], rows, rows[:1], None, rows[:0], rows[:0]]
    counts = [len(tracker.update(STRIP, detections=found)) for found in frames]
    assert counts == [0, 2, 1, 1, 0, 0]


def test_without_presence_the_detector_vouches_for_tracks(paper_model, caplog, monkeypatch):
    # Synthetic weights would throw the boxes about.
    run = Model.call
    monkeypatch.setattr(
        Model,
        "call",
        lambda self, job, name, tensors, keep=False: (
            {"moved": tensors["boxes"]}
            if "transformer" in name
            else run(self, job, name, tensors, keep=keep)
        ),
    )
    tracker = Tracker(paper_model, mode="mot", detector=None)
    assert "has no presence score" in caplog.text
    seen, nothing = Detections([[100, 5, 130, 35]], [0.7]), Detections([])
    results = [tracker.update(STRIP, detections=one) for one in (seen, None, nothing, None, seen)]
    assert [tracks.ids.tolist() for tracks in results] == [[1], [1], [], [], [1]]
    assert results[1].scores == pytest.approx([0.7])


def test_a_picked_target_stays_a_box_in_the_frame(paper_model):
    tracker = Tracker(paper_model, mode="sot")
    tracker.add_target(scene.picture(0), xywh=(290, 200, 60, 60))
    for number in range(1, 5):
        tracks = tracker.update(scene.picture(number))
        assert tracks.visible.all() and tracks.scores.tolist() == [1]
        assert (boxes.extents(tracks.xyxy) > 0).all() and tracks.xyxy.max() <= scene.WIDTH


@pytest.mark.parametrize("mode", ["sot", "mot"])
def test_the_authors_policy_also_drives_nano(model, mode):
    tracker = Tracker(model, mode=mode, policy="paper", detector=None)
    for box in scene.truth(0) if mode == "sot" else ():
        tracker.add_target(scene.picture(0), xyxy=box)
    for number in range(10):
        found = scene.truth(number) if mode == "mot" and number % 4 == 0 else None
        tracks = tracker.update(scene.picture(number), detections=found)
    assert tracks.ids.tolist() == [1, 2]
    assert scene.overlaps(tracks.xyxy, scene.truth(9)).min() > 0.6


def test_builtin_classes(paper_model, model):
    with pytest.raises(InputError, match="no class 'car'"):
        Tracker(paper_model, classes=["car"])
    with pytest.raises(InputError, match="utt-nano has no built-in detector"):
        Tracker(model, detector="builtin")
