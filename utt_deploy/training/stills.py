"""Photographs with COCO boxes, decoded once and kept in memory."""

import json
import tarfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

MIN_SIZE_PIXELS = 14
MAX_ASPECT = 7

# A box with rounded corners stands in for a missing outline; it grows believably when rotated.
_ANGLES = np.linspace(0, 2 * np.pi, 16, endpoint=False)
_CIRCLE = np.stack([np.cos(_ANGLES), np.sin(_ANGLES)], 1)
ROUNDED_BOX = np.sign(_CIRCLE) * np.abs(_CIRCLE) ** 0.7


@dataclass(frozen=True, eq=False)
class Thing:
    """One labelled object. `outline` is (points, 2) pixels, a true contour if `segmented`."""

    photo: int
    category: int
    centre: np.ndarray
    extent: np.ndarray
    outline: np.ndarray
    segmented: bool

    @property
    def size(self) -> float:
        return float(np.sqrt(self.extent.prod()))


class Stills:
    """A folder with a COCO `annotations.json` and tar files of the photographs it lists."""

    def __init__(self, folder: Path) -> None:
        coco = json.loads((folder / "annotations.json").read_bytes())
        encoded = {}
        for shard in sorted(folder.glob("*.tar")):
            with tarfile.open(shard) as archive:
                for member in archive:
                    if file := archive.extractfile(member):
                        encoded[Path(member.name).name] = file.read()
        self.pyramids = [_pyramid(encoded[image["file_name"]]) for image in coco["images"]]
        photo_of = {image["id"]: index for index, image in enumerate(coco["images"])}
        things = (_thing(label, photo_of[label["image_id"]]) for label in coco["annotations"])
        self.things = [thing for thing in things if thing]
        self.by_photo: dict[int, list[Thing]] = defaultdict(list)
        self.by_category: dict[int, list[Thing]] = defaultdict(list)
        for thing in self.things:
            self.by_photo[thing.photo].append(thing)
            self.by_category[thing.category].append(thing)
        self.segmented = [thing for thing in self.things if thing.segmented] or self.things


def _pyramid(encoded: bytes) -> list[np.ndarray]:
    photo = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR)
    if photo is None:
        raise ValueError("a file in the training set is not an image")
    levels = [cv2.cvtColor(photo, cv2.COLOR_BGR2RGB)]
    for _ in range(2):
        levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
    return levels


def _thing(label: dict, photo: int) -> Thing | None:
    corner, extent = np.reshape(label["bbox"], (2, 2))
    too_small = extent.prod() < MIN_SIZE_PIXELS**2
    if label.get("iscrowd") or too_small or extent.max() > MAX_ASPECT * extent.min():
        return None
    centre = corner + extent / 2
    polygons = label.get("segmentation") or []
    segmented = len(polygons) == 1
    outline = np.reshape(polygons[0], (-1, 2)) if segmented else centre + ROUNDED_BOX * extent / 2
    return Thing(photo, label["category_id"], centre, extent, outline, segmented)
