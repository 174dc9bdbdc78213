"""Detections stored in a MOTChallenge det.txt: frame, id, left, top, width, height, score."""

import math
import re
from pathlib import Path

import numpy as np

from utt_deploy import boxes
from utt_deploy.detectors.detections import Detections
from utt_deploy.errors import InputError

MAX_BYTES = 1 << 30
# Scores on another scale are replaced by their rank, spread from this value up to 1.
LOWEST_RANK_SCORE = 0.3


class MotFileDetector:
    default_interval = 1

    def __init__(self, path: Path) -> None:
        self.labels = ["person"]
        rows = _read_rows(path)
        rows = rows[rows[:, 0].argsort(kind="stable")]
        self._frames = rows[:, 0] - 1
        self._xyxy = boxes.xywh_to_xyxy(rows[:, 2:6] - (1, 1, 0, 0))
        self._scores = scores = rows[:, 6]
        if scores.min() < 0 or scores.max() > 1:
            ranks = np.searchsorted(np.sort(scores), scores, "right") / len(scores)
            self._scores = 1 - (1 - LOWEST_RANK_SCORE) * (1 - ranks)

    def detect(self, frame: np.ndarray, index: int) -> Detections | None:
        rows = slice(*np.searchsorted(self._frames, [index, index + 1]))
        if rows.start == rows.stop:  # The file may hold only every K-th frame.
            return None
        xyxy = self._xyxy[rows]
        return Detections(xyxy, self._scores[rows], self.labels * len(xyxy))


def _read_rows(path: Path) -> np.ndarray:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB")
    rows: list[list[float]] = []
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            fields = _split(line)
            is_title = not rows and not any(_is_number(field) for field in fields[2:6])
            if not any(fields) or line.lstrip().startswith("#") or is_title:
                continue
            rows.append(_parse(fields, f"{path}, line {number}"))
    if not rows:
        raise InputError(f"{path} has no rows of frame, id, left, top, width, height in UTF-8")
    return np.array(rows)


def _split(line: str) -> list[str]:
    line = line.strip()
    if re.search(r";|[^,\s]\t", line):  # Beside another separator, a comma is a decimal mark.
        fields = re.split(r"[;\t]", line.replace(",", "."))
    else:
        fields = line.split("," if "," in line else None)
    return [field.strip().strip('"') for field in fields]


def _is_number(field: str) -> bool:
    try:
        return math.isfinite(float(field))
    except ValueError:
        return False


def _parse(fields: list[str], place: str) -> list[float]:
    if len(fields) < 6:
        raise InputError(f"{place}: expected at least 6 columns, got {len(fields)}")
    # The ID is not used, and the score is optional.
    wanted = [fields[0], "-1", *fields[2:6], fields[6] if len(fields) > 6 else "1"]
    for field in wanted:
        if not _is_number(field):
            raise InputError(f"{place}: {field[:40]!r} is not a number")
    row = [float(field) for field in wanted]
    if row[0] < 1 or not row[0].is_integer():
        raise InputError(f"{place}: frames are whole numbers from 1, got {fields[0]}")
    if min(row[4:6]) < 0:
        raise InputError(f"{place}: a width or height is negative")
    return row
