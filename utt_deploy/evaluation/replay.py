"""Playing a sequence to a tracker, as it is or made harder."""

import itertools
import time
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from utt_deploy import Frame, Tracker, Tracks

Step = Callable[[Frame], Tracks]


@dataclass(frozen=True)
class Hardship:
    """Only every `skip`-th frame is shown, moved by a Gaussian of `shake` short sides."""

    skip: int = 1
    shake: float = 0.0


class Tracked(NamedTuple):
    frame: Frame
    tracks: Tracks
    seconds: float


def as_step(tracker: Tracker, first_xyxy: np.ndarray | None = None) -> Step:
    def step(frame: Frame) -> Tracks:
        if frame.number == 0 and first_xyxy is not None:
            tracker.add_target(frame.image, xyxy=first_xyxy)
        return tracker.update(frame.image, time_seconds=frame.time_seconds)

    return step


def replay(name: str, frames: Iterable[Frame], step: Step, hardship: Hardship) -> Iterator[Tracked]:
    """The tracks of each frame shown, in the sequence's own coordinates. The first is not moved."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    for number, frame in enumerate(itertools.islice(frames, 0, None, hardship.skip)):
        image = frame.image
        shift = np.rint(rng.normal(0, hardship.shake * min(image.shape[:2]) * (number > 0), 2))
        if shift.any():
            matrix, size = np.column_stack([np.eye(2), shift]), image.shape[1::-1]
            image = cv2.warpAffine(
                image, matrix, size, None, cv2.INTER_NEAREST, cv2.BORDER_REPLICATE
            )
        frame = Frame(number, frame.time_seconds, image)
        before = time.perf_counter()
        tracks = step(frame)
        seconds = time.perf_counter() - before
        yield Tracked(frame, replace(tracks, xyxy=tracks.xyxy - np.tile(shift, 2)), seconds)
