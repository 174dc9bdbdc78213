"""Live sources, on servers that the tests start on loopback."""

import functools
import itertools
import json
import os
import ssl
import subprocess
import sys
import threading
import time
import traceback
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
import scene
from hypothesis import given
from hypothesis import strategies as st
from programs import free_port, program, wait_for

from utt_deploy import Detections, InputError, Tracker, open_source
from utt_deploy.cli.track import main
from utt_deploy.detectors import schedule
from utt_deploy.io import connections
from utt_deploy.io.addresses import shown

FPS, PASSWORD = 25, "s3cret"
SOT = ["--mode", "sot", "--box", "30,30,40,50"]
STILL = scene.picture(0)


def stamped():
    """A frame that shows the time at which it was made, in hundredths of a second."""
    image, ticks = STILL.copy(), int(time.monotonic() * 100)
    image[-16:, :256] = np.repeat((ticks >> np.arange(16) & 1) * 255, 16)[:, None]
    return image


def age(image):
    ticks = (image[-8, 8:256:16, 1] > 127) @ (1 << np.arange(16))
    return (int(time.monotonic() * 100) - ticks) % (1 << 16) / 100


class RtspCamera:
    """MediaMTX, and a thread that publishes to it."""

    def __init__(self):
        self.port, self.server = free_port(), None
        self.url = f"rtsp://admin:{PASSWORD}@127.0.0.1:{self.port}/door"
        rights = [{"action": "publish"}, {"action": "read"}]
        settings = dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False) | {
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [{"user": "admin", "pass": PASSWORD, "permissions": rights}],
            "paths": {"door": {}},
        }
        Path("mediamtx.yml").write_text(json.dumps(settings))

    def start(self):
        self.server = subprocess.Popen([program("mediamtx")], stdout=subprocess.DEVNULL)
        self.is_publishing = threading.Event()
        self.publisher = threading.Thread(target=self._publish)
        self.publisher.start()
        assert self.is_publishing.wait(30)

    def kill(self):
        self.server.kill()
        self.server.wait()
        self.publisher.join()

    def _publish(self):
        while self.server.poll() is None:
            with (
                suppress(av.FFmpegError),
                av.open(self.url, "w", "rtsp", container_options={"rtsp_transport": "tcp"}) as out,
            ):
                options = {"preset": "ultrafast", "tune": "zerolatency", "g": "12"}
                stream = out.add_stream("libx264", FPS, options, width=320, height=240)
                start = time.monotonic()
                for number in itertools.count():
                    time.sleep(max(start + number / FPS - time.monotonic(), 0))
                    out.mux(stream.encode(av.VideoFrame.from_ndarray(stamped(), "bgr24")))
                    self.is_publishing.set()
            time.sleep(0.05)


@pytest.fixture
def camera():
    camera = RtspCamera()
    camera.start()
    yield camera
    camera.kill()


@contextmanager
def serving(handler, tls=None):
    quiet = type("Quiet", (getattr(handler, "func", handler),), {"log_message": lambda *_: None})
    handler = functools.partial(quiet, **getattr(handler, "keywords", {}))
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever).start()
        yield server, f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}"
        server.shutdown()


class Mjpeg(BaseHTTPRequestHandler):
    """/N sends N frames on each connection and then falls silent. /N/once then refuses."""

    def do_GET(self):
        count, _, once = self.path[1:].partition("?")[0].partition("/")
        if once and getattr(self.server, "is_spent", False):
            return self.send_error(503)
        self.server.is_spent |= bool(once)
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        with suppress(OSError):
            for _ in range(int(count)):
                jpeg = cv2.imencode(".jpg", stamped())[1].tobytes()
                head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
                self.wfile.write(head % len(jpeg) + jpeg + b"\r\n")
                time.sleep(1 / FPS)
            if not once:
                self.rfile.read(1)


@pytest.fixture
def mjpeg():
    with serving(Mjpeg) as (server, url):
        server.is_spent = False
        yield url


def test_tracking_resumes_after_the_rtsp_server_is_killed(model, camera, caplog):
    tracker, seen = Tracker(model, mode="sot"), []
    source = open_source(camera.url)

    def track():
        for frame in source:
            if frame.number == 0:
                tracker.add_target(frame.image, xyxy=scene.truth(0)[0])
            tracks = tracker.update(frame.image, time_seconds=frame.time_seconds)
            seen.append((time.monotonic(), frame.time_seconds, tracks))

    thread = threading.Thread(target=track)
    thread.start()
    try:
        wait_for(lambda: len(seen) > 10)
        camera.kill()
        time.sleep(3)
        restarted = time.monotonic()
        camera.start()
        wait_for(lambda: seen[-1][0] > restarted, seconds=5)
    finally:
        source.stop()
        thread.join()
    times, tracks = [one[1] for one in seen], seen[-1][2]
    assert np.diff(times).min() > 0 and np.diff(times).max() > 2.5
    assert tracks.visible[0] and scene.overlaps(tracks.xyxy, scene.truth(0)[0]) > 0.7
    assert "is lost" in caplog.text and PASSWORD not in caplog.text


def test_a_slow_reader_gets_the_newest_frames(camera):
    source, ages = open_source(camera.url), []
    with closing(iter(source)) as frames:
        for frame in itertools.islice(frames, 20):
            ages.append(age(frame.image))
            time.sleep(5 / FPS)
    # Without drops, the last ones would be 3 s old.
    assert np.median(ages[-5:]) < 1
    assert source.dropped > 50


def test_a_silent_stream_times_out_and_is_opened_again(mjpeg, monkeypatch, caplog):
    monkeypatch.setattr(connections, "READ_SECONDS", 0.5)
    assert main([f"{mjpeg}/20", *SOT, "--frames", "25", "--stats", "s.json"]) == 0
    assert "reconnecting" in caplog.text and "is back" in caplog.text
    assert json.loads(Path("s.json").read_text())["frames"] == 25
    assert PASSWORD not in str(list(Path().rglob("*")))


def test_one_stream_dying_does_not_stop_the_others(mjpeg, video, capsys):
    sources = [f"{mjpeg}/20/once", f"{mjpeg}/9999?password={PASSWORD}", str(video)]
    options = ["--frames", "40", "--give-up", "0.2", "--out", "out/{name}.jsonl"]
    assert main([*sources, *SOT, *options]) == 2
    printed = capsys.readouterr()
    assert "1 of 3 sources failed" in printed.err
    files = sorted(Path("out").glob("[!.]*"))
    assert PASSWORD not in f"{printed} {files} {[file.read_text() for file in files]}"
    dead, alive, stored = (len(file.read_text().splitlines()) for file in files)
    assert (0 < dead <= 20, alive, stored) == (True, 40, scene.FRAMES)


def test_a_file_over_http_drops_nothing(video):
    with serving(functools.partial(SimpleHTTPRequestHandler, directory=video.parent)) as (_, url):
        source = open_source(f"{url}/{video.name}")
        assert not source.is_live
        np.testing.assert_array_equal(
            *([f.image for f in one] for one in (source, open_source(video)))
        )


def test_a_certificate_has_to_be_trusted(monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out own.pem -subj /CN=127.0.0.1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([program("openssl"), *request.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("own.pem", "key.pem")
    with serving(Mjpeg, tls) as (server, url):
        server.is_spent, url = False, url.replace("http", "https") + "/99"
        with pytest.raises(InputError, match="cannot open https://127"):
            open_source(url)
        monkeypatch.setenv("SSL_CERT_FILE", "own.pem")
        with closing(iter(open_source(url))) as frames:
            assert next(frames).image.shape == STILL.shape


def test_no_error_gives_a_password_away(camera, capsys):
    wrong = camera.url.replace(PASSWORD, PASSWORD + "2")
    closed = f"rtsp://127.0.0.1:{free_port()}/user=admin&password={PASSWORD}"
    for arguments in (
        [wrong],
        [closed],
        ["x" + wrong],
        [wrong.replace("//", "/")],
        ["a.mp4", "--mode", wrong],
        [f"--x={wrong}"],
    ):
        assert main(arguments) == 2
        assert PASSWORD not in capsys.readouterr().err
    with pytest.raises(InputError, match="401") as caught:
        open_source(wrong)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@given(
    st.text("@:/?#=&% é", max_size=4), st.sampled_from(["u:{}@h:1/a", "h/a?p={}", "u:{}@h/?p={}"])
)
def test_a_shown_url_has_no_part_of_any_password(middle, form):
    assert "Q" not in shown("rtsp://" + form.replace("{}", f"Q{middle}Q"))


def test_a_webcam_that_is_unplugged_and_comes_back(monkeypatch):
    opened = []

    class Capture:
        def __init__(self, index):
            opened.append(index)
            self.left = 3

        def read(self):
            time.sleep(0.02)
            self.left -= 1
            return (True, STILL) if self.left >= 0 else (False, None)

        isOpened = lambda self: len(opened) != 2  # noqa: E731
        get = release = lambda *_: 0

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    assert main(["/dev/video2", *SOT, "--frames", "5"]) == 0
    assert opened[:3] == [2, 2, 2]
    assert len(list(Path("runs").glob("camera-dev-video2/tracks.*"))) == 2


def test_a_csi_camera_through_a_stand_in_for_gstreamer(monkeypatch):
    script = Path("gst-launch-1.0")
    script.write_text(
        f"""#!{sys.executable}
import os, sys, time
assert "sensor-id=1" in sys.argv
print("GST_ARGUS: Running with following settings", flush=True)
out = os.fdopen(int(sys.argv[-1].removeprefix("fd=")), "wb", 0)
out.write(b"YUV4MPEG2 C420 W64 H48 Ip F30:1 A1:1\\n")
while True:
    out.write(b"FRAME\\n" + bytes([126]) * 64 * 48 + bytes([128]) * 32 * 48)
    time.sleep(0.01)
"""
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    with closing(iter(open_source("csi://1"))) as frames:
        assert [f.image.mean() for f in itertools.islice(frames, 3)] == pytest.approx(
            [128] * 3, abs=2
        )
    with pytest.raises(InputError, match="gives no frames"):
        open_source("csi://0")


def test_a_slow_detector_holds_up_no_frame_and_its_boxes_are_carried_forward(model, monkeypatch):
    asked, answer = threading.Semaphore(0), threading.Semaphore(0)

    class Slow:
        labels, default_interval = ["object"], 1

        def detect(self, picture, index):
            asked.release()
            assert answer.acquire(timeout=30)
            return Detections(scene.truth(index))

    monkeypatch.setattr(schedule, "_open", lambda *_, **__: Slow())
    tracker = Tracker(model, mode="mot", detector="some/model", live=True)
    for number in range(scene.FRAMES):
        if number % 9 == 8:  # By now its boxes are 24 pixels behind.
            assert asked.acquire(timeout=30)
            answer.release()
            wait_for(tracker._schedule._detector._running[0].done)
        tracks = tracker.update(scene.picture(number))
        assert tracks.ids.tolist() == [1, 2] * (number >= 8)
        assert (scene.overlaps(tracks.xyxy, scene.truth(number)) > 0.7).all()
    answer.release()
