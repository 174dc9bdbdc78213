import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scene import det_rows, picture, truth

from utt_deploy import InputError, Tracker


def first_tracks(model, text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "DET.TXT")
        path.write_bytes(text.encode())
        return Tracker(model, detector=path).update(picture(0))


@given(
    separator=st.sampled_from([",", ", ", ",\t", ";", "\t", " ", "   "]),
    ending=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\n,,,,\n"]),
    start=st.sampled_from(["", "\ufeff", "Run 3, camera 2\n", "frame,id,x,y,w,h,score\n", "# a\n"]),
    decimal_comma=st.booleans(),
    rows=st.permutations(det_rows()[:6]),
)
def test_files_as_people_save_them(model, separator, ending, start, decimal_comma, rows):
    mark = "," if decimal_comma and separator in (";", "\t") else "."
    lines = (separator.join(str(value).replace(".", mark) for value in row) for row in rows)
    tracks = first_tracks(model, start + ending.join(lines))
    assert sorted(tracks.xyxy.tolist()) == (truth(0) + (0.5, 0, 0.5, 0)).tolist()  # noqa: RUF005


def test_a_header_says_which_column_is_which(model):
    tracks = first_tracks(model, ",Conf,Frame,bb_top,bb_left,H,W\n,0.9,1,21,11,40,30\n")
    assert tracks.xyxy.tolist() == [[10, 20, 40, 60]]


def test_scores_on_another_scale_keep_their_order(model):
    rows = [f"1,-1,{1 + 30 * n},1,20,40,{score}" for n, score in enumerate([-3, 95, 12, 40, 60])]
    tracks = first_tracks(model, "\n".join(rows))
    assert tracks.xyxy[:, 0].tolist() == [30, 120, 90]
    assert 0 < tracks.scores.min() < tracks.scores.max() <= 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        ("frame,id,x1,y1,x2,y2\n1,1,5,5,20,20\n", "line 1: the header names no width"),
        ("1,-1,5,5,20,20,1\n2,-1,5,5\n", "line 2: expected at least 6 columns"),
        ("1,-1,5,five,20,20,1\n", "line 1: 'five' is not a number"),
        ("1,-1,5,5,20,20,nan\n", "'nan' is not a number"),
        ("0,-1,5,5,20,20,1\n", "whole numbers from 1"),
        ("1,-1,5,5,-20,20,1\n", "negative"),
    ],
)
def test_a_bad_file_names_the_cause(model, text, message):
    with pytest.raises(InputError, match=message):
        first_tracks(model, text)
