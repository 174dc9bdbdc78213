"""Frames from a video file or a folder of images."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np
from natsort import natsorted, ns

from utt_deploy.errors import InputError
from utt_deploy.tracking.inputs import DEFAULT_FPS

IMAGE_ENDINGS = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
# FFmpeg would play any text file as a film of its characters.
TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")


class Frame(NamedTuple):
    """A BGR uint8 image, its place in the video from 0, and its time from the first frame."""

    number: int
    time_seconds: float
    image: np.ndarray


class Source(ABC):
    """Each iteration starts at the first frame. `frame_count` is None if the file does not say."""

    fps: float
    frame_count: int | None

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    @abstractmethod
    def pick(self, numbers: Sequence[int]) -> list[np.ndarray]:
        """The images with these numbers, without reading all that lie before them."""


def open_source(path: str | Path, *, fps: float = DEFAULT_FPS) -> Source:
    """Open a video, or a folder of images; `fps` applies where the source states no rate."""
    path = Path(path)
    if not 0 < fps <= 10_000:
        raise InputError(f"the frame rate must be above 0 and at most 10000, got {fps}")
    if not path.exists():
        raise InputError(f"{path} does not exist")
    return ImageFolder(path, fps) if path.is_dir() else VideoFile(path, fps)


def decode_image(encoded: np.ndarray, name: str | Path) -> np.ndarray:
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR) if encoded.size else None
    if image is None:
        raise InputError(f"{name} is not a readable image")
    return image


class ImageFolder(Source):
    def __init__(self, folder: Path, fps: float) -> None:
        images = (
            path
            for path in folder.iterdir()
            if path.suffix.lower() in IMAGE_ENDINGS and not path.name.startswith(".")
        )
        self.paths = natsorted(images, alg=ns.PATH | ns.IGNORECASE)
        if not self.paths:
            raise InputError(f"{folder} has no images ({', '.join(IMAGE_ENDINGS)})")
        self.fps, self.frame_count = fps, len(self.paths)

    def __iter__(self) -> Iterator[Frame]:
        shape = None
        for number, path in enumerate(self.paths):
            image = decode_image(np.fromfile(path, np.uint8), path)
            shape = shape or image.shape
            if image.shape != shape:
                raise InputError(
                    f"{path} is {image.shape[1]} x {image.shape[0]}, but the images before it "
                    f"are {shape[1]} x {shape[0]}"
                )
            yield Frame(number, number / self.fps, image)

    def pick(self, numbers: Sequence[int]) -> list[np.ndarray]:
        _check_numbers(numbers, len(self.paths), self.paths[0].parent)
        return [decode_image(np.fromfile(self.paths[n], np.uint8), self.paths[n]) for n in numbers]


class VideoFile(Source):
    def __init__(self, path: Path, fps: float) -> None:
        self.path = path
        if not path.stat().st_size:
            raise InputError(f"{path} is empty")
        with self._open() as container:
            stream = self._stream(container)
            self.fps = float(stream.average_rate or stream.guessed_rate or fps)
            self.frame_count = stream.frames or None

    def __iter__(self) -> Iterator[Frame]:
        number, start = 0, None
        size: dict[str, Any] = {}
        with self._open() as container:
            converter = av.video.reformatter.VideoReformatter()
            try:
                for decoded in self._decode(container):
                    # A stream may change its size; boxes refer to that of the first frame.
                    size = size or {"width": decoded.width, "height": decoded.height}
                    image = _upright(converter.reformat(decoded, format="bgr24", **size), decoded)
                    time = number / self.fps if decoded.pts is None else decoded.time
                    start = time if start is None else start
                    yield Frame(number, time - start, image)
                    number += 1
            except (av.FFmpegError, EOFError) as error:
                cause = getattr(error, "strerror", error)
                raise InputError(f"{self.path} is damaged at frame {number}: {cause}") from error
        if not number:
            raise InputError(f"{self.path} has no frames")

    def pick(self, numbers: Sequence[int]) -> list[np.ndarray]:
        _check_numbers(numbers, len(self._stamps), self.path)
        images = []
        with self._open() as container:
            stream = self._stream(container)
            for number in numbers:
                try:
                    container.seek(stamp := self._stamps[number], stream=stream)
                    decoded = next(one for one in container.decode(stream) if one.pts == stamp)
                except (av.FFmpegError, StopIteration) as error:
                    raise InputError(f"{self.path} is damaged at frame {number}") from error
                images.append(_upright(decoded.reformat(format="bgr24"), decoded))
        return images

    @cached_property
    def _stamps(self) -> list[int]:
        with self._open() as container:
            packets = container.demux(self._stream(container))
            return sorted(one.pts for one in packets if one.pts is not None and not one.is_discard)

    def _decode(self, container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        stream = self._stream(container)
        stream.thread_type = "AUTO"
        packets = 0
        for packet in container.demux(stream):
            if packet.is_corrupt:
                yield from stream.decode(None)
                raise EOFError("a packet is incomplete")
            packets += packet.size > 0
            yield from stream.decode(packet)
        # Of the containers that state a count, only MP4's is exact.
        if "mp4" in container.format.name and packets < stream.frames:
            raise EOFError(f"it ends early, and should have {stream.frames} frames")

    def _open(self) -> av.container.InputContainer:
        try:
            # The prefix and the list keep a name with a colon, or a playlist, off the network.
            return av.open(f"file:{self.path}", container_options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise InputError(f"{self.path} is not a readable video: {error.strerror}") from error

    def _stream(self, container: av.container.InputContainer) -> av.VideoStream:
        for stream in container.streams.video:
            is_cover_art = stream.disposition & av.stream.Disposition.attached_pic
            if container.format.name not in TEXT_FORMATS and not is_cover_art:
                return stream
        raise InputError(f"{self.path} is not a video: it has no video stream")


def _upright(bgr: av.VideoFrame, decoded: av.VideoFrame) -> np.ndarray:
    return np.ascontiguousarray(np.rot90(bgr.to_ndarray(), round(decoded.rotation / 90)))


def _check_numbers(numbers: Sequence[int], count: int, path: Path) -> None:
    if max(numbers, default=0) >= count:
        raise InputError(f"{path} has {count} frames, so none has the number {max(numbers)}")
