import json
from pathlib import Path

import pytest

from utt_deploy.cli.bench import main

QUICK = ["--targets", "2", "--heights", "120", "--backend", "onnxruntime", "--device", "cpu"]


def test_each_case_has_its_stages(model, video, capsys):
    assert main([*QUICK, "--video", str(video), "--out", "a.json"]) == 0
    (result,) = json.loads(Path("a.json").read_text())
    assert (result["precision"], result["start_seconds"] > 0) == ("fp32", True)
    assert [case["mode"] for case in result["cases"]] == ["sot", "mot"]
    for case in result["cases"]:
        assert 0 < case["median_ms"] <= case["p99_ms"] and case["mb"] > 0
        assert sum(case["stages_ms"].values()) == pytest.approx(case["mean_ms"])
        assert min(case["stages_ms"][name] for name in ("backbone", "python")) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["gone"], "not a bundle"),
        (["--video", "gone.mp4"], "does not exist"),
        (["--targets", "2001"], "at most 2000"),
        (["--out", "a.mp4"], "must end in .json"),
    ],
)
def test_bad_input(options, message, capsys):
    assert main([*QUICK, *options]) == 2
    assert message in capsys.readouterr().err
