"""Annotated H.264 video that a browser can play.

It is written in fragments, so whatever stops the run, all but the last second stays playable.
"""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from utt_deploy.io.drawing import Annotator
from utt_deploy.io.frames import Frame
from utt_deploy.storage import staged
from utt_deploy.tracking.tracks import Tracks

TIME_BASE = Fraction(1, 90_000)
# What OpenCV's conversion to YUV produces: BT.601, limited range.
SMPTE170M, LIMITED_RANGE = 6, 1


class VideoWriter:
    def __init__(self, path: Path, fps: float, pixel_aspect: Fraction) -> None:
        self._path, self._is_whole = path, True
        options = {"movflags": "+empty_moov", "frag_duration": "1000000", "flush_packets": "1"}
        self._container = av.open(f"file:{path}", "w", "mp4", container_options=options)
        self._stream = self._container.add_stream(
            "libx264", Fraction(fps).limit_denominator(1001), {"preset": "superfast", "crf": "23"}
        )
        self._codec = codec = self._stream.codec_context
        codec.pix_fmt, codec.sample_aspect_ratio = "yuv420p", pixel_aspect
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
            self._codec.height, self._codec.width = image.shape[:2]
        planes = np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), np.uint8)
        picture = av.VideoFrame.from_ndarray(planes, "yuv420p")
        self._last_pts = max(round(frame.time_seconds / TIME_BASE), self._last_pts + 1)
        picture.pts, picture.time_base = self._last_pts, TIME_BASE
        self._is_whole = False
        self._container.mux(self._stream.encode(picture))
        self._is_whole = True

    def close(self) -> None:
        try:
            with self._container:
                if self._last_pts >= 0:
                    self._container.mux(self._stream.encode(None))
        except (OSError, av.FFmpegError):
            self._is_whole = False
            raise
        finally:
            if self._path.is_file() and not self._is_whole:
                _drop_broken_fragment(self._path)
        if self._path.is_file() and self._last_pts >= 0:
            # With no room for a second copy, the fragments are as good a video.
            with suppress(OSError, av.FFmpegError):
                _join_fragments(self._path)


def _drop_broken_fragment(path: Path) -> None:
    start, end, size = 0, 0, path.stat().st_size
    with path.open("r+b") as file:
        while len(header := file.read(8)) == 8:
            length = int.from_bytes(header[:4], "big")
            if length < len(header) or (start := start + length) > size:
                break
            end = end if header[4:] == b"moof" else start
            file.seek(start)
        file.truncate(end)


def _join_fragments(path: Path) -> None:
    """Rewrite it with one index at the front, in which any player can seek."""
    with staged(path) as joined, av.open(f"file:{path}") as source:
        options = {"movflags": "+faststart"}
        with av.open(f"file:{joined}", "w", "mp4", container_options=options) as target:
            stream = target.add_stream_from_template(source.streams.video[0])
            for packet in source.demux():
                if packet.size:
                    packet.stream = stream
                    target.mux(packet)
