from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scene import FRAMES, overlaps, picture, texture, truth

from utt_deploy import Detections, InputError, Tracker
from utt_deploy.detectors.mot_file import MotFileDetector
from utt_deploy.tracking.sight import Sight

NOTHING = np.zeros((0, 5))


@pytest.fixture
def tracker(model):
    return Tracker(model, mode="unified", detector=None)


def test_the_transformer_moves_tracks_between_detections(model):
    tracker = Tracker(model, mode="mot")
    for number in range(FRAMES):
        tracks = tracker.update(picture(number), detections=None if number % 15 else truth(number))
        assert tracks.ids.tolist() == [1, 2]
        assert overlaps(tracks.xyxy, truth(number)).min() > 0.7
    assert set(tracks.sources) == {"detector"}


def test_steady_tracks_rest_between_glances(tracker, monkeypatch):
    glanced, locate = [], Sight.locate
    monkeypatch.setattr(Sight, "locate", lambda *a, **k: glanced.extend(a[1]) or locate(*a, **k))
    tracker.update(picture(0), detections=truth(0))
    for _ in range(FRAMES):
        tracks = tracker.update(picture(0))
        assert overlaps(tracks.xyxy, truth(0)).min() > 0.8
    assert 2 * FRAMES / 7 < len(glanced) < 2 * FRAMES / 4


@pytest.mark.parametrize("still_frames", range(6, 12))
@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_resting_track_notices_a_change_on_that_very_frame(tracker, still_frames, is_hidden):
    for number in range(still_frames):
        tracker.update(picture(0), detections=None if number else truth(0))
    tracks = tracker.update(picture(4, hidden=[0] * is_hidden))
    assert tracks.ids.tolist() == [1, 2][is_hidden:]
    assert overlaps(tracks.xyxy, truth(4)[int(is_hidden) :]).min() > 0.7


def test_a_crowd_is_followed(tracker):
    grid = [[20 + 30 * (n % 20), 20 + 40 * (n // 20), 22, 30, 1, 1] for n in range(200)]
    paths, size = np.array(grid), (660, 460)
    tracker.update(picture(0, paths, size=size), detections=truth(0, paths))
    for number in range(1, 6):
        tracks = tracker.update(picture(number, paths, size=size))
    assert len(tracks) == 200
    assert np.median(overlaps(tracks.xyxy, truth(5, paths))) > 0.75


def test_a_new_track_is_tentative_for_one_frame(tracker):
    assert len(tracker.update(picture(0), detections=NOTHING)) == 0
    assert len(tracker.update(picture(1), detections=truth(1))) == 0
    assert len(tracker.update(picture(2), detections=truth(2))) == 2


def test_detections_alone_carry_a_track_that_the_model_cannot_see(tracker):
    blank = np.zeros((240, 640, 3), np.uint8)
    tracker.update(blank, detections=NOTHING)
    ids = []
    for number in range(20):
        box = [20 + 12 * number, 50, 60 + 12 * number, 130]
        ids += tracker.update(blank, detections=[box]).ids.tolist()
    assert ids == [1] * 19


def test_a_weak_detection_starts_no_track(tracker):
    found = Detections(truth(0), scores=[0.2, 0.9])
    assert overlaps(tracker.update(picture(0), detections=found).xyxy, truth(0)[1]) > 0.99


def test_a_middling_detection_has_to_be_repeated(tracker):
    found = Detections(truth(0)[:1], scores=[0.55])
    counts = [
        len(tracker.update(picture(0), detections=given, time_seconds=time))
        for given, time in ((found, 0), (None, 0.2), (found, 0.4))
    ]
    assert counts == [0, 0, 1]


def test_an_object_that_is_mostly_outside_is_tracked(tracker):
    paths = np.array([[-70, 100, 100, 60, 0, 0]])
    for _ in range(3):
        tracks = tracker.update(picture(0, paths), detections=truth(0, paths))
        assert tracks.ids.tolist() == [1]


@pytest.mark.parametrize(("seconds_hidden", "ids"), [(0.5, [1, 2]), (10, [2, 3])])
def test_a_lost_track_returns_until_it_is_removed(tracker, seconds_hidden, ids):
    for number in range(5):
        tracker.update(picture(number), detections=truth(number), time_seconds=number / 30)
    for number in (5, 6, 7):
        frame, time = picture(number, hidden=[0]), seconds_hidden + number / 30
        tracks = tracker.update(frame, detections=truth(number)[1:], time_seconds=time)
        assert tracks.ids.tolist() == [2]
    for number in (8, 9):
        tracks = tracker.update(picture(number), detections=truth(number))
    assert tracks.ids.tolist() == ids


def test_lost_tracks_are_told_apart_by_look_when_they_return_swapped(tracker):
    paths = np.array([[90, 90, 40, 50, 0, 0], [170, 90, 40, 50, 0, 0]])
    tracker.update(picture(0, paths), detections=truth(0, paths), time_seconds=0)
    for time in (0.4, 0.8):
        tracker.update(picture(0, paths, hidden=[0, 1]), detections=NOTHING, time_seconds=time)
    swapped = paths[::-1] + np.array([0, 40, 0, 0, 0, 0])
    tracks = tracker.update(picture(0, swapped), detections=truth(0, swapped), time_seconds=1.2)
    assert tracks.ids.tolist() == [1, 2]
    assert overlaps(tracks.xyxy, truth(0, swapped)).min() > 0.9


def test_a_weak_detection_keeps_a_track(tracker):
    tracker.update(picture(0), detections=truth(0))
    for number in range(1, FRAMES):
        tracks = tracker.update(picture(number), detections=Detections(truth(number), [0.2, 0.2]))
    assert tracks.ids.tolist() == [1, 2]


@pytest.mark.parametrize("mode", ["mot", "sot"])
def test_tracks_follow_a_jolt_of_several_times_their_size(model, mode):
    world = texture(3, 840, 560, cells=60) // 2 + 64
    world[250:274, 400:420] = texture(0, 20, 24)
    box, tracker = np.array([[400, 250, 420, 274]]), Tracker(model, mode=mode, detector=None)
    for number, (left, top) in enumerate([(100, 100)] * 3 + [(160, 70), (95, 105)]):
        frame, there = world[top : top + 360, left : left + 640], box - (left, top, left, top)
        if number == 0 and mode == "sot":
            tracker.add_target(frame, xyxy=there[0])
        tracks = tracker.update(frame, detections=there if (number, mode) == (0, "mot") else None)
        assert len(tracks) == 1 and overlaps(tracks.xyxy, there) > 0.6


def test_a_hidden_track_coasts_by_time_and_not_by_frames(tracker):
    for time in [*np.arange(60) / 30, 2.4, 2.43, 2.8]:
        path = np.array([[20 + round(150 * time), 50, 40, 80, 0, 0]])
        frame = picture(0, path, hidden=[0] * int(time > 2), size=(640, 240))
        # A weak detection only confirms a box that is already in its place.
        found = Detections(truth(0, path), [0.9 if time < 2 else 0.3])
        tracks = tracker.update(frame, detections=found, time_seconds=time)
        assert tracks.ids.tolist() == [1]


@pytest.mark.parametrize("times", [[5] * 8, [9, 10, 0, 0.04, 0.08, 0.08, 0.12, 0.16]])
def test_a_clock_that_stalls_or_restarts_does_no_harm(tracker, times):
    for number, time in enumerate(times):
        found = None if number else truth(0)
        tracks = tracker.update(picture(number), detections=found, time_seconds=time)
    assert overlaps(tracks.xyxy, truth(7)).min() > 0.7


@pytest.mark.parametrize(("hidden", "runs"), [([], [0, 10, 20]), ([0], [0, 5, 20])])
def test_the_detector_runs_early_for_unsure_tracks_and_no_more_often(
    model, det_file, monkeypatch, hidden, runs
):
    seen, detect = [], MotFileDetector.detect
    monkeypatch.setattr(MotFileDetector, "detect", lambda *a: seen.append(a[2]) or detect(*a))
    tracker = Tracker(model, mode="mot", detector=det_file, detect_every=10)
    for number in range(25):
        tracker.update(picture(number, hidden=hidden if number in (2, 3, 4) else ()))
    assert seen == runs


def test_a_track_that_the_detector_keeps_missing_ends(tracker):
    tracker.update(picture(0), detections=truth(0))
    for _ in range(40):
        tracks = tracker.update(picture(0), detections=NOTHING)
    assert len(tracks) == 0


def test_a_cut_ends_the_tracks_but_a_black_frame_or_a_flash_does_not(tracker):
    tracker.update(picture(0), detections=truth(0))
    tracker.update(picture(1))
    tracker.update(picture(1) * 0)
    assert tracker.update(picture(2) // 2 + 120, detections=truth(2)).ids.tolist() == [1, 2]
    other_shot = texture(9, 320, 240)
    assert tracker.update(other_shot, detections=truth(3)).ids.tolist() == [3, 4]


def test_a_nearby_object_of_another_class_does_not_take_a_track(tracker):
    tracker.update(picture(0), detections=Detections(truth(0)[:1], labels=["car"]))
    for _ in range(2):
        found = Detections(truth(0)[:1] + 10, labels=["person"])
        tracks = tracker.update(picture(0), detections=found)
    assert tracks.labels.tolist() == ["car", "person"]


def test_one_odd_label_does_not_rename_a_track(tracker):
    seen = []
    for label in ["car", "car", "bus", "bus", "bus", "bus"]:
        found = Detections(truth(0)[:1], [0.9], [label])
        seen += tracker.update(picture(0), detections=found).labels.tolist()
    assert seen[:3] == ["car"] * 3 and seen[-1] == "bus"


def test_a_picked_and_detected_object_is_reported_once(tracker):
    tracker.add_target(picture(0), xyxy=truth(0)[1])
    for number in range(FRAMES):
        found = Detections(truth(number), labels=["kite", "car"]) if number % 3 == 0 else None
        tracks = tracker.update(picture(number), detections=found)
        assert tracks.ids.tolist() == [1, 2]
        assert tracks.sources.tolist() == ["user", "detector"]
        assert tracks.labels.tolist() == ["car", "kite"]


def test_picking_a_detected_object_keeps_its_id(tracker):
    tracker.update(picture(0), detections=truth(0))
    assert tracker.add_target(picture(0), xyxy=truth(0)[1] + 2) == 2
    assert tracker.update(picture(1)).sources.tolist() == ["detector", "user"]


def test_a_picked_part_does_not_hide_its_object(tracker):
    tracker.add_target(picture(0), xywh=(35, 35, 16, 16))
    assert len(tracker.update(picture(0), detections=truth(0))) == 3


def test_detections_over_the_edge_and_outside(tracker):
    found = [[-15, -10, 40, 50], [500, 500, 540, 540], [100, 100, 100, 100]]
    assert tracker.update(picture(0), detections=found).xyxy.tolist() == [[0, 0, 40, 50]]


def test_classes_filter_by_name_in_any_case(model):
    tracker = Tracker(model, detector=None, classes=["Sports_Ball "])
    found = Detections(truth(0), labels=["car", "sports ball"])
    assert tracker.update(picture(0), detections=found).labels.tolist() == ["sports ball"]
    with pytest.raises(InputError, match="have no names"):
        tracker.update(picture(1), detections=np.array([[1, 1, 30, 30, 0.9, 0]]))


def test_trackers_share_a_model_and_nothing_else(model):
    def run(_):
        tracker = Tracker(model, mode="mot")
        tracker.update(picture(0), detections=truth(0))
        tracks = [tracker.update(picture(number)) for number in range(1, 6)][-1]
        return tracks.ids.tolist(), tracks.xyxy.tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == [run(0)] * 3


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (np.zeros((2, 3)), "shape"),
        ([[0, 0, 10, 10, 37]], "in 0..1, got 37"),
        ([[50, 50, 10, 10]], "expected xyxy"),
        ([[0, 0, np.inf, 10]], "finite"),
        (np.ones((5001, 4)), "may have 5000"),
    ],
)
def test_bad_detections(tracker, rows, message):
    with pytest.raises(InputError, match=message):
        tracker.update(picture(0), detections=rows)


def test_each_mode_refuses_what_it_would_ignore(model):
    with pytest.raises(InputError, match="no user targets"):
        Tracker(model, mode="mot").add_target(picture(0), xyxy=truth(0)[0])
    with pytest.raises(InputError, match="no detections"):
        Tracker(model, mode="sot").update(picture(0), detections=truth(0))
