import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scene import HEIGHT, WIDTH, picture

from utt_deploy import Tracker, boxes
from utt_deploy.tracking.association import match
from utt_deploy.tracking.box import Box
from utt_deploy.tracking.views import following_views

positions, sides = st.floats(-300, 4000), st.floats(2, 3000)
box_arrays = st.lists(st.tuples(positions, positions, sides, sides), max_size=12).map(
    lambda rows: boxes.xywh_to_xyxy(np.reshape(rows, (-1, 4)))
)


@given(box_arrays, box_arrays)
def test_iou_is_a_symmetric_share(first, second):
    overlap = boxes.iou(first, second)
    assert overlap.shape == (len(first), len(second))
    assert ((overlap >= 0) & (overlap <= 1 + 1e-9)).all()
    np.testing.assert_allclose(overlap, boxes.iou(second, first).T)
    np.testing.assert_allclose(boxes.iou(first, first).diagonal(), 1)
    generalised = boxes.generalised_iou(first, second)
    assert ((generalised >= -1) & (generalised <= overlap + 1e-9)).all()


@given(box_arrays)
def test_a_single_box_behaves_as_a_row_of_an_array(xyxy):
    singles = [Box.of(row) for row in xyxy.tolist()]
    kept = np.reshape([box.in_reach(WIDTH, HEIGHT).xyxy for box in singles], (-1, 4))
    np.testing.assert_allclose(
        kept, boxes.keep_in_reach(xyxy, np.array([WIDTH, HEIGHT])), atol=1e-6
    )
    for first, second in itertools.pairwise(singles):
        halfway = np.mean([first.xyxy, second.xyxy], 0)
        np.testing.assert_allclose(first.towards(second, 0.5).xyxy, halfway, atol=1e-6)


@given(arrays(float, st.tuples(st.integers(0, 4), st.integers(0, 4)), elements=st.floats(-3, 2)))
def test_matching_is_one_to_one_and_the_best(similarity):
    rows, columns = match(similarity, 0.3)
    assert len(set(rows)) == len(set(columns)) == len(rows)
    assert (similarity[rows, columns] > 0.3).all()
    gains = np.zeros((4, 4))
    gains[: len(similarity), : similarity.shape[1]] = np.maximum(similarity - 0.3, 0)
    best = max(gains[range(4), order].sum() for order in itertools.permutations(range(4)))
    assert gains[rows, columns].sum() == pytest.approx(best, abs=1e-6)


@given(box_arrays, st.integers(1, 150))
def test_every_target_is_in_one_view_that_the_engines_accept(model, xyxy, copies):
    xyxy = np.concatenate([xyxy + 7 * step for step in range(copies)])
    rules, seen = model.bundle.views, []
    for batch in following_views(xyxy, rules):
        seen += batch.members.ravel().tolist()
        assert np.less_equal(batch.members.shape, (rules.max_views, rules.max_targets)).all()
        assert max(batch.width, batch.height) <= rules.max_side
        in_view = batch.to_view(xyxy)
        centres = boxes.centres(in_view.reshape(-1, 4))
        assert ((centres >= 0) & (centres <= (batch.width, batch.height))).all()
        np.testing.assert_allclose(batch.to_frame(in_view), xyxy[batch.members], atol=0.05)
    assert sorted(seen) == list(range(len(xyxy)))


@given(st.lists(st.none() | box_arrays, min_size=2, max_size=5))
def test_any_detections_give_sound_tracks(model, frames):
    tracker = Tracker(model, detector=None)
    for number, xyxy in enumerate(frames):
        tracks = tracker.update(picture(number), detections=None if xyxy is None else xyxy / 4)
        assert (np.diff(tracks.ids) > 0).all()
        assert (boxes.extents(tracks.xyxy) > 0).all()
        assert ((tracks.xyxy >= 0) & (tracks.xyxy <= [WIDTH, HEIGHT] * 2)).all()
        assert ((tracks.scores >= 0) & (tracks.scores <= 1)).all()
