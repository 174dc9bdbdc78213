"""Each form of a video gives the clean one's tracks, or says what is wrong with it."""

import json
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import scene
from programs import wait_for

from utt_deploy import InputError, open_source
from utt_deploy.cli.track import main

CLEAN = [scene.picture(number) for number in range(scene.FRAMES)]
BOX = np.array([30, 30, 40, 50])
TRACK = str(Path(sys.executable).with_name("utt-track"))


def encode(path, images, codec="libx264", form=None, options=None, **settings):
    with av.open(path, "w", form) as out:
        height, width = images[0].shape[:2]
        stream = out.add_stream(codec, 25, options or {}, width=width, height=height, **settings)
        for image in images:
            out.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(image), "bgr24")))
        out.mux(stream.encode(None))
    return path


def turned(quarters):
    """Stored on its side, with the matrix that a phone writes into the track's header."""
    data = bytearray(Path(encode("a.mp4", [np.rot90(one, quarters) for one in CLEAN])).read_bytes())
    cos, sin = (round(f(quarters * np.pi / 2)) << 16 for f in (np.cos, np.sin))
    at = data.index(b"tkhd") + 44
    data[at : at + 20] = np.array([cos, sin, 0, -sin, cos], ">i4").tobytes()
    Path("a.mp4").write_bytes(data)
    return "a.mp4"


def resized_midway():
    halves = CLEAN[:15], [cv2.resize(image, (640, 480)) for image in CLEAN[15:]]
    data = [Path(encode("half.h264", images)).read_bytes() for images in halves]
    Path("a.h264").write_bytes(b"".join(data))
    return "a.h264"


FORMS = {
    **{f"turned {90 * n}": lambda n=n: turned(n) for n in (1, 2, 3)},
    "odd size": lambda: encode("a.mkv", [one[:239, :319] for one in CLEAN], pix_fmt="yuv444p"),
    "grey": lambda: encode("a.mkv", CLEAN, "ffv1", pix_fmt="gray"),
    "10-bit HEVC": lambda: encode(
        "a.mov", CLEAN, "libx265", options={"x265-params": "log-level=0"}, pix_fmt="yuv420p10le"
    ),
    "size change": resized_midway,
    "non-ASCII name": lambda: encode("vidéo 映像.avi", CLEAN, "mpeg4", bit_rate=4_000_000),
    "transport stream": lambda: encode("a.ts", CLEAN),
}


def track(path, *options, box=BOX):
    box = ",".join(map(str, box))
    status = main([path, "--mode", "sot", "--box", box, "--out", "o.jsonl", *options])
    lines = map(json.loads, Path("o.jsonl").read_text().splitlines())
    return status, np.array([line["tracks"][0]["xyxy"] for line in lines])


@pytest.mark.parametrize("form", FORMS)
def test_forms(model, video, form):
    (_, clean), (status, found) = track(str(video)), track(FORMS[form](), "--out", "o.mp4")
    assert status == 0 and len(found) == open_source("o.mp4").frame_count == scene.FRAMES
    assert scene.overlaps(found, clean).min() > 0.85


def test_4k(model):
    large = [cv2.resize(image[:180], (3840, 2160)) for image in CLEAN[:3]]
    status, found = track(encode("a.mp4", large, options={"preset": "ultrafast"}), box=12 * BOX)
    assert status == 0 and scene.overlaps(found[-1] / 12, scene.truth(2)[0]) > 0.85


def test_wide_pixels_stay_as_stored_and_play_as_wide(model):
    status, found = track(
        encode("a.mp4", CLEAN, sample_aspect_ratio=Fraction(4, 3)), "--out", "o.mp4"
    )
    assert status == 0 and scene.overlaps(found[-1], scene.truth(29)[0]) > 0.7
    assert open_source("o.mp4").pixel_aspect == Fraction(4, 3)


def test_uneven_times_reach_the_results_and_the_video(model):
    times = [0, 0.04, 0.2, 0.21, 1.0, 2.5]
    scene.write_video("a.mp4", CLEAN[:6], times)
    assert track("a.mp4", "--out", "o.mp4")[0] == 0
    assert [json.loads(line)["time"] for line in Path("o.jsonl").read_text().splitlines()] == times
    assert [frame.time_seconds for frame in open_source("o.mp4")] == pytest.approx(times)


@pytest.mark.parametrize("fault", ["cut", "spoilt"])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_damage_keeps_the_results_so_far(model, name, fault, capsys):
    encode(name, CLEAN * 3, options={"g": "5", "bf": "0"})
    if name == "a.mp4":
        scene.write_video(name, CLEAN * 3)
    data = bytearray(Path(name).read_bytes())
    at = 2 * len(data) // 3
    data[at:] = b"" if fault == "cut" else bytes(3000) + data[at + 3000 :]
    Path(name).write_bytes(data)
    status, found = track(name, "--out", "o.mp4")
    assert status == 2 and f"damaged at frame {len(found)}:" in capsys.readouterr().err
    assert 10 < len(found) == len(list(open_source("o.mp4"))) < 90


def test_a_frame_past_the_limit_is_refused_from_its_header():
    with pytest.raises(InputError, match="limited to 16384"):
        open_source(encode("a.mkv", [np.zeros((2, 16400, 3), np.uint8)], "ffv1"))


def long_run(*outputs, **options):
    scene.write_video("long.mp4", CLEAN[:10] * 300)
    outs = [word for name in outputs for word in ("--out", name)]
    command = [TRACK, "long.mp4", "--mode", "sot", "--box", "30,30,40,50", *outs]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)


def whole_lines(path):
    assert Path(path).read_text().endswith("\n")
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize(("number", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGKILL", -9)])
def test_a_signal_leaves_a_playable_video_and_whole_lines(model, number, status):
    run = long_run("o.mp4", "o.jsonl")
    wait_for(lambda: Path("o.jsonl").exists() and Path("o.jsonl").stat().st_size > 30_000)
    run.send_signal(getattr(signal, number))
    assert "Traceback" not in run.communicate()[1] and run.returncode == status
    missing = len(whole_lines("o.jsonl")) - len(list(open_source("o.mp4")))
    assert abs(missing) <= (1 if status > 0 else 75)


@pytest.mark.parametrize("outputs", [["o.mp4"], ["o.jsonl"], ["o.mp4", "o.jsonl"]])
def test_so_does_a_full_disk(model, outputs):
    resource = pytest.importorskip("resource")
    run = long_run(
        *outputs, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, [60_000] * 2)
    )
    last = run.communicate()[1].splitlines()[-1]
    assert run.returncode == 1 and last.startswith("utt-track: error: ") and "too large" in last
    for name in outputs:
        assert len(whole_lines(name) if name == "o.jsonl" else list(open_source(name))) > 20
