"""Detections stored in a MOTChallenge det.txt: frame, id, left, top, width, height, score."""

from pathlib import Path

import numpy as np

from utt_deploy import boxes
from utt_deploy.detectors.detections import Detections, Picture
from utt_deploy.errors import InputError
from utt_deploy.io.rows import BOX, read_mot_rows

# Scores on another scale are replaced by their rank, spread from this value up to 1.
LOWEST_RANK_SCORE = 0.3


class MotFileDetector:
    default_interval = 1

    def __init__(self, path: Path) -> None:
        self.labels = ["person"]
        rows = read_mot_rows(path, ("frame", *BOX, "score"))
        if not len(rows):
            raise InputError(f"{path} has no rows of frame, id, left, top, width, height")
        rows = rows[rows[:, 0].argsort(kind="stable")]
        self._frames = rows[:, 0] - 1
        self._xyxy = boxes.xywh_to_xyxy(rows[:, 1:5] - (1, 1, 0, 0))
        self._scores = scores = rows[:, 5]
        if scores.min() < 0 or scores.max() > 1:
            ranks = np.searchsorted(np.sort(scores), scores, "right") / len(scores)
            self._scores = 1 - (1 - LOWEST_RANK_SCORE) * (1 - ranks)

    def detect(self, picture: Picture, index: int) -> Detections | None:
        rows = slice(*np.searchsorted(self._frames, [index, index + 1]))
        if rows.start == rows.stop:  # The file may hold only every K-th frame.
            return None
        xyxy = self._xyxy[rows]
        return Detections(xyxy, self._scores[rows], self.labels * len(xyxy))
