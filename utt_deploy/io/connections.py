"""One connection to a camera or stream. It gives decoded frames until it fails or ends."""

import os
import select
import shutil
import signal
import ssl
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Iterator

import av
import cv2

from utt_deploy.errors import InputError

OPEN_SECONDS, READ_SECONDS = 5.0, 3.0
NETWORK_OPTIONS = {
    # Without "file", a playlist cannot read this machine's disk.
    "protocol_whitelist": "rtsp,rtsps,rtp,http,https,tcp,tls,udp,crypto,httpproxy",
    "tls_verify": "1",
    # UDP loses packets whenever the reader is busy.
    "rtsp_transport": "tcp",
    "analyzeduration": "500000",
}
CSI_PIPELINE = (
    "gst-launch-1.0 -q nvarguscamerasrc sensor-id={} ! video/x-raw(memory:NVMM),width=1280,"
    "height=720,framerate=30/1 ! nvvidconv ! video/x-raw,format=I420 ! y4menc ! fdsink"
)


class Broken(Exception):
    """Why a connection failed. The text never holds its URL."""


class Connection(ABC):
    fps: float | None = None

    @abstractmethod
    def frames(self) -> Iterator[av.VideoFrame]: ...

    @abstractmethod
    def close(self) -> None: ...


def open_network(url: str) -> av.container.InputContainer:
    scheme, _, rest = url.partition(":")
    timeout = OPEN_SECONDS, READ_SECONDS
    # FFmpeg's wheel does not know where this system keeps its certificates.
    trusted = ssl.get_default_verify_paths().cafile
    options = NETWORK_OPTIONS | ({"ca_file": trusted} if trusted else {})
    try:
        return av.open(f"{scheme.lower()}:{rest}", options=options, timeout=timeout)
    except av.FFmpegError as error:
        cause = _cause(error)
    # Outside the handler, so that no traceback leads back to the URL in FFmpeg's error.
    raise Broken(cause)


class Stream(Connection):
    def __init__(self, container: av.container.InputContainer) -> None:
        self._container = container
        if not container.streams.video:
            self.close()
            raise Broken("it has no video")
        self._stream = container.streams.video[0]
        self.fps = float(self._stream.guessed_rate or 0) or None

    def frames(self) -> Iterator[av.VideoFrame]:
        try:
            for packet in self._container.demux(self._stream):
                try:
                    yield from self._stream.decode(packet)
                except av.InvalidDataError:  # The next key frame repairs the picture.
                    continue
        except av.FFmpegError as error:
            raise Broken(_cause(error)) from None

    def close(self) -> None:
        self._container.close()


class Webcam(Connection):
    def __init__(self, index: int) -> None:
        level = cv2.utils.logging.setLogLevel(0)
        self._capture = cv2.VideoCapture(index)
        cv2.utils.logging.setLogLevel(level)
        if not self._capture.isOpened():
            raise Broken("there is no such camera, or it is busy or not permitted")
        self.fps = max(self._capture.get(cv2.CAP_PROP_FPS), 0) or None

    def frames(self) -> Iterator[av.VideoFrame]:
        while (image := self._capture.read()[1]) is not None:
            yield av.VideoFrame.from_ndarray(image, "bgr24")  # type: ignore[arg-type]

    def close(self) -> None:
        self._capture.release()


class CsiCamera(Stream):
    """Only GStreamer reaches a Jetson's camera, and pip's OpenCV is built without it."""

    def __init__(self, sensor: int) -> None:
        command = CSI_PIPELINE.format(sensor).split()
        if not shutil.which(command[0]):
            raise InputError(f"a CSI camera needs {command[0]}, which JetPack installs")
        self._read, write = os.pipe()
        command.append(f"fd={write}")
        # The camera's driver prints to both standard streams, so frames get their own pipe.
        self._process = subprocess.Popen(
            command, pass_fds=[write], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        os.close(write)
        self._patience = 2 * OPEN_SECONDS
        try:
            super().__init__(av.open(self, "r", "yuv4mpegpipe"))
        except av.FFmpegError:
            self._end()
            raise Broken("nvarguscamerasrc gives no frames") from None
        self._patience = READ_SECONDS

    def read(self, size: int) -> bytes:
        """Silence counts as the end."""
        is_ready = select.select([self._read], [], [], self._patience)[0]
        return os.read(self._read, size) if is_ready else b""

    def close(self) -> None:
        super().close()
        self._end()

    def _end(self) -> None:
        os.close(self._read)
        # The camera's service only lets go of the sensor after a clean stop.
        self._process.send_signal(signal.SIGINT)
        try:
            self._process.wait(READ_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


def _cause(error: av.FFmpegError) -> str:
    return "it does not answer" if isinstance(error, av.ExitError) else str(error.strerror)
