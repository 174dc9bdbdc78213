"""Frames from a video file or a folder of images."""

import copy
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from pathlib import Path

import av
import cv2
import numpy as np

from utt_deploy.errors import InputError
from utt_deploy.io.addresses import shown
from utt_deploy.io.connections import Broken, open_network
from utt_deploy.io.frames import Converter, Frame, Source
from utt_deploy.tracking.inputs import check_sides

IMAGE_ENDINGS = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")
VIDEO_ENDINGS = (
    *(".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm", ".wmv"),
)
# A file that is this much shorter than its header says has been cut.
MISSING_SECONDS = 0.25
# FFmpeg would play any text file as a film of its characters.
TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")


def decode_image(encoded: np.ndarray, name: str | Path) -> np.ndarray:
    image = cv2.imdecode(encoded, cv2.IMREAD_COLOR) if encoded.size else None
    if image is None:
        raise InputError(f"{name} is not a readable image")
    return image


class ImageFolder(Source):
    def __init__(self, folder: Path, fps: float) -> None:
        from natsort import natsorted, ns  # It would slow the start for a video.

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
    # An iteration that `peek` began, since opening and starting each decode several frames.
    _begun: tuple[Frame, Iterator[Frame]] | None = None

    def __init__(self, path: Path, fps: float) -> None:
        self.path = path
        if not path.stat().st_size:
            raise InputError(f"{path} is empty")
        self._describe(fps)

    def _describe(self, fps: float) -> None:
        with self._open() as container:
            stream = self._stream(container)
            check_sides(stream.codec_context.width, stream.codec_context.height)
            aspect = stream.sample_aspect_ratio or Fraction(1)
            self._stored_aspect = self.pixel_aspect = Fraction(aspect.numerator, aspect.denominator)
            self.fps = float(stream.average_rate or stream.guessed_rate or fps)
            self.frame_count = stream.frames or None

    def __iter__(self) -> Iterator[Frame]:
        begun, self._begun = self._begun, None
        if begun:
            yield begun[0]
        yield from begun[1] if begun else self._read()

    def peek(self) -> Frame:
        # A copy reads, or this source and its decoder would keep each other alive once dropped.
        frames = iter(reader := copy.copy(self))
        self._begun = next(frames), frames
        self.pixel_aspect = reader.pixel_aspect
        return self._begun[0]

    def _read(self) -> Iterator[Frame]:
        number, start = 0, None
        convert, cause = Converter(), None
        with self._open() as container:
            try:
                for decoded in self._decode(container):
                    if decoded.is_corrupt:
                        raise EOFError("its picture cannot be decoded")
                    if not number and round(decoded.rotation / 90) % 2:
                        self.pixel_aspect = 1 / self._stored_aspect
                    time = number / self.fps if decoded.time is None else decoded.time
                    start = time if start is None else start
                    yield Frame(number, time - start, convert(decoded))
                    number += 1
            except (av.FFmpegError, EOFError) as error:
                cause = getattr(error, "strerror", error)
        if cause:  # Not from the error, which may hold a URL.
            raise InputError(f"{self.path} is damaged at frame {number}: {cause}")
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
                images.append(Converter()(decoded))
        return images

    @cached_property
    def _stamps(self) -> list[int]:
        with self._open() as container:
            packets = container.demux(self._stream(container))
            return sorted(one.pts for one in packets if one.pts is not None and not one.is_discard)

    def _decode(self, container: av.container.InputContainer) -> Iterator[av.VideoFrame]:
        stream = self._stream(container)
        stream.codec_context.thread_type = "AUTO"
        packets, end = 0, 0.0
        for packet in container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
                end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
            if packet.stream_index != stream.index:
                continue
            if packet.is_corrupt:
                yield from stream.decode(None)
                raise EOFError("a packet is incomplete")
            packets += packet.size > 0
            yield from stream.decode(packet)
        # Of the containers that state a count, only MP4's is exact.
        if "mp4" in container.format.name and packets < stream.frames:
            raise EOFError(f"it ends early, and should have {stream.frames} frames")
        stated = 0.0
        if container.format.name == "avi":
            stated = float(stream.frames * (stream.time_base or 0))
        elif container.format.name.startswith(("matroska", "flv")):
            stated = (container.duration or 0) / av.time_base
        if end + max(MISSING_SECONDS, 2 / self.fps) < stated:
            raise EOFError(f"it ends early, and should last {stated:.1f} s")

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


class RemoteFile(VideoFile):
    # A server may not keep an idle connection until the next iteration.
    peek = Source.peek

    def __init__(self, url: str, fps: float) -> None:
        self._url, self.path = url, shown(url)  # type: ignore[assignment]
        self._describe(fps)

    def _open(self) -> av.container.InputContainer:
        try:
            return open_network(self._url)
        except Broken as error:
            raise InputError(f"cannot open {self.path}: {error}") from None


def _check_numbers(numbers: Sequence[int], count: int, path: Path) -> None:
    if max(numbers, default=0) >= count:
        raise InputError(f"{path} has {count} frames, so none has the number {max(numbers)}")
