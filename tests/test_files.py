import csv
import json
import wave
import weakref
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import scene

from utt_deploy import Frame, InputError, Tracks, open_outputs, open_source

TRACKS = Tracks(
    ids=np.array([1, 4]),
    xyxy=np.array([[10.25, 40, 60, 90], [100, 100, 150, 180]], np.float32),
    scores=np.array([0.9, 0.05], np.float32),
    labels=np.array(['=a,"é"', "car"]),
    sources=np.array(["detector", "user"]),
    visible=np.array([True, False]),
)


def test_text_formats_are_written_as_they_come():
    with open_outputs(["a.jsonl", "deep/a.TXT", "a.csv"]) as write:
        write(Frame(0, 0.0, scene.picture(0)), scene.no_tracks())
        write(Frame(1, 0.04, scene.picture(0)), TRACKS)
        first, second = map(json.loads, Path("a.jsonl").read_text().splitlines())
        mot = Path("deep/a.TXT").read_text()
        rows = list(csv.DictReader(Path("a.csv").read_text("utf-8").splitlines()))
    assert first == {"frame": 0, "time": 0.0, "tracks": []}
    assert second["tracks"][1] == {
        "id": 4,
        "xyxy": [100, 100, 150, 180],
        "score": 0.05,
        "label": "car",
        "source": "user",
        "visible": False,
    }
    assert mot == "2,1,11.25,41.00,49.75,50.00,0.9,-1,-1,-1\n"
    assert [(row["x1"], row["label"], row["visible"]) for row in rows] == [
        ("10.25", '\'=a,"é"', "true"),
        ("100.0", "car", "false"),
    ]


def test_video_is_browser_h264_with_boxes_on_it():
    image = np.full((241, 321, 3), (200, 60, 30), np.uint8)
    with open_outputs(["a:b.mp4"]) as write:
        write(Frame(0, 0.0, image), TRACKS)
    assert (image == (200, 60, 30)).all()
    data = Path("a:b.mp4").read_bytes()
    assert data.index(b"moov") < data.index(b"mdat")
    with av.open("file:a:b.mp4") as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.width, codec.height) == (
            "h264",
            "yuv420p",
            322,
            242,
        )
    (frame,) = open_source("a:b.mp4")
    change = np.abs(frame.image.astype(int) - (200, 60, 30)).max(2)
    assert change[60, 10] > 60
    assert change[95:, 95:].max() < 8


def test_uneven_timestamps_carry_through():
    times = [0, 0.04, 0.2, 0.21, 1.0]
    scene.write_video("a.mp4", map(scene.picture, range(5)), times)
    assert [frame.time_seconds for frame in open_source("a.mp4")] == pytest.approx(times)


def test_a_phone_video_is_turned_upright(video):
    data = bytearray(video.read_bytes())
    # The track header's matrix, as a phone held upright writes it: a quarter turn clockwise.
    at = data.index(b"tkhd") + 44
    data[at : at + 20] = np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes()
    Path("phone.mp4").write_bytes(data)
    stored, shown = (next(iter(open_source(path))).image for path in (video, "phone.mp4"))
    np.testing.assert_array_equal(shown, cv2.rotate(stored, cv2.ROTATE_90_CLOCKWISE))


def test_images_come_in_natural_order():
    for value, name in enumerate(["é1.png", "é2.PNG", "É3.bmp", "é10.png"]):
        Path(name).write_bytes(cv2.imencode(".png", np.full((8, 8), value, np.uint8))[1])
    for stray in ("notes.txt", "._é1.png"):
        Path(stray).write_text("stray")
    frames = list(open_source(".", fps=10))
    assert [frame.image[0, 0].tolist() for frame in frames] == [[n] * 3 for n in range(4)]
    assert frames[3].time_seconds == 0.3


def test_a_cut_video_gives_its_frames_and_then_says_so(video):
    Path("cut.mp4").write_bytes(video.read_bytes()[:-900])
    numbers = []
    with pytest.raises(InputError, match="damaged at frame") as caught:
        for frame in open_source("cut.mp4"):
            numbers.append(frame.number)
    assert 0 < len(numbers) < scene.FRAMES
    assert f"frame {len(numbers)}:" in str(caught.value)


@pytest.mark.parametrize("peeks", [1, 2])
def test_a_peek_takes_no_frame_away(video, peeks):
    expected, source = list(open_source(video)), open_source(video)
    for _ in range(peeks):
        np.testing.assert_equal(source.peek(), expected[0])
    for _ in range(2):
        np.testing.assert_equal(list(source), expected)


def test_a_source_that_is_dropped_after_a_peek_frees_its_decoder_at_once(video):
    image = weakref.ref(open_source(video).peek().image)
    assert image() is None


def test_sound_is_not_video():
    with wave.open("a.wav", "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(bytes(8000))
    with pytest.raises(InputError, match="no video stream"):
        open_source("a.wav")
