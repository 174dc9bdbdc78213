"""The boxes that a detector found in one frame."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from utt_deploy import boxes
from utt_deploy.errors import InputError

MAX_DETECTIONS = 5000
UNNAMED = "object"
# Weaker detections cannot even keep a track alive, so detectors drop them early.
MIN_SCORE = 0.1


class Detections:
    """(N, 4) pixel boxes, with (N,) scores in 0..1 (by default 1) and (N,) class names."""

    def __init__(
        self, xyxy: ArrayLike, scores: ArrayLike | None = None, labels: ArrayLike | None = None
    ) -> None:
        self.xyxy = _numbers(xyxy, "boxes")
        if not self.xyxy.size:
            self.xyxy = np.zeros((0, 4))
        if self.xyxy.ndim != 2 or self.xyxy.shape[1] != 4:
            raise InputError(f"detection boxes must have shape (N, 4), got {self.xyxy.shape}")
        count = len(self.xyxy)
        self.scores = np.ones(count) if scores is None else _numbers(scores, "scores")
        self.labels = np.full(count, UNNAMED) if labels is None else np.array(labels, str)
        if count > MAX_DETECTIONS:
            raise InputError(f"a frame may have {MAX_DETECTIONS} detections, got {count}")
        if self.scores.shape != (count,) or self.labels.shape != (count,):
            raise InputError(
                f"{count} detections need as many scores and labels, got shapes "
                f"{self.scores.shape} and {self.labels.shape}"
            )
        if len(odd := self.scores[(self.scores < 0) | (self.scores > 1)]):
            raise InputError(f"detection scores must be in 0..1, got {odd[0]:g}")
        if len(odd := self.xyxy[(boxes.extents(self.xyxy) < 0).any(1)]):
            raise InputError(f"detection {odd[0].tolist()} ends before it starts; expected xyxy")

    @classmethod
    def of(cls, given: Any) -> "Detections":
        """From these, `supervision.Detections`, or rows."""
        if isinstance(given, Detections):
            return given
        if hasattr(given, "confidence"):
            return cls(given.xyxy, given.confidence, given.data.get("class_name", given.class_id))
        return cls.from_rows(given)

    @classmethod
    def from_rows(cls, rows: ArrayLike) -> "Detections":
        """From rows of x1, y1, x2, y2 and, optionally, score and class number."""
        array = _numbers(rows, "rows")
        if not array.size:
            return cls([])
        if array.ndim != 2 or array.shape[1] not in (4, 5, 6):
            raise InputError(f"detections must have shape (N, 4, 5 or 6), got {array.shape}")
        scores = array[:, 4] if array.shape[1] > 4 else None
        return cls(array[:, :4], scores, array[:, 5].astype(int) if array.shape[1] > 5 else None)

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, rows: Any) -> "Detections":
        return Detections(self.xyxy[rows], self.scores[rows], self.labels[rows])

    def inside(self, frame_size: np.ndarray) -> "Detections":
        """Those that show enough pixels in a frame of that size to be followed.

        A box may hang over the edge, but is cut to the frame if it is mostly outside.
        """
        clipped = boxes.clip(self.xyxy, frame_size)
        is_mostly_in = 2 * boxes.areas(clipped) >= boxes.areas(self.xyxy)
        xyxy = np.where(is_mostly_in[:, None], self.xyxy, clipped)
        kept = (boxes.extents(clipped) >= boxes.MIN_SIDE).all(1)
        return Detections(xyxy[kept], self.scores[kept], self.labels[kept])


class Picture(Protocol):
    """A BGR `frame` of that width and height, and what the tracker's own model detects in it."""

    frame: np.ndarray
    size: np.ndarray

    def detect(self) -> tuple[np.ndarray, np.ndarray]: ...


class Detector(Protocol):
    labels: list[str]
    default_interval: int

    def detect(self, picture: Picture, index: int) -> Detections | None:
        """What is in this frame, the video's `index`-th; None if that is not known."""


def _numbers(values: ArrayLike, what: str) -> np.ndarray:
    try:
        array = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"detection {what} must be an array of numbers: {error}") from None
    if not np.isfinite(array).all():
        raise InputError(f"detection {what} must be finite numbers")
    return array
