"""Tables of numbers in text files, as people save them."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from utt_deploy.errors import InputError

MAX_BYTES = 1 << 30
# Each value's usual column in a MOTChallenge file, and what a header may call it.
MOT_COLUMNS = {
    "frame": (0, "frame ?(id|number|index|no)?"),
    "id": (1, "(track|object|target)? ?id"),
    "left": (2, "(bb|bbox)? ?(left|x|x1|x ?min)"),
    "top": (3, "(bb|bbox)? ?(top|y|y1|y ?min)"),
    "width": (4, "(bb|bbox)? ?(width|w)"),
    "height": (5, "(bb|bbox)? ?(height|h)"),
    "score": (6, "score|conf|confidence|consider|flag|active"),
    "class": (7, "class ?(id)?"),
    "visibility": (8, "vis|visibility"),
}
BOX = ("left", "top", "width", "height")
# What stands for a column that a file lacks.
MOT_DEFAULTS = {"score": 1.0, "class": -1.0, "visibility": -1.0}


def read_mot_rows(path: Path, names: tuple[str, ...]) -> np.ndarray:
    """These columns of a MOTChallenge file. They start with "frame", and include the box."""
    rows: list[list[float]] = []
    columns = {name: MOT_COLUMNS[name][0] for name in names}
    for place, fields, is_title in _lines(path):
        if not is_title:
            rows.append(_parse_mot(fields, columns, place))
        elif len(fields) >= 5:
            columns = _header_columns(fields, names, place) or columns
    return np.reshape(rows, (-1, len(names)))


def read_box_rows(path: Path) -> np.ndarray:
    """One x, y, width, height for each frame, NaN where there is no box.

    A row of eight numbers is a rotated box, and gives the upright box around it.
    """
    rows, order = [], range(4)
    for place, fields, is_title in _lines(path):
        if is_title:
            order = list((_header_columns(fields, BOX, place) or {}).values()) or order  # type: ignore[assignment]
            continue
        values = [_number(field, place, allow_nan=True) for field in _trimmed(fields)]
        if len(values) == 8 and order == range(4):
            x, y = values[::2], values[1::2]
            values = [min(x), min(y), max(x) - min(x), max(y) - min(y)]
        elif len(values) <= max(order) or (len(values) > 4 and order == range(4)):
            raise InputError(f"{place}: expected x, y, width, height, got {len(values)} values")
        rows.append([values[index] for index in order])
    xywh = np.reshape(rows, (-1, 4))
    xywh[~(np.isfinite(xywh).all(1) & (xywh[:, 2:] > 0).all(1))] = np.nan
    return xywh


def read_values(path: Path) -> np.ndarray:
    """All numbers of a file in order, whether it has one row or one column."""
    lines = (line for line in _lines(path) if not line[2])
    return np.array(
        [_number(field, place) for place, fields, _ in lines for field in _trimmed(fields)]
    )


def _lines(path: Path) -> Iterator[tuple[str, list[str], bool]]:
    """Each line's place and fields, and whether it is a title or header above the numbers."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES >> 30} GiB")
    is_title = True
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            if "\0" in line:
                raise InputError(f"{path} is not text in UTF-8")
            fields = _split(line.strip())
            # A spreadsheet's #DIV/0! or #N/A is a broken row, and no comment.
            if any(fields) and not re.match(r"\s*#(?![A-Z]+[/!?])", line):
                is_title = is_title and 2 * sum(map(_is_number, fields)) <= sum(map(bool, fields))
                yield f"{path}, line {number}", fields, is_title


def _split(line: str) -> list[str]:
    if re.search(r";|[^,\s]\t", line):  # Beside another separator, a comma is a decimal mark.
        fields = re.split(r"[;\t]", line.replace(",", "."))
    else:
        fields = line.split("," if "," in line else None)
    return [field.strip().strip('"') for field in fields]


def _trimmed(fields: list[str]) -> list[str]:
    """Without the empty fields that a separator at the end of a line leaves."""
    return fields[: max(index for index, field in enumerate(fields) if field) + 1]


def _is_number(field: str) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _number(field: str, place: str, *, allow_nan: bool = False) -> float:
    if not _is_number(field) or not (allow_nan or math.isfinite(float(field))):
        raise InputError(f"{place}: {field[:40]!r} is not a number")
    return float(field)


def _header_columns(fields: list[str], names: tuple[str, ...], place: str) -> dict[str, int] | None:
    """Where each value is, or None if this line is only a title."""
    found: dict[str, int] = {}
    for index, field in enumerate(fields):
        for name in names:
            if re.fullmatch(MOT_COLUMNS[name][1], field.lower().replace("_", " ").strip("<>")):
                # MOTChallenge's own header ends in x, y, z, which are not the box.
                found.setdefault(name, index)
    if len(found) < 3:
        return None
    if missing := [name for name in names if name not in found | MOT_DEFAULTS]:
        raise InputError(f"{place}: the header names no {' or '.join(missing)} column")
    return {name: found.get(name, len(fields)) for name in names}


def _parse_mot(fields: list[str], columns: dict[str, int], place: str) -> list[float]:
    count = 1 + max(index for name, index in columns.items() if name not in MOT_DEFAULTS)
    if len(fields) < count:
        raise InputError(f"{place}: expected at least {count} columns, got {len(fields)}")
    row = {
        name: _number(fields[index], place) if index < len(fields) else MOT_DEFAULTS[name]
        for name, index in columns.items()
    }
    if row["frame"] < 1 or not row["frame"].is_integer():
        raise InputError(f"{place}: frames are whole numbers from 1, got {row['frame']:g}")
    if min(row["width"], row["height"]) < 0:
        raise InputError(f"{place}: a width or height is negative")
    return list(row.values())
