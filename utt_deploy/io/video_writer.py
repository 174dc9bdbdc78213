"""Annotated H.264 video that a browser can play."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from utt_deploy.io.drawing import Annotator
from utt_deploy.io.sources import Frame
from utt_deploy.tracking.tracks import Tracks

TIME_BASE = Fraction(1, 90_000)
# What OpenCV's conversion to YUV produces: BT.601, limited range.
SMPTE170M, LIMITED_RANGE = 6, 1


class VideoWriter:
    def __init__(self, path: Path, fps: float) -> None:
        options = {"movflags": "+faststart"}
        self._container = av.open(f"file:{path}", "w", "mp4", container_options=options)
        self._stream = self._container.add_stream(
            "libx264", Fraction(fps).limit_denominator(1001), {"preset": "superfast", "crf": "23"}
        )
        self._stream.pix_fmt = "yuv420p"
        codec = self._stream.codec_context
        codec.time_base, codec.colorspace, codec.color_range = TIME_BASE, SMPTE170M, LIMITED_RANGE
        # B-frames would make the encoder hold more frames in memory.
        codec.max_b_frames = 0
        self._annotator = Annotator()
        self._last_pts = -1

    def write(self, frame: Frame, tracks: Tracks) -> None:
        # 4:2:0 needs even sides. Padding also copies the caller's image before it is drawn on.
        height, width = frame.image.shape[:2]
        image = cv2.copyMakeBorder(frame.image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        self._annotator.draw(image, tracks)
        if self._last_pts < 0:
            self._stream.height, self._stream.width = image.shape[:2]
        planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), np.uint8)
        picture = av.VideoFrame.from_ndarray(planes, "yuv420p")
        self._last_pts = max(round(frame.time_seconds / TIME_BASE), self._last_pts + 1)
        picture.pts, picture.time_base = self._last_pts, TIME_BASE
        self._container.mux(self._stream.encode(picture))

    def close(self) -> None:
        with self._container:
            if self._last_pts >= 0:
                self._container.mux(self._stream.encode(None))
