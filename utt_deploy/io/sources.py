"""Opening any source of frames by its name."""

import math
from collections.abc import Callable
from pathlib import Path

from utt_deploy.errors import InputError
from utt_deploy.io.addresses import URL, WEBCAM, is_address, shown
from utt_deploy.io.connections import Broken, Connection, CsiCamera, Stream, Webcam, open_network
from utt_deploy.io.files import ImageFolder, RemoteFile, VideoFile
from utt_deploy.io.frames import Source
from utt_deploy.io.live import LiveSource
from utt_deploy.tracking.inputs import DEFAULT_FPS

SCHEMES = ("rtsp", "rtsps", "http", "https", "csi")


def open_source(
    path: str | Path | int, *, fps: float = DEFAULT_FPS, give_up_seconds: float = math.inf
) -> Source:
    """Open a video, a folder of images, a URL, a webcam by its number, or "csi://0" on a Jetson.

    `fps` applies where the source states no rate. A live source that fails is tried again until it
    has been silent for `give_up_seconds`.
    """
    if not 0 < fps <= 10_000:
        raise InputError(f"the frame rate must be above 0 and at most 10000, got {fps}")
    if isinstance(path, int) or is_address(path):
        try:
            return _open_address(str(path), fps, give_up_seconds)
        except Broken as error:
            raise InputError(f"cannot open {shown(str(path))}: {error}") from None
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    return ImageFolder(path, fps) if path.is_dir() else VideoFile(path, fps)


def _open_address(address: str, fps: float, give_up_seconds: float) -> Source:
    def live(connect: Callable[[], Connection], first: Connection | None = None) -> Source:
        return LiveSource(shown(address), first or connect(), connect, fps, give_up_seconds)

    if webcam := WEBCAM.fullmatch(address):
        return live(lambda: Webcam(int(webcam[1])))
    url = URL.match(address)
    scheme, rest = (url[1].lower(), url[2]) if url else ("", "")
    if scheme not in SCHEMES:
        raise Broken(f"a URL must start with one of {', '.join(SCHEMES)}")
    if scheme == "csi":
        if rest and not rest.isdecimal():
            raise Broken("expected a sensor's number, as in csi://0")
        return live(lambda: CsiCamera(int(rest or 0)))
    container = open_network(address)
    if scheme.startswith("http") and container.duration:  # It has an end, so nothing is dropped.
        container.close()
        return RemoteFile(address, fps)
    return live(lambda: Stream(open_network(address)), Stream(container))
