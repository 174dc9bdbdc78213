"""The window, on a virtual screen, and the demos."""

import json
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
import scene
from programs import program, wait_for

from utt_deploy import Frame, Tracker, Viewer
from utt_deploy.cli.track import main

APPS = Path(__file__).parents[1] / "apps"


@pytest.fixture(scope="module")
def screen():
    command = [program("Xvfb"), "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "800x600x24"]
    # Xlib ends the process if a display that Tk has used goes away, so this one stays until exit.
    server = subprocess.Popen([*command, "-terminate"], stdout=subprocess.PIPE, text=True)
    name = f":{server.stdout.readline().strip()}"
    import tkinter

    yield name, tkinter.Tk(name)


@pytest.fixture
def display(screen, monkeypatch):
    monkeypatch.setenv("DISPLAY", screen[0])


def test_drag_click_remove_pause_and_quit(model, display):
    # Too large for the screen, so the window shows it at half its size.
    image = cv2.resize(scene.picture(0), (1360, 1020))
    first, second = scene.truth(0) * 4.25
    tracker = Tracker(model, detector=None)
    tracker.update(image, detections=second[None])
    with Viewer(tracker) as viewer:

        def send(event, x=0, y=0):
            viewer.canvas.event_generate(event, x=int(x / 2), y=int(y / 2))

        frame = Frame(0, 0.0, image)
        assert viewer.show(frame)
        send("<Button-1>", *first[2:])
        send("<ButtonRelease-1>", *first[:2])
        for event in ("<Button-1>", "<ButtonRelease-1>"):
            send(event, *second[:2] + 20)
        tracks = tracker.tracks
        assert (tracks.ids.tolist(), tracks.sources.tolist()) == ([1, 2], ["user", "user"])
        np.testing.assert_allclose(tracks.xyxy, [second, first], atol=2)
        send("<Button-3>", *second[:2] + 20)
        assert tracker.tracks.ids.tolist() == [2]
        send("<Button-1>", 10, 10)
        send("<ButtonRelease-1>", 90, 10)
        assert "at least 2 pixels" in viewer.status["text"]
        viewer.window.focus_force()
        viewer.window.update()
        send("<space>")
        viewer.window.after(100, send, "q")
        assert not viewer.show(frame)


def test_show_with_and_without_a_display(video, det_file, display, monkeypatch, capsys):
    arguments = [str(video), "--detector", str(det_file), "--show", "--frames", "4", "--out"]
    assert main([*arguments, "a.jsonl"]) == 0
    assert len(Path("a.jsonl").read_text().splitlines()) == 4
    monkeypatch.delenv("DISPLAY")
    assert main([*arguments, "b.jsonl"]) == 2
    assert "there is no display" in capsys.readouterr().err
    assert not Path("b.jsonl").exists()


def run_app(name, *arguments):
    return subprocess.check_output([sys.executable, APPS / name, *map(str, arguments)], text=True)


def test_click_to_follow(model, video, det_file, display):
    assert run_app("click_to_follow.py", video, "--detector", det_file) == "2 tracks at the end\n"


@pytest.mark.parametrize(
    ("line", "printed"),
    [
        ((100, 0, 100, 240), "person to the left: 1\n"),
        ((220, 0, 220, 240), "person to the right: 1\n"),
        ((220, 0, 220, 100), ""),
    ],
)
def test_counting(model, video, det_file, line, printed):
    assert (
        run_app("count_line.py", video, *line, "--detector", det_file, "--classes", "person")
        == printed
    )


@contextmanager
def browser_app(*options):
    scene.write_video("still.mp4", [scene.picture(0)] * 10)
    command = [sys.executable, APPS / "browser.py", "still.mp4", "--port", "0", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as app:
        try:
            yield app.stdout.readline().strip()
        finally:
            app.kill()


def status(url, body=None, **headers):
    request = urllib.request.Request(
        url, body, {k.replace("_", "-"): v for k, v in headers.items()}
    )
    try:
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).status
    except urllib.error.HTTPError as error:
        return error.code


def test_a_box_drawn_in_chromium_is_followed(model):
    from playwright.sync_api import sync_playwright

    with browser_app() as url, sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program("chromium"))
        page = chromium.new_page(viewport={"width": 176, "height": 400})
        page.goto(url, wait_until="domcontentloaded")
        page.wait_for_function("document.querySelector('img').naturalWidth == 320")
        # The page's margin is 8 pixels, and the picture has half its size.
        page.mouse.move(8 + 15, 8 + 15)
        page.mouse.down()
        page.mouse.move(8 + 35, 8 + 40)
        page.mouse.up()
        page.get_by_text("following target 1").wait_for()
        plain = cv2.resize(scene.picture(0), (160, 120), interpolation=cv2.INTER_AREA)

        def is_drawn():
            png = np.frombuffer(page.screenshot(), np.uint8)
            change = cv2.absdiff(cv2.imdecode(png, cv2.IMREAD_COLOR)[8:128, 8:168], plain).max(2)
            return change[20:36, 32:38].max(1).mean() > 50 > change[60:, :100].max()

        wait_for(is_drawn, seconds=20)
        box = json.dumps([30, 30, 70, 80]).encode()
        assert status(url, Host="elsewhere.example") == 403
        assert status(url + "box", box, Content_Type="text/plain") == 403
        assert status(url + "box", b"[1]", Content_Type="application/json") == 400


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has 127.0.0.2")
def test_any_other_address_needs_the_token(model):
    with browser_app("--host", "127.0.0.2") as url:
        bare = url.rsplit("/", 2)[0]
        assert [status(one) for one in (url, f"{bare}/", f"{bare}/stream", url[:-2] + "/")] == [
            200,
            *[403] * 3,
        ]


def test_supervision_goes_in_and_comes_out(model):
    import supervision

    tracker = Tracker(model, mode="mot", classes=["car"])
    names = {"class_name": np.array(["car", "dog"])}
    given = supervision.Detections(
        scene.truth(0).astype(float), confidence=np.ones(2), class_id=np.array([2, 16]), data=names
    )
    back = tracker.update(scene.picture(0), detections=given).to_supervision()
    assert (back.tracker_id.tolist(), back.class_id.tolist()) == ([1], [2])
    assert back["class_name"].tolist() == ["car"] and back.xyxy.tolist() == given.xyxy[:1].tolist()
    assert supervision.BoxAnnotator().annotate(scene.picture(0), back).shape == (240, 320, 3)
    empty = Tracker(model).update(scene.picture(0), detections=supervision.Detections.empty())
    assert len(empty.to_supervision()) == 0
