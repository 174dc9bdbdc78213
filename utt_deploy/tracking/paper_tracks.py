"""Detected objects, associated by the rule of the paper's authors, with the moved boxes used."""

from collections.abc import Iterator

import lap
import numpy as np

from utt_deploy import boxes
from utt_deploy.detectors.detections import MIN_SCORE, Detections
from utt_deploy.tracking.camera import Moment
from utt_deploy.tracking.model import Model
from utt_deploy.tracking.sight import Sight
from utt_deploy.tracking.table import Table, track_table

DETECTION_SCORE, MAX_COST, MAX_AGE = 0.4, 1.2, 10
NO_CANDIDATE = -1


class PaperTracks:
    """Every *candidate* is moved to the next frame, since they attend to each other on the way.

    The stronger ones are the detections, and each of those is a track.
    """

    def __init__(self, model: Model, new_ids: Iterator[int]) -> None:
        self.new_ids = new_ids
        self.table = track_table((0,), candidate=NO_CANDIDATE, age=1)
        self._xyxy = np.zeros((0, 4))
        self._looks = np.zeros((0, *model.look_shape), np.float32)

    def update(self, sight: Sight, found: Detections | None, picked: Table, moment: Moment) -> None:
        table, active = self.table, self.active()
        if active.any():
            self._xyxy = sight.locate(self._xyxy, self._looks, search=False).xyxy
            if found is None:  # Nothing will correct these boxes, and they are moved again.
                self._xyxy = boxes.keep_in_reach(self._xyxy, sight.size)
            table["xyxy"][active] = self._xyxy[table["candidate"][active]]
        if found is not None:
            found = found[(found.scores > MIN_SCORE) & (boxes.areas(found.xyxy) > 0)]
            self._associate(found)
            if self.active().any():
                self._xyxy, self._looks = found.xyxy, sight.embed(found.xyxy, for_search=False)

    def active(self) -> np.ndarray:
        return self.table["candidate"] != NO_CANDIDATE

    def are_unsure(self) -> bool:
        return False

    def _associate(self, candidates: Detections) -> None:
        table = self.table
        strong = np.flatnonzero(candidates.scores >= DETECTION_SCORE)
        costs = 1 - boxes.generalised_iou(candidates.xyxy[strong], table["xyxy"])
        track_of, detection_of = np.full(len(strong), -1), np.full(len(table), -1)
        if costs.size:
            _, track_of, detection_of = lap.lapjv(costs, extend_cost=True)
        assigned = np.flatnonzero(track_of >= 0)
        is_close = costs[assigned, track_of[assigned]] <= MAX_COST
        kept, undone = assigned[is_close], assigned[~is_close]
        # Their order decides the new IDs, and later ties.
        born = np.concatenate([np.flatnonzero(track_of < 0), undone])
        missed = np.concatenate([np.flatnonzero(detection_of < 0), track_of[undone]])
        missed = missed[table["age"][missed] < MAX_AGE]
        ids = [*table["id"][track_of[kept]], *(next(self.new_ids) for _ in born)]
        lost = {name: table[name][missed] for name in ("id", "xyxy", "score", "label", "age")}
        rows = strong[np.concatenate([kept, born])]
        seen = candidates[rows]
        table.drop(np.ones(len(table), bool))
        table.append(id=ids, xyxy=seen.xyxy, score=seen.scores, label=seen.labels, candidate=rows)
        table.append(**lost | {"age": lost["age"] + 1})
