"""Training clips from labelled videos."""

from collections.abc import Sequence as Many
from typing import NamedTuple

import cachetools
import numpy as np

from utt_deploy import boxes
from utt_deploy.bundle import ViewRules
from utt_deploy.datasets.sequences import Sequence
from utt_deploy.errors import InputError
from utt_deploy.io.frames import Source
from utt_deploy.tracking.views import ViewBatch
from utt_deploy.training.clips import (
    FRAMES,
    MASK_STRIDE,
    OBJECTS,
    TEMPLATE_VISIBLE,
    Clip,
    FramePair,
)
from utt_deploy.training.degrade import degrade, degrade_clip
from utt_deploy.training.whole_frames import frame_pair

# How far apart the frames of a clip may be.
CALM_SECONDS, HARD_SECONDS, PAIR_SECONDS = 0.3, 6.0, 0.2
OPEN_SEQUENCES, MAX_DRAWS = 256, 200
PEDESTRIAN, UNKNOWN = 1, -1
NO_BOX = (0.0, 0.0, 8.0, 8.0)


class Labelled(NamedTuple):
    """A video, with one row for each object on each frame that it shows in."""

    source: Source
    frames: np.ndarray
    ids: np.ndarray
    xyxy: np.ndarray
    visible: np.ndarray

    def on(self, frames: Many[int], ids: Many[float]) -> tuple[np.ndarray, np.ndarray]:
        """The (frames, ids, 4) boxes of these objects, and the shares of them that show."""
        truth, visible = (
            np.tile(NO_BOX, (len(frames), len(ids), 1)),
            np.zeros((len(frames), len(ids))),
        )
        for view, frame in enumerate(frames):
            rows = np.flatnonzero(self.frames == frame)
            found, columns = np.nonzero(self.ids[rows, None] == ids)
            truth[view, columns] = self.xyxy[rows[found]]
            visible[view, columns] = self.visible[rows[found]]
        return truth, visible


class Footage:
    def __init__(self, sequences: list[Sequence]) -> None:
        self.sequences = sequences
        # Only these label every object of a class.
        self._crowds = [sequence for sequence in sequences if sequence.layout == "mot"]
        self.categories = {"person"} if self._crowds else set()
        self._open = cachetools.LRUCache[Sequence, Labelled](OPEN_SEQUENCES)

    def clip(
        self, rng: np.random.Generator, rules: ViewRules, *, calm: bool, frames: int = FRAMES
    ) -> Clip:
        video, row = self._clear_sighting(rng, self.sequences)
        numbers = _frames_near(rng, video, row, CALM_SECONDS if calm else HARD_SECONDS, frames)
        present = np.flatnonzero(video.frames == numbers[0])
        distances = np.abs(boxes.centres(video.xyxy[present] - video.xyxy[row])).sum(1)
        nearest = present[np.lexsort((distances, present != row))[:OBJECTS]]
        truth, visible = video.on(numbers, [*video.ids[nearest], *[np.nan] * OBJECTS][:OBJECTS])
        # Where the lead is absent, the view stays where it was first seen.
        aims = np.where(visible[:, :1] > 0, truth[:, 0], video.xyxy[row])
        side, size = rules.crop_size, np.full(2, rules.crop_size)
        scales = rules.target_size / np.sqrt(boxes.areas(aims)) * rng.lognormal(0, 0.15, frames)
        places = side * (
            0.5 + rng.uniform(-1, 1, (frames, 2)) * rng.choice([0.1, 0.3], (frames, 1))
        )
        origins = boxes.centres(aims) - places / scales[:, None]
        images, padding = [], []
        for view, frame in enumerate(video.source.pick(numbers)):
            members, part = np.arange(OBJECTS)[None], slice(view, view + 1)
            crop = ViewBatch(members, origins[part], scales[part], side, side, rules.padding_value)
            images.append(degrade(crop.render(frame)[0], rng))
            padding.append(crop.padding(np.array(frame.shape[1::-1]))[0])
            truth[view] = crop.to_view(truth[view])[0]
            visible[view] *= boxes.share_inside(truth[view], size)
        shown, outside = degrade_clip(np.stack(images), rng), np.stack(padding)
        shown[outside > 0] = rules.padding_value
        masks = np.full((frames, *size // MASK_STRIDE, OBJECTS), -1, np.float32)
        return Clip(shown, truth.astype(np.float32), visible.astype(np.float32), masks, outside)

    def pair(self, rng: np.random.Generator, rules: ViewRules) -> FramePair:
        video, row = self._clear_sighting(rng, self._crowds or self.sequences)
        frames = _frames_near(rng, video, row, PAIR_SECONDS, 2)
        ids = np.unique(video.ids[np.isin(video.frames, frames)]).tolist()
        images = [image[..., ::-1] for image in video.source.pick(frames)]
        categories = ["person"] * len(ids) if self._crowds else None
        return frame_pair(rng, rules, images, *video.on(frames, ids), categories)

    def _clear_sighting(
        self, rng: np.random.Generator, sequences: list[Sequence]
    ) -> tuple[Labelled, int]:
        for _ in range(MAX_DRAWS):
            sequence = sequences[rng.integers(len(sequences))]
            if sequence not in self._open:
                self._open[sequence] = _read(sequence)
            video = self._open[sequence]
            clear = np.flatnonzero(video.visible > TEMPLATE_VISIBLE)
            # A test set has a box only on the first frame.
            if len(clear) and video.frames.max() > 0:
                return video, int(rng.choice(clear))
        raise InputError(f"{sequence.name} and the other sequences have no boxes past frame 1")


def _frames_near(
    rng: np.random.Generator, video: Labelled, row: int, seconds: float, count: int
) -> list[int]:
    frame, reach = video.frames[row], max(round(seconds * video.source.fps), 1)
    others = rng.integers(max(frame - reach, 0), min(frame + reach, video.frames.max()) + 1, count)
    return [int(frame), *others[1:].tolist()]


def _read(sequence: Sequence) -> Labelled:
    if sequence.layout == "mot":
        rows = sequence.crowd()
        rows = rows[(rows[:, 6] != 0) & np.isin(rows[:, 7], (PEDESTRIAN, UNKNOWN))]
        frames, ids, visible = rows[:, 0].astype(int) - 1, rows[:, 1], np.abs(rows[:, 8])
        xyxy = boxes.xywh_to_xyxy(rows[:, 2:6] - (1, 1, 0, 0))
    else:
        xyxy, visible = sequence.target()
        frames, ids = np.arange(len(xyxy)), np.ones(len(xyxy))
    kept = boxes.extents(xyxy).min(1, initial=np.inf) >= 1
    return Labelled(sequence.open(), frames[kept], ids[kept], xyxy[kept], visible[kept])
