import threading
from contextlib import nullcontext

import numpy as np
import pytest
from scene import overlaps, picture, texture, truth

from utt_deploy import BackendError, InputError, Model, Tracker
from utt_deploy.tracking.identity import identify

SIZE = (960, 540)
HERE, THERE = np.array([[60, 60, 40, 50, 1, 0]]), np.array([[800, 420, 40, 50, -1, 0]])


def shot(number, path=HERE, **options):
    return picture(number, path, size=SIZE, **options)


def held(model, **options):
    tracker = Tracker(model, mode="sot", **options)
    tracker.add_target(shot(0), xyxy=truth(0, HERE)[0])
    for number in range(1, 6):
        tracks = tracker.update(shot(number))
    return tracker, tracks


@pytest.fixture
def searches(monkeypatch):
    names, call = [], Model.call

    def counted(self, job, name, tensors, keep=False):
        names.extend([name] * (name == "global_search"))
        return call(self, job, name, tensors, keep=keep)

    monkeypatch.setattr(Model, "call", counted)
    return names


@pytest.mark.parametrize(
    "away",
    [shot(0, hidden=[0]), np.zeros_like(shot(0)), texture(9, *SIZE, 7)],
    ids=["hidden", "black", "another shot"],
)
@pytest.mark.parametrize("zoom", [1, 2])
def test_a_lost_target_is_found_anywhere_under_its_id(model, away, zoom):
    tracker, before = held(model)
    for _ in range(12):
        tracks = tracker.update(away)
        assert not tracks.visible[0]
    np.testing.assert_allclose(np.ptp(tracks.xyxy[0, ::2]), np.ptp(before.xyxy[0, ::2]), atol=0.01)
    path = THERE * (1, 1, zoom, zoom, 1, 1)
    for number in range(15):
        tracks = tracker.update(shot(number, path))
    assert tracks.visible.tolist() == [True] and tracks.ids.tolist() == [1]
    assert overlaps(tracks.xyxy, truth(14, path)) > 0.7


@pytest.mark.parametrize(("channels", "likeness"), [([0, 1, 2], 0.5), ([1, 1, 1], 0)])
def test_only_a_video_in_colour_is_judged_by_its_histograms(channels, likeness):
    frame = np.ascontiguousarray(texture(0, *SIZE, 30)[..., channels])
    # One box twice, with projections that have nothing in common.
    first, second = identify(frame, truth(0, HERE).repeat(2, 0).astype(float), np.eye(2))
    assert first @ second == pytest.approx(likeness) and first @ first == pytest.approx(1)


def test_a_twin_that_was_there_before_is_not_taken_for_the_target(model):
    def with_twin(image):
        image[300:350, 400:440] = texture(0, 40, 50)
        image[300:310, 400:440] = 255 - image[300:310, 400:440]
        return image

    def visible_while_away(before):
        tracker = Tracker(model, mode="sot")
        tracker.add_target(before(shot(0)), xyxy=truth(0, HERE)[0])
        tracker.update(before(shot(1)))
        return any(tracker.update(with_twin(shot(0, hidden=[0]))).visible[0] for _ in range(20))

    assert visible_while_away(lambda image: image)
    assert not visible_while_away(with_twin)


def test_a_look_alike_is_given_up_when_the_target_returns(model):
    def with_twin(image):
        image[300:350, 400:440] = texture(0, 40, 50)
        image[300:320, 400:440] = 255 - image[300:320, 400:440]
        return image

    tracker, _ = held(model)
    for _ in range(14):
        tracker.update(shot(0, hidden=[0]))
    for _ in range(12):
        tracks = tracker.update(with_twin(shot(0, hidden=[0])))
    assert tracks.visible[0] and overlaps(tracks.xyxy, [400, 300, 440, 350]) > 0.5
    doubtful = tracks.scores[0]
    for _ in range(45):
        tracks = tracker.update(with_twin(shot(0, THERE)))
    assert overlaps(tracks.xyxy, truth(0, THERE)) > 0.7 and tracks.scores[0] > doubtful


def test_a_target_is_found_although_its_exact_double_was_seen(model):
    def with_double(image):
        image[60:110, 300:340] = texture(0, 40, 50)
        return image

    tracker = Tracker(model, mode="sot")
    tracker.add_target(with_double(shot(0)), xyxy=truth(0, HERE)[0])
    tracker.update(with_double(shot(1)))
    for _ in range(40):
        tracks = tracker.update(with_double(shot(0, hidden=[0])))
        assert not tracks.visible[0]
    for _ in range(15):
        tracks = tracker.update(with_double(shot(0, THERE)))
    assert tracks.visible[0] and overlaps(tracks.xyxy, truth(0, THERE)) > 0.7


@pytest.mark.parametrize(("changed_rows", "is_kept"), [(10, True), (35, False)])
def test_a_steady_target_is_not_exchanged_for_a_neighbour(model, changed_rows, is_kept):
    path, tracker = np.array([[400, 200, 60, 50, 0, 0]]), Tracker(model, mode="sot")
    still, moved = shot(0, path), shot(40, np.array([[400, 200, 60, 50, 1, 0]]))
    moved[200 : 200 + changed_rows, 440:500] = texture(5, 60, 50)[:changed_rows]
    tracker.add_target(still, xyxy=truth(0, path)[0])
    for _ in range(60):
        tracker.update(still)
    assert {tracker.update(moved).visible[0] for _ in range(30)} == {is_kept}


@pytest.mark.parametrize(("when", "count"), [("lost", 0), ("always", 5), ("never", 0)])
def test_when_the_search_runs(model, searches, when, count):
    tracker, tracks = held(model, search=when)
    assert len(searches) == count and overlaps(tracks.xyxy, truth(5, HERE)) > 0.7
    for number in range(20):
        tracks = tracker.update(shot(number, THERE))
    assert tracks.visible[0] == (when != "never") == bool(searches)


@pytest.mark.parametrize(("size", "count"), [((320, 240), 10), ((1280, 720), 5)])
def test_large_tiles_are_searched_on_every_other_frame(model, searches, size, count):
    tracker, frame = Tracker(model, mode="sot"), picture(0, HERE, size=size)
    tracker.add_target(frame, xyxy=truth(0, HERE)[0])
    for _ in range(2):  # The first round includes the wait after a loss.
        searches.clear()
        for _ in range(10):
            tracker.update(np.zeros_like(frame))
    assert len(searches) == count


def test_many_lost_targets_take_turns(model, searches):
    tracker = Tracker(model, mode="sot")
    for _ in range(6):
        tracker.add_target(picture(0), xyxy=truth(0)[0])
    counts = []
    for _ in range(6):
        tracker.update(np.zeros_like(picture(0)))
        counts.append(len(searches))
    # A short loss is left to the local search.
    assert counts == [0, 0, 0, 0, 2, 4]
    tracker.remove_target(3)
    for number in range(12):
        tracks = tracker.update(picture(number, np.array([[240, 170, 40, 50, 0, 0]])))
    assert tracks.visible.tolist() == [True] * 5


def test_the_callers_frame_may_be_used_again(model):
    frame, trackers = shot(0), [Tracker(model, mode="sot") for _ in range(2)]
    for tracker, image in zip(trackers, (frame, shot(0)), strict=True):
        tracker.add_target(image, xyxy=truth(0, HERE)[0])
    frame[:] = shot(0, THERE)
    for _ in range(12):
        reused, fresh = (tracker.update(frame) for tracker in trackers)
        assert reused.xyxy.tolist() == fresh.xyxy.tolist()
    assert reused.visible[0]


@pytest.mark.parametrize("size", [(3, 3), (4000, 20), (20, 900)])
def test_odd_frames_can_be_searched(model, size):
    tracker = Tracker(model, mode="sot", search="always")
    tracker.add_target(texture(0, *size, 40), xywh=(0, 0, 3, 3))
    for seed in range(1, 10):
        assert np.isfinite(tracker.update(texture(seed, *size, 40) * (seed % 3 > 0)).xyxy).all()


@pytest.mark.parametrize("fails", [False, True])
def test_only_a_lost_target_waits_for_the_search_to_load(monkeypatch, searches, fails):
    model, may_load = Model(device="cpu"), threading.Event()
    load = model.backend.load

    def held_up(graph):
        if graph.path.stem == "global_search":
            assert may_load.wait(60)
            if fails:
                raise BackendError("no memory")
        return load(graph)

    monkeypatch.setattr(model.backend, "load", held_up)
    tracker, tracks = held(model)
    assert tracks.visible[0] and not model.is_loaded("global_search")
    may_load.set()
    with pytest.raises(BackendError, match="no memory") if fails else nullcontext():
        for _ in range(12):
            tracker.update(shot(0, hidden=[0]))
    assert bool(searches) != fails


def test_a_search_that_cannot_run_is_refused(model):
    with pytest.raises(InputError, match="paper's policy has no global search"):
        Tracker(model, policy="paper", search="always")
