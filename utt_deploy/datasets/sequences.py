"""Videos with true boxes, in the LaSOT, GOT-10k, TrackingNet, OTB, VOT and MOTChallenge layouts."""

import configparser
import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from natsort import natsorted

from utt_deploy import boxes
from utt_deploy.errors import InputError
from utt_deploy.io.files import VIDEO_ENDINGS
from utt_deploy.io.frames import Source
from utt_deploy.io.rows import BOX, read_box_rows, read_mot_rows, read_values
from utt_deploy.io.sources import open_source
from utt_deploy.tracking.inputs import DEFAULT_FPS

Layout = Literal["lasot", "got10k", "trackingnet", "mot", "plain"]

TRUTH_FILES = ("groundtruth.txt", "groundtruth_rect.txt")
FRAME_FOLDERS = ("img", "img1", "color")
# Files with a value for each frame, and the share of the target that shows at that value.
SHARE_FILES = {
    "full_occlusion.txt": lambda flags: 1 - flags,
    "out_of_view.txt": lambda flags: 1 - flags,
    "absence.label": lambda flags: 1 - flags,
    "cover.label": lambda levels: levels / 8,
}
GOT10K_FPS = 10.0
TRUTH_COLUMNS = ("frame", "id", *BOX, "score", "class", "visibility")


@dataclass(frozen=True)
class Sequence:
    """`frames` is a video or a folder of images. `truth` need not exist in a test set."""

    name: str
    layout: Layout
    frames: Path
    truth: Path
    fps: float = DEFAULT_FPS

    def open(self) -> Source:
        return open_source(self.frames, fps=self.fps)

    def target(self) -> tuple[np.ndarray, np.ndarray]:
        """A single target's box on each frame, NaN while absent, and the share that shows.

        A test set has only the first. Boxes keep the data set's own origin, as its server expects.
        """
        xyxy = boxes.xywh_to_xyxy(read_box_rows(self.truth))
        if not len(xyxy):
            raise InputError(f"{self.truth} has no rows of x, y, width, height")
        shares = np.isfinite(xyxy[:, 0]).astype(float)
        for name, as_share in SHARE_FILES.items():
            if (path := self.truth.with_name(name)).is_file() and len(xyxy) > 1:
                values = read_values(path)
                if len(values) != len(xyxy):
                    raise InputError(f"{path} has {len(values)} values for {len(xyxy)} boxes")
                shares = np.minimum(shares, as_share(values))
        xyxy[1:][shares[1:] <= 0] = np.nan
        return xyxy, shares

    def crowd(self) -> np.ndarray:
        """A MOTChallenge sequence's TRUTH_COLUMNS, 1-based. A class or visibility may be -1."""
        rows = read_mot_rows(self.truth, TRUTH_COLUMNS)
        classes, visibility = rows[:, 7:].T
        # MOT15 has world coordinates in these columns.
        if (classes % 1 != 0).any() or (classes < 1).any() or (visibility > 1).any():
            rows[:, 7:] = -1
        return rows


def find_sequences(root: Path, purpose: Literal["training", "testing"]) -> list[Sequence]:
    """All sequences under a folder, less those that the data set keeps for the other purpose."""
    if not root.is_dir():
        raise InputError(f"{root} {'is not a folder' if root.exists() else 'does not exist'}")
    if purpose == "training" and (root / "train").is_dir():
        root = root / "train"
    found = natsorted(_walk(root.resolve()), key=lambda sequence: sequence.name)
    if (listing := root / f"{purpose}_set.txt").is_file():
        listed = listing.read_text("utf-8-sig", "replace").split()
        found = [sequence for sequence in found if sequence.name in listed]
    for name, count in Counter(sequence.name for sequence in found).most_common(1):
        if count > 1:
            raise InputError(f"{root} has {count} sequences named {name}; name a folder inside it")
    return found


def _walk(root: Path) -> Iterator[Sequence]:
    visited = set()
    for top, folders, files in os.walk(root, followlinks=True):
        folder = Path(top)
        found = list(_sequences_at(folder, folders, files))
        if found or folder.resolve() in visited:
            folders.clear()
        visited.add(folder.resolve())
        yield from found


def _sequences_at(folder: Path, folders: list[str], files: list[str]) -> Iterator[Sequence]:
    videos = [name for name in sorted(files) if name.lower().endswith(VIDEO_ENDINGS)]
    frames = folder / next(iter([name for name in FRAME_FOLDERS if name in folders] + videos), "")
    truth = [folder / name for name in sorted(files) if name.lower() in TRUTH_FILES]
    if "anno" in folders:
        for path in (folder / "anno").glob("*.txt"):
            yield Sequence(path.stem, "trackingnet", folder / "frames" / path.stem, path)
    elif "seqinfo.ini" in files or (folder / "gt/gt.txt").is_file():
        yield Sequence(folder.name, "mot", frames, folder / "gt/gt.txt", _frame_rate(folder))
    elif truth and (folder.name.startswith("GOT-10k") or "cover.label" in files):
        yield Sequence(folder.name, "got10k", frames, truth[0], GOT10K_FPS)
    elif truth:
        layout: Layout = "lasot" if "out_of_view.txt" in files else "plain"
        yield Sequence(folder.name, layout, frames, truth[0])


def _frame_rate(folder: Path) -> float:
    info = configparser.ConfigParser(interpolation=None)
    try:
        info.read(folder / "seqinfo.ini", "utf-8-sig")
        return info.getfloat("Sequence", "frameRate", fallback=DEFAULT_FPS)
    except (configparser.Error, ValueError) as error:
        raise InputError(f"{folder / 'seqinfo.ini'} is not readable: {error}") from error
