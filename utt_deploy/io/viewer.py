"""A window that shows the tracks, and in which the user picks and removes targets."""

import time
from types import TracebackType
from typing import Any

import cv2
import numpy as np

from utt_deploy import boxes
from utt_deploy.errors import BackendError, InputError, first_line
from utt_deploy.io.drawing import Annotator
from utt_deploy.io.frames import Frame
from utt_deploy.tracking.tracker import Tracker

HELP = (
    "drag: add a target    click: follow a track    right click: remove    space: pause    q: quit"
)
CLICK_PIXELS = 4
SCREEN_SHARE = 0.85


class Viewer:
    """Use it as a context manager, on the main thread. It needs Tk, as OpenCV may have no windows.

    With `paced`, frames are shown no faster than their times say, as a file needs.
    """

    def __init__(self, tracker: Tracker, *, paced: bool = True, paused: bool = False) -> None:
        try:
            import tkinter
        except ImportError as error:
            raise BackendError("a window needs Python's tkinter (python3-tk on Debian)") from error
        try:
            self.window = window = tkinter.Tk()
        except tkinter.TclError as error:
            raise InputError(f"there is no display for a window ({first_line(error)})") from error
        self._tracker, self._is_paced, self._is_paused, self._is_open = tracker, paced, paused, True
        self._annotator, self._picture = Annotator(), tkinter.PhotoImage(master=window)
        self._corner: tuple[int, int] | None = None
        self._due = (0.0, 0.0)
        window.title("utt-deploy")
        window.resizable(False, False)
        self.canvas = canvas = tkinter.Canvas(window, highlightthickness=0)
        self.status = tkinter.Label(window, text=HELP)
        canvas.pack()
        self.status.pack()
        canvas.create_image(0, 0, image=self._picture, anchor="nw")
        self._band = canvas.create_rectangle(-1, -1, -1, -1, outline="yellow", width=2)
        canvas.bind("<Button-1>", self._press)
        canvas.bind("<B1-Motion>", self._drag)
        canvas.bind("<ButtonRelease-1>", self._release)
        for button in ("<Button-2>", "<Button-3>"):  # The right one is the second on macOS.
            canvas.bind(button, self._remove)
        window.bind("<space>", self._toggle_pause)
        for key in ("q", "<Escape>"):
            window.bind(key, self._quit)
        window.protocol("WM_DELETE_WINDOW", self._quit)

    def __enter__(self) -> "Viewer":
        return self

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        self.window.destroy()

    def show(self, frame: Frame) -> bool:
        """Show a frame after its `update`, and take the user's edits; False once they quit.

        The picture stands still while it is paused, or while a box is being drawn.
        """
        self._frame = frame
        self._draw()
        shown_at, seconds = self._due
        due = shown_at + min(frame.time_seconds - seconds, 1) * self._is_paced
        self.window.update()
        while self._is_open and (self._is_paused or self._corner or time.monotonic() < due):
            time.sleep(0.002)
            self.window.update()
        self._due = time.monotonic(), frame.time_seconds
        return self._is_open

    def _draw(self) -> None:
        image = self._frame.image.copy()
        self._annotator.draw(image, self._tracker.tracks)
        screen = self.window.winfo_screenwidth(), self.window.winfo_screenheight()
        size = np.array(image.shape[1::-1])
        self._scale = min(1, *(SCREEN_SHARE * np.array(screen) / size))
        width, height = np.maximum(size * self._scale, 1).round().astype(int).tolist()
        encoded = cv2.imencode(".ppm", cv2.resize(image, (width, height)))[1]
        self._picture.configure(data=encoded.tobytes(), format="PPM")
        self.canvas.configure(width=width, height=height)

    def _press(self, event: Any) -> None:
        self._corner = event.x, event.y

    def _drag(self, event: Any) -> None:
        if self._corner:
            self.canvas.coords(self._band, *self._corner, event.x, event.y)

    def _release(self, event: Any) -> None:
        corners, self._corner = (
            np.sort([self._corner or (event.x, event.y), (event.x, event.y)], 0),
            None,
        )
        self.canvas.coords(self._band, -1, -1, -1, -1)
        tracker, image, text = self._tracker, self._frame.image, HELP
        try:
            if np.ptp(corners, axis=0).max() > CLICK_PIXELS:
                tracker.add_target(image, xyxy=corners.ravel() / self._scale)
            elif (row := self._row_at(event)) is not None:
                tracks = tracker.tracks
                tracker.correct_target(tracks.ids[row].item(), image, xyxy=tracks.xyxy[row])
        except InputError as error:
            text = str(error)
        self.status.configure(text=text)
        self._draw()

    def _remove(self, event: Any) -> None:
        if (row := self._row_at(event)) is not None:
            self._tracker.remove_target(self._tracker.tracks.ids[row].item())
            self._draw()

    def _row_at(self, event: Any) -> int | None:
        """The smallest box under the pointer."""
        tracks, point = self._tracker.tracks, np.array([event.x, event.y]) / self._scale
        is_under = ((tracks.xyxy[:, :2] <= point) & (point <= tracks.xyxy[:, 2:])).all(1)
        rows = np.flatnonzero(is_under & tracks.visible)
        return int(rows[boxes.areas(tracks.xyxy[rows]).argmin()]) if len(rows) else None

    def _toggle_pause(self, _: Any) -> None:
        self._is_paused = not self._is_paused

    def _quit(self, _: Any = None) -> None:
        self._is_open = False
