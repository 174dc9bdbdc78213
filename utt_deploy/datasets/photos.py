"""Photographs with labelled objects, in the COCO and CrowdHuman layouts."""

import json
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

import numpy as np

from utt_deploy import boxes
from utt_deploy.errors import InputError
from utt_deploy.io.files import IMAGE_ENDINGS, decode_image

# The first of these that a folder has is used, so that a whole download gives its training part.
LABEL_FILES = (
    "annotations.json",
    "annotations/instances_train*.json",
    "annotation_train.odgt",
    "annotations/instances*.json",
    "*.odgt",
)


class Label(NamedTuple):
    """An object's class, its box, and its (points, 2) contour if it has one."""

    category: str
    xyxy: np.ndarray
    outline: np.ndarray | None = None


class StoredImage(NamedTuple):
    """A file, or `size` bytes of a tar file."""

    path: Path
    offset: int = 0
    size: int = -1


@dataclass(frozen=True)
class Photo:
    name: str
    stored: StoredImage
    labels: list[Label]

    def read(self) -> np.ndarray:
        """Its BGR pixels."""
        path, offset, size = self.stored
        return decode_image(np.fromfile(path, np.uint8, size, offset=offset), self.name)


def find_label_file(path: Path) -> Path | None:
    """The COCO or CrowdHuman labels that `path` is, or holds."""
    if path.is_file():
        return path if path.suffix.lower() in (".json", ".odgt") else None
    for pattern in LABEL_FILES:
        if found := sorted(path.glob(pattern)):
            if len(found) > 1:
                raise InputError(f"{path} has {found[0].name} and {found[1].name}; name one file")
            return found[0]
    return None


def read_photos(label_file: Path) -> list[Photo]:
    """The photographs that it lists, from any folder or plain tar file of its data set."""
    folder = label_file.resolve().parent
    root = folder.parent if folder.name == "annotations" else folder
    parse = _crowdhuman if label_file.suffix.lower() == ".odgt" else _coco
    try:
        labelled = list(parse(label_file))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{label_file} is not a COCO or CrowdHuman file: {error!r}") from error
    stored = defaultdict(list)
    for place, image in _stored_images(root):
        stored[place.name].append((place, image))
    photos = []
    for name, labels in labelled:
        wanted = PurePath(name.replace("\\", "/"))
        namesakes = stored[wanted.name]
        if len(namesakes) > 1:
            namesakes = [one for one in namesakes if f"/{one[0]}".endswith(f"/{wanted}")]
        if len(namesakes) != 1:
            count = "more than one" if stored[wanted.name] else "no"
            raise InputError(f"{label_file} lists {name}, but {root} has {count} such image")
        photos.append(Photo(name, namesakes[0][1], labels))
    return photos


def _stored_images(root: Path) -> Iterator[tuple[PurePath, StoredImage]]:
    for path in sorted(root.rglob("*")):
        if path.suffix.lower() in IMAGE_ENDINGS:
            yield path, StoredImage(path)
        elif path.suffix.lower() == ".tar":
            try:
                with tarfile.open(path, "r:") as archive:
                    for member in archive:
                        image = StoredImage(path, member.offset_data, member.size)
                        yield PurePath(member.name), image
            except tarfile.TarError as error:
                raise InputError(f"{path} is not a plain tar file: {error}") from error


def _coco(path: Path) -> Iterator[tuple[str, list[Label]]]:
    coco = json.loads(path.read_bytes())
    names = {category["id"]: category["name"] for category in coco.get("categories", ())}
    labels = defaultdict(list)
    for label in coco["annotations"]:
        if not label.get("iscrowd"):
            polygons, category = label.get("segmentation"), label["category_id"]
            is_one_piece = isinstance(polygons, list) and len(polygons) == 1
            outline = np.reshape(polygons[0], (-1, 2)) if is_one_piece else None
            name = names.get(category, str(category))
            labels[label["image_id"]].append(Label(name, _corners(label["bbox"]), outline))
    for image in coco["images"]:
        yield image["file_name"], labels[image["id"]]


def _crowdhuman(path: Path) -> Iterator[tuple[str, list[Label]]]:
    for line in filter(str.strip, path.read_text("utf-8-sig").splitlines()):
        image = json.loads(line)
        people = (
            Label("person", _corners(box["fbox"]))
            for box in image["gtboxes"]
            if box["tag"] == "person" and not box.get("extra", {}).get("ignore")
        )
        yield f"{image['ID']}.jpg", list(people)


def _corners(xywh: list[float]) -> np.ndarray:
    return boxes.xywh_to_xyxy(np.array(xywh, float).reshape(1, 4))[0]
