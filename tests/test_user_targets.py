import cv2
import numpy as np
import pytest
from scene import FRAMES, HEIGHT, WIDTH, overlaps, picture, texture, truth

from utt_deploy import InputError, Model, Tracker
from utt_deploy.tracking import user_targets
from utt_deploy.tracking.box import Box
from utt_deploy.tracking.sight import Sight


@pytest.fixture
def tracker(model):
    return Tracker(model, mode="sot")


def test_targets_are_followed(tracker):
    ids = [tracker.add_target(picture(0), xyxy=box) for box in truth(0)]
    for number in range(1, FRAMES):
        tracks = tracker.update(picture(number))
        assert overlaps(tracks.xyxy, truth(number)).min() > 0.7
    assert tracks.ids.tolist() == ids == [1, 2]
    assert tracks.visible.all()
    assert set(tracks.sources) == {"user"}


def test_the_picked_frame_gives_the_picked_box(tracker):
    tracker.add_target(picture(0), xywh=(30.5, 30, 40, 50), label="kite")
    tracks = tracker.update(picture(0))
    assert tracks.xyxy.tolist() == [[30.5, 30, 70.5, 80]]
    assert tracks.labels.tolist() == ["kite"]


def test_add_correct_and_remove_on_later_frames(tracker):
    first = tracker.add_target(picture(0), xyxy=truth(0)[0])
    tracker.update(picture(1))
    second = tracker.add_target(picture(1), xywh=(150, 20, 30, 30))
    tracker.correct_target(second, picture(1), xyxy=truth(1)[1])
    tracker.remove_target(first)
    tracks = tracker.update(picture(2))
    assert tracks.ids.tolist() == [second]
    assert overlaps(tracks.xyxy, truth(2)[1]) > 0.7
    assert tracker.add_target(picture(2), xyxy=truth(2)[0]) == 3


def test_a_hidden_target_stays_listed_and_comes_back(tracker):
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    for number in range(1, 12):
        is_hidden = 4 <= number < 8
        tracks = tracker.update(picture(number, hidden=[0] * is_hidden))
        assert tracks.visible.tolist() == [not is_hidden]
    assert overlaps(tracks.xyxy, truth(11)[0]) > 0.7


def test_a_target_is_not_visible_in_another_shot(tracker):
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    frames = [picture(1), picture(2), *[texture(9, WIDTH, HEIGHT, 30)] * 3, picture(3)]
    visible = [tracker.update(frame).visible[0] for frame in frames]
    assert visible == [True, True, False, False, False, True]


def test_a_target_that_is_not_visible_learns_no_look(model, monkeypatch):
    # As after a cut, a clear likeness is still not enough to count as visible.
    monkeypatch.setattr("utt_deploy.tracking.user_targets.KEEP_PRESENCE", 1.1)
    tracker = Tracker(model, mode="sot", search="never")
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    scores = {tracker.update(picture(2) // 2 + 40).scores.item() for _ in range(4)}
    assert len(scores) == 1 and min(scores) > 0.8


def test_a_target_that_leaves_keeps_a_box_in_the_frame(tracker):
    path = np.array([[-10, 100, 40, 40, -4, 0]])
    tracker.add_target(picture(0, path), xyxy=truth(0, path)[0])
    for number in range(1, 25):
        tracks = tracker.update(picture(number, path))
        x1, y1, x2, y2 = tracks.xyxy[0]
        assert 0 <= x1 < x2 <= WIDTH and 0 <= y1 < y2 <= HEIGHT
    assert not tracks.visible[0]


def test_targets_do_not_depend_on_how_many_there_are(model, tracker):
    crowd = Tracker(model, mode="sot")
    for _ in range(40):
        crowd.add_target(picture(0), xyxy=truth(0)[0])
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    alone = tracker.update(picture(1)).xyxy
    np.testing.assert_allclose(crowd.update(picture(1)).xyxy, alone.repeat(40, 0), atol=0.01)


def test_empty_tracks_have_the_same_types(tracker):
    empty = tracker.update(picture(0))
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    full = tracker.update(picture(1))
    for name, value in vars(empty).items():
        other = getattr(full, name)
        assert (value.dtype.type, value.shape) == (other.dtype.type, (0, *other.shape[1:]))


@pytest.mark.parametrize(
    ("box", "message"),
    [
        ({"xywh": (400, 10, 20, 20)}, "outside the 320 x 240 frame"),
        ({"xywh": (10, 10, 0, 20)}, "at least 2 pixels"),
        ({"xyxy": (50, 50, 20, 20)}, "at least 2 pixels"),
        ({"xyxy": (0, 0, np.nan, 20)}, "at least 2 pixels"),
        ({"xywh": (1, 2, 3)}, "four numbers"),
        ({}, "either xyxy= or xywh="),
    ],
)
def test_a_bad_box_changes_nothing(tracker, box, message):
    target = tracker.add_target(picture(0), xyxy=truth(0)[0])
    with pytest.raises(InputError, match=message):
        tracker.correct_target(target, picture(0), **box)
    assert tracker.update(picture(0)).xyxy.tolist() == truth(0)[:1].tolist()


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (None, "got NoneType"),
        (np.zeros((240, 320), np.uint8), r"shape \(240, 320\)"),
        (np.zeros((240, 320, 3)), "got float64"),
        (np.zeros((100, 320, 3), np.uint8), "earlier ones were 320 x 240"),
        (np.zeros((1, 20_000, 3), np.uint8), "limited to 16384"),
    ],
)
def test_bad_frames(tracker, frame, message):
    tracker.update(picture(0))
    with pytest.raises(InputError, match=message):
        tracker.update(frame)


def test_unknown_id(tracker):
    with pytest.raises(InputError, match="no track has ID 7"):
        tracker.remove_target(7)


@pytest.fixture
def network_runs(monkeypatch):
    runs, call = [], Model.call
    monkeypatch.setattr(Model, "call", lambda *a, **k: runs.append(a[2]) or call(*a, **k))
    return lambda: runs.count("refiner")


@pytest.mark.parametrize("seed", range(6))
def test_flow_carries_a_steady_target_between_fits(tracker, network_runs, seed):
    rng = np.random.default_rng(seed)
    (x, y), (wider, higher) = rng.uniform(-2, 2, 2), rng.uniform(-0.01, 0.01, 2)
    start = np.array([[140, 100, 50, 40, 0, 0]])
    first = cv2.GaussianBlur(picture(0, start), (0, 0), 1)
    tracker.add_target(first, xyxy=truth(0, start)[0])
    before = network_runs()
    for number in range(1, 25):
        scale = 1 + number * np.array([wider, higher])
        shift = number * np.array([x, y]) + (1 - scale) * (165, 120)
        frame = cv2.warpAffine(first, np.column_stack([np.diag(scale), shift]), (WIDTH, HEIGHT))
        expected = truth(0, start).reshape(2, 2) * scale + shift
        # Flow keeps proportions, so the box lags a stretch until the next fit.
        assert overlaps(tracker.update(frame).xyxy, expected) > 0.75
    assert 2 <= network_runs() - before <= 8


@pytest.mark.parametrize("seed", range(6))
def test_the_refiner_brings_a_loose_box_back_to_its_object(model, seed):
    model.load(["refiner"])
    look = Sight(model, picture(0)).refine([Box.of(truth(0)[0])], None)[0].look
    loose = truth(5)[0] + np.random.default_rng(seed).choice([-7, 7], 4)
    (fit,) = Sight(model, picture(5)).refine([Box.of(loose)], [look])
    assert overlaps(fit.box.xyxy, truth(5)[0]) > max(overlaps(loose, truth(5)[0]), 0.8)


def test_a_search_that_confirms_a_doubted_fit_needs_no_second_one(
    tracker, network_runs, monkeypatch
):
    monkeypatch.setattr(user_targets, "SURE_FIT", (2, 0))
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    counts = [network_runs()]
    for number in range(1, 25):
        assert overlaps(tracker.update(picture(number)).xyxy, truth(number)[0]) > 0.7
        counts.append(network_runs())
    assert max(np.diff(counts)) == 1


@pytest.mark.parametrize("frames_before", range(1, 8))
def test_a_target_is_missed_on_the_very_frame_that_hides_it(tracker, frames_before):
    tracker.add_target(picture(0), xyxy=truth(0)[0])
    for number in range(frames_before):
        assert tracker.update(picture(number)).visible[0]
    assert not tracker.update(picture(frames_before, hidden=[0])).visible[0]


@pytest.mark.parametrize(
    "arrange",
    [
        lambda image: np.pad(image, ((3, 3), (5, 5), (0, 0)))[3:-3, 5:-5],
        lambda image: image[::-1].copy()[::-1],
        lambda image: image[..., ::-1].copy()[..., ::-1],
        np.asfortranarray,
    ],
    ids=["slice", "bottom-up", "reversed channels", "columns first"],
)
def test_the_layout_of_a_frame_in_memory_changes_nothing(model, arrange):
    def follow(frames):
        tracker = Tracker(model, mode="sot")
        tracker.add_target(frames[0], xyxy=truth(0)[0])
        return [tracker.update(frame).xyxy for frame in frames]

    frames = [picture(number, hidden=[0] * (3 < number < 12)) for number in range(16)]
    np.testing.assert_array_equal(follow(list(map(arrange, frames))), follow(frames))
