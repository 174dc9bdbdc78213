"""Frames, and what all their sources have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np

from utt_deploy.errors import InputError
from utt_deploy.tracking.inputs import check_sides

# glibc keeps up to twice the largest block of under 32 MiB that it has freed. With only a frame's
# size as that, it gives every frame's pages back, and fetching them again triples a conversion.
np.empty(31 << 20, np.uint8)


class Frame(NamedTuple):
    """A BGR uint8 image, its place in the video from 0, and its time from the first frame."""

    number: int
    time_seconds: float
    image: np.ndarray


class Source(ABC):
    """Each iteration starts at the first frame, or for a live source at the newest.

    Attributes:
        frame_count: None if the source does not say.
        pixel_aspect: how much wider than high a player shows each pixel.
        dropped: the frames of a live source that newer ones replaced before they were taken.
    """

    fps: float
    frame_count: int | None = None
    pixel_aspect = Fraction(1)
    is_live, dropped = False, 0

    @abstractmethod
    def __iter__(self) -> Iterator[Frame]: ...

    def peek(self) -> Frame:
        """The first frame of a source that is not live. The next iteration still starts with it."""
        return next(iter(self))

    def pick(self, numbers: Sequence[int]) -> list[np.ndarray]:
        """The images with these numbers, without reading all that lie before them."""
        raise InputError("only a file can be read out of order")

    def stop(self) -> None:  # noqa: B027
        """From any thread, end the iteration of a live source, even while it waits for a frame."""


class Converter:
    """Makes upright BGR images. A stream may change its size; all get that of the first."""

    def __init__(self) -> None:
        self._reformatter = av.video.reformatter.VideoReformatter()
        self._size: dict = {}

    def __call__(self, decoded: av.VideoFrame) -> np.ndarray:
        check_sides(decoded.width, decoded.height)
        self._size = self._size or {"width": decoded.width, "height": decoded.height}
        bgr = self._reformatter.reformat(decoded, format="bgr24", **self._size).to_ndarray()
        return np.ascontiguousarray(np.rot90(bgr, round(decoded.rotation / 90)))
