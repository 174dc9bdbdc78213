import json
import zipfile
from pathlib import Path

import layouts
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from layouts import ABSENT, FRAMES, NUMBERS, rows, write, xywh

from utt_deploy.cli.evaluate import main
from utt_deploy.io.rows import read_box_rows

pytestmark = pytest.mark.usefixtures("model")


def scores(*arguments, out="out"):
    assert main([*arguments, "--out", out]) == 0
    return json.loads(Path(out, "scores.json").read_text())["all sequences"]


@pytest.mark.parametrize(
    ("layout", "files"),
    [
        ("lasot", ["kite-1.txt"]),
        ("trackingnet", ["-aB_c1_0.txt"]),
        ("video", ["kite.txt"]),
        ("got10k", [f"GOT-10k_Train_000001/GOT-10k_Train_000001_{n}.txt" for n in ("001", "time")]),
    ],
)
def test_a_run_gives_scores_plots_and_the_servers_files(layout, files):
    getattr(layouts, layout)("data")
    result = scores("data")
    assert result["AUC"] > 75 and result["F"] > 75 and result["SR50"] == 100
    assert Path("out/curves.png").read_bytes().startswith(b"\x89PNG")
    archive = zipfile.ZipFile("out/results.zip")
    assert sorted(name for name in archive.namelist() if name.endswith(".txt")) == files
    written = np.loadtxt(archive.open(files[0]), delimiter=",")
    assert written.shape == (FRAMES, 4) and written[0].tolist() == xywh(0)[0]
    assert scores("data", "--results", "out/results", out="again") == result


def test_a_test_set_gets_results_and_no_scores(capsys):
    layouts.got10k("data", "test")
    assert main(["data/test"]) == 0
    assert "no truth" in capsys.readouterr().err
    (result,) = Path("runs/test-eval/results").glob("*/*_001.txt")
    assert len(result.read_text().splitlines()) == FRAMES


def test_scores_worked_out_by_hand():
    """The box is 40 wide, so 10 to the side leaves an IoU of 0.6 and an error of a quarter."""
    layouts.lasot("data")
    found = np.array([xywh(number)[0] for number in NUMBERS]) + np.array([10.01, 0, 0, 0])
    found[-1, 0] += 100
    write("mine/kite-1.txt", rows(found))
    right, overlap = 10 / 11, 29.99 / 50.01
    expected = {
        "AUC": right * 12 / 21,
        "P": right,
        "Pnorm": right * 25 / 51,
        "AO": 0.9 * overlap,
        "SR50": 0.9,
        "SR75": 0,
        "Pr": 9 / 11 * overlap,
        "Re": 0.9 * overlap,
        "F": 18 / 21 * overlap,
    }
    assert scores("data", "--results", "mine") == pytest.approx(
        {k: 100 * v for k, v in expected.items()}
    )
    write(
        "confidence/kite-1.txt", rows([0.2 if n in (ABSENT, FRAMES - 1) else 0.9] for n in NUMBERS)
    )
    assert scores("data", "--results", "mine", out="sure")["Pr"] == pytest.approx(100 * overlap)


def test_skipped_and_shaken_frames_are_scored_against_the_right_truth():
    layouts.trackingnet("data")
    assert scores("data", "--skip", "2", "--shake", "4")["AUC"] > 75
    assert len(Path("out/results/-aB_c1_0.txt").read_text().splitlines()) == FRAMES // 2


def test_mot_with_public_detections():
    layouts.mot("data")
    result = scores("data", "--public", "det/det.txt")
    assert (result["MOTA"], result["IDF1"]) == (100, 100) and result["HOTA"] > 90
    assert zipfile.ZipFile("out/results.zip").namelist() == ["MOT17-99.txt"]


def test_mot_scores_of_a_swap_half_way():
    layouts.mot("data")
    truth = np.loadtxt("data/train/MOT17-99/gt/gt.txt", delimiter=",")[:, :7]
    truth[truth[:, 0] > FRAMES / 2, 1] += 2
    write("mine/MOT17-99.txt", "frame;id;x;y;w;h;conf\n" + rows(truth).replace(",", ";"))
    expected = {"HOTA": 100 * 0.5**0.5, "DetA": 100, "AssA": 50, "MOTA": 100 * 22 / 24, "IDF1": 50}
    assert scores("data", "--results", "mine") == pytest.approx(expected)


@given(
    boxes=st.lists(st.tuples(*[st.integers(1, 999)] * 4), min_size=1, max_size=5),
    separator=st.sampled_from([",", ", ", ";", "\t", " "]),
    ending=st.sampled_from(["\n", "\r\n", "\n\n", " \n"]),
    top=st.sampled_from(["", "\ufeff", "Kite, take 2\n", "X,Y,W,H\n", "# boxes\n"]),
)
def test_truth_as_people_save_it(tmp_path_factory, boxes, separator, ending, top):
    path = tmp_path_factory.getbasetemp() / "groundtruth.txt"
    lines = [separator.join(map(str, box)) for box in [*boxes, ["NaN"] * 4]]
    path.write_bytes((top + ending.join(lines)).encode())
    np.testing.assert_array_equal(read_box_rows(path), [*boxes, [np.nan] * 4])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("1,2,3,4\n", [], "has 1 rows, but the truth has 12"),
        ("1,2,3,4\n1,2,x,4\n", [], "line 2: 'x' is not a number"),
        ("1,2,3,4\n#DIV/0!,2,3,4\n", [], "line 2: '#DIV/0!' is not a number"),
        ("1,2,3\n", [], "expected x, y, width, height"),
        ("", ["--without", "KITE*"], "leave none"),
        ("", ["--out", "mine"], "not a new or empty folder"),
        ("", ["--skip", "0"], "must be 1 or more"),
    ],
)
def test_bad_input(text, options, message, capsys):
    layouts.lasot("data")
    write("mine/kite-1.txt", text)
    assert main(["data", "--results", "mine", *options]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()
