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
# Each value's usual column, and what a header may call it.
COLUMNS = {
    "frame": (0, "frame ?(id|number|index|no)?"),
    "left": (2, "(bb|bbox)? ?(left|x|x1|x ?min)"),
    "top": (3, "(bb|bbox)? ?(top|y|y1|y ?min)"),
    "width": (4, "(bb|bbox)? ?(width|w)"),
    "height": (5, "(bb|bbox)? ?(height|h)"),
    "score": (6, "score|conf|confidence"),
}


class MotFileDetector:
    default_interval = 1

    def __init__(self, path: Path) -> None:
        self.labels = ["person"]
        rows = _read_rows(path)
        rows = rows[rows[:, 0].argsort(kind="stable")]
        self._frames = rows[:, 0] - 1
        self._xyxy = boxes.xywh_to_xyxy(rows[:, 1:5] - (1, 1, 0, 0))
        self._scores = scores = rows[:, 5]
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
    columns = [usual for usual, _ in COLUMNS.values()]
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            fields, place = _split(line), f"{path}, line {number}"
            if not any(fields) or line.lstrip().startswith("#"):
                continue
            if rows or 2 * sum(map(_is_number, fields)) > sum(map(bool, fields)):
                rows.append(_parse(fields, columns, place))
            elif len(fields) >= 5:
                columns = _header_columns(fields, place) or columns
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


def _header_columns(fields: list[str], place: str) -> list[int] | None:
    """Where each value is, or None if this line is only a title."""
    found: dict[str, int] = {}
    for index, field in enumerate(fields):
        for name, (_, pattern) in COLUMNS.items():
            if re.fullmatch(pattern, field.lower().replace("_", " ").strip("<>")):
                # MOTChallenge's own header ends in x, y, z, which are not the box.
                found.setdefault(name, index)
    if len(found) < 3:
        return None
    found.setdefault("score", len(fields))
    if missing := [name for name in COLUMNS if name not in found]:
        raise InputError(f"{place}: the header names no {' or '.join(missing)} column")
    return [found[name] for name in COLUMNS]


def _parse(fields: list[str], columns: list[int], place: str) -> list[float]:
    *required, score = columns
    if len(fields) <= max(required):
        count = max(required) + 1
        raise InputError(f"{place}: expected at least {count} columns, got {len(fields)}")
    wanted = [*(fields[index] for index in required), fields[score] if score < len(fields) else "1"]
    for field in wanted:
        if not _is_number(field):
            raise InputError(f"{place}: {field[:40]!r} is not a number")
    row = [float(field) for field in wanted]
    if row[0] < 1 or not row[0].is_integer():
        raise InputError(f"{place}: frames are whole numbers from 1, got {wanted[0]}")
    if min(row[3:5]) < 0:
        raise InputError(f"{place}: a width or height is negative")
    return row
