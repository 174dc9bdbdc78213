"""Long-term clips from real sequences: each has one absence, after which the target returns.

The sequence plays on meanwhile, forwards and backwards if it is short, so the target has moved and
changed when it is next seen.
"""

import itertools
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from utt_deploy import Frame, boxes
from utt_deploy.datasets.sequences import Sequence

LENGTH, AWAY, SLIDE = 130, 30, 12
# A target is absent while less than this share of its box shows.
MIN_SHOWN = 0.2


class Clip(NamedTuple):
    name: str
    frames: list[Frame]
    truth: np.ndarray


class Reel:
    """The images of a clip while it is edited, their boxes, and the share of each that shows."""

    def __init__(self, sequence: Sequence, other: Sequence, start: int) -> None:
        self.images, self.truth = _there_and_back(sequence)
        self.size = np.array(self.images[0].shape[1::-1])
        self.others = [cv2.resize(one, self.size) for one in _there_and_back(other)[0][:60]]
        self.shown, self.start = np.ones(LENGTH), start

    def cut(self) -> None:
        """Other footage, and back."""
        self._replace(self.others[:AWAY])

    def black(self) -> None:
        self._replace([np.zeros_like(self.images[0])] * AWAY)

    def occluder(self) -> None:
        """A panel of other footage slides over the target, stays with it, and slides off."""
        travel = np.concatenate(
            [np.linspace(-1, 0, SLIDE), np.zeros(AWAY), np.linspace(0, 1, SLIDE)]
        )
        span = slice(self.start, self.start + len(travel))
        known = np.nan_to_num(self.truth[span])
        extent = 1.6 * boxes.extents(known).max(0)
        centres = cv2.blur(boxes.centres(known), (1, 5)) + travel[:, None] * extent * (1, 0)
        panels = boxes.clip(boxes.from_centres(centres, extent), self.size).round()
        covered = np.concatenate(
            [np.maximum(panels, known)[:, :2], np.minimum(panels, known)[:, 2:]], 1
        )
        self.shown[span] = 1 - boxes.extents(covered).clip(0).prod(1) / boxes.areas(known).clip(1)
        for number, panel, other in zip(
            itertools.count(self.start), panels.astype(int), self.others
        ):
            left, top, right, bottom = panel
            image = self.images[number] = self.images[number].copy()
            image[top:bottom, left:right] = other[: bottom - top, : right - left]

    def leave(self) -> None:
        """The camera pans until the target is out, and then shows it in the frame's other half."""
        width, back = self.size[0], self.start + SLIDE + AWAY
        known = np.nan_to_num(self.truth)
        is_left = boxes.centres(known)[self.start, 0] < width / 2
        out = -known[:, 2] - 4 if is_left else width - known[:, 0] + 4
        shifts = out * np.clip((np.arange(LENGTH) - self.start) / SLIDE, 0, 1)
        shifts[back:] = width * (0.7 if is_left else 0.3) - boxes.centres(known)[back, 0]
        for number, shift in enumerate(shifts.round()):
            if shift:
                matrix = np.array([[1, 0, shift], [0, 1, 0]])
                self.images[number] = cv2.warpAffine(self.images[number], matrix, self.size)
                self.truth[number, ::2] += shift
        self.shown = boxes.share_inside(self.truth, self.size)
        self.truth = boxes.clip(self.truth, self.size)

    def _replace(self, images: list[np.ndarray]) -> None:
        span = slice(self.start, self.start + len(images))
        self.images[span], self.shown[span] = images, 0


KINDS = (Reel.cut, Reel.leave, Reel.occluder, Reel.black)


def absence_clips(sequences: list[Sequence], seed: int, each: int) -> Iterator[Clip]:
    """`each` of the four kinds for every sequence. The seed picks times and other footage."""
    for index, sequence in enumerate(sequences):
        rng = np.random.default_rng([seed, zlib.crc32(sequence.name.encode())])
        for turn in range(each):
            edit = KINDS[((seed + index) * each + turn) % len(KINDS)]
            other = sequences[(index + rng.integers(1, len(sequences))) % len(sequences)]
            reel = Reel(sequence, other, int(rng.integers(20, 40)))
            edit(reel)
            reel.truth[reel.shown < MIN_SHOWN] = np.nan
            fps = sequence.open().fps
            frames = [Frame(n, n / fps, image) for n, image in enumerate(reel.images)]
            yield Clip(f"{edit.__name__} {sequence.name}", frames, reel.truth)


def _there_and_back(sequence: Sequence) -> tuple[list[np.ndarray], np.ndarray]:
    images = [frame.image for frame in itertools.islice(sequence.open(), LENGTH)]
    turn = len(images) - 1
    numbers = turn - np.abs(np.arange(LENGTH) % (2 * turn) - turn)
    return [images[number] for number in numbers], sequence.target()[0][numbers]
